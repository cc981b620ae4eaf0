"""Reading a model's matrices, and arithmetic on covariances that may be singular."""

from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints, padded, read_only
from latens.errors import ModelError
from latens.kalman.kernels.algebra import RANK_TOLERANCE, factorise

_LETTERS = {
    "transition": "F",
    "process_noise": "Q",
    "observation": "H",
    "observation_noise": "R",
    "initial_covariance": "P0",
    "control": "B",
}


def _label(name: str) -> str:
    return f"{name} ({_LETTERS[name]})" if name in _LETTERS else name


def _require_shape(name: str, values: Floats, shape: tuple[int, ...], is_stack: bool) -> Floats:
    if values.shape[-len(shape) :] != shape:
        stacked = f", or (steps, {', '.join(map(str, shape))})" if is_stack else ""
        raise ModelError(f"{_label(name)} has shape {values.shape}, but needs {shape}{stacked}")
    return values


def matrix(name: str, given: Any, n_rows: int | None, n_columns: int | None) -> Floats:
    """A matrix or a stack. A vector is a row, or a column if only the rows' number is known."""
    values = checks.numbers_of(_label(name), given, 0, 1, 2, 3)
    if values.ndim < 2:
        values = values.reshape((-1, 1) if n_rows and n_rows > 1 else (1, -1))
    n_rows = n_rows or values.shape[-2]
    n_columns = n_columns or (n_rows if name == "transition" else values.shape[-1])
    return _require_shape(name, values, (n_rows, n_columns), True)


def vector(name: str, given: Any, size: int, may_vary: bool = False) -> Floats:
    values = checks.numbers_of(name, given, *range(2 + may_vary))
    if values.ndim == 0:
        return read_only(np.full(size, values))
    return _require_shape(name, values, (size,), may_vary)


def variances(name: str, given: Any, size: int) -> Floats:
    values = checks.numbers_of(name, given, 0, 1)
    checks.require(name, values, values >= 0, "a variance cannot be negative")
    return vector(name, values, size)


def covariance(name: str, given: Any, size: int, may_vary: bool = True) -> Floats:
    """From a variance for all, one for each, a matrix or a stack."""
    values = checks.numbers_of(_label(name), given, *range(3 + may_vary))
    if values.ndim < 2:
        return read_only(np.diag(variances(_label(name), values, size)))
    return checks.semidefinite(_label(name), _require_shape(name, values, (size, size), may_vary))


def initial_covariance(given: Any, size: int) -> Floats:
    """As `covariance`, but a variance may be infinite; None makes them all so."""
    try:
        values = np.array(np.inf if given is None else given, float)
    except (TypeError, ValueError):
        raise ModelError(
            f"initial_covariance must be numbers, None or 'stationary', not {given!r}"
        ) from None
    is_flat = values == np.inf
    if values.ndim == 2:
        is_flat &= np.eye(len(values), values.shape[1], dtype=bool)
    finite = covariance("initial_covariance", np.where(is_flat, 0, values), size, False)
    flat = np.broadcast_to(is_flat.diagonal() if values.ndim == 2 else is_flat, size)
    return read_only(np.asarray(finite + np.diag(np.where(flat, np.inf, 0))))


def finite_part(covariances: Floats) -> Floats:
    return np.where(covariances == np.inf, 0.0, covariances)


def spectrum(covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """The deviations, and the eigenvalues and vectors of the correlations, which have no units."""
    deviations = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
    divisors = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(covariances / divisors[..., None] / divisors[..., None, :])
    return deviations, np.where(values > RANK_TOLERANCE, values, 0.0), vectors


def root_of(covariances: Floats) -> Floats:
    """S with S'S equal to a covariance, or a stack of such."""
    deviations, values, vectors = spectrum(covariances)
    return np.sqrt(values)[..., None] * vectors.swapaxes(-1, -2) * deviations[..., None, :]


def belief_of(mean: Floats, covariance: Floats) -> Floats:
    """The kernels' form of a Gaussian: a root, the mean, and room for how large that has been."""
    n, size = len(mean), padded(len(mean))
    is_flat = covariance.diagonal() == np.inf
    belief, (finite, spare) = np.zeros((size + 3, size)), np.zeros((2, size + 1, size))
    finite[:n, :n] = np.where(is_flat[:, None] | is_flat, 0.0, covariance)
    factorise(finite, spare, belief, n)
    # The finite sources come first, and are no more than the finite variables.
    rows = np.arange(n - is_flat.sum(), n)
    belief[rows, np.flatnonzero(is_flat)] = belief[size, rows] = 1.0
    belief[size + 1, :n] = mean
    return belief


def apply(matrices: Floats, rows: Floats) -> Floats:
    """Each row times the matrix, or times its own one of a stack."""
    if matrices.ndim == 2:
        return rows @ matrices.T
    return np.asarray(np.einsum("tij,tj->ti", matrices, rows))


def noise_from(
    covariances: Floats, n_rows: int, random: np.random.Generator, layers: Ints | None = None
) -> Floats:
    """Rows drawn from N(0, a covariance), or each from its own of a stack, which `layers` picks."""
    draws, roots = random.standard_normal((n_rows, covariances.shape[-1])), root_of(covariances)
    if layers is not None:
        roots = roots[0] if len(roots) == 1 else roots[layers]
    return apply(roots.swapaxes(-1, -2), draws)


def symmetric(matrices: Floats) -> Floats:
    return (matrices + matrices.swapaxes(-1, -2)) / 2
