"""Validation of what users pass, with errors that name the argument, the place and the fix."""

import numbers
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Seed, read_only
from latens.errors import ModelError

SUM_TOLERANCE = 1e-5
"""How far probabilities may sum from 1, as single precision or printed digits leave them."""

MOST_RESULT_NUMBERS = 1 << 31
"""The most numbers (16 GB) in a result whose size an argument sets."""

SMALLEST_VARIANCE = 1e-300


class Frozen:
    """A value that cannot be changed once it is made."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one")

    @classmethod
    def _trusted(cls, **fields: Any) -> Self:
        """Skip validation, for values that latens computed itself."""
        made = object.__new__(cls)
        vars(made).update(fields)
        return made


def numbers_of(name: str, values: ArrayLike, *ndims: int) -> Floats:
    """A private, read-only float64 copy of finite numbers."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if array.ndim not in ndims or array.size == 0:
        axes = " or ".join(map(str, ndims))
        raise ModelError(f"{name} has shape {array.shape}; it needs {axes} axes, none empty")
    require(name, array, np.isfinite(array), "must be finite")
    return read_only(array)


def require(name: str, values: Array, valid: Array, rule: str) -> None:
    if not valid.all():
        place = tuple(np.argwhere(~valid)[0].tolist())
        index = f"[{', '.join(map(str, place))}]" if place else ""
        raise ModelError(f"{name}{index} is {values[place]:g}, but {rule}")


def row_divisors(sums: Floats, lowest: Floats, describe: Any) -> Floats:
    """Check rows of probabilities by their sums and minima. `describe` names a row."""
    for row in np.flatnonzero(lowest < 0)[:1]:
        raise ModelError(f"{describe(row)} holds {lowest[row]:g}; probabilities cannot be negative")
    for row in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)[:1]:
        raise ModelError(f"{describe(row)} sums to {sums[row]:.6g}; it must sum to 1")
    # Rows that are right to rounding stay as they are, so that saving and loading is exact.
    return np.where(abs(sums - 1) > 1e-12, sums, 1.0)


def distributions(name: str, values: ArrayLike, ndim: int) -> Floats:
    """One distribution, or a matrix with one in each row."""
    array = numbers_of(name, values, ndim)
    rows = np.atleast_2d(array)
    divisors = row_divisors(
        rows.sum(1), rows.min(1), lambda row: f"{name} row {row}" if ndim == 2 else name
    )
    return read_only((rows / divisors[:, None]).reshape(array.shape))


def covariances(name: str, given: Floats) -> None:
    if given.ndim < 2 or given.shape[-1] != given.shape[-2]:
        raise ModelError(f"{name} has shape {given.shape}; its last two axes must be alike")
    for place in np.ndindex(given.shape[:-2]):
        own = f"{name}[{', '.join(map(str, place))}]" if place else name
        diagonal = given[place].diagonal()
        require(f"diag({own})", diagonal, diagonal >= SMALLEST_VARIANCE, "must be positive")
        correlations = given[place] / np.sqrt(diagonal)[:, None] / np.sqrt(diagonal)
        if abs(correlations - correlations.T).max() > SUM_TOLERANCE:
            raise ModelError(f"{own} is not symmetric")
        if np.linalg.eigvalsh(correlations + correlations.T)[0] < 1e-15 * len(diagonal):
            raise ModelError(f"{own} is not positive definite; is a column a sum of others?")


def semidefinite(name: str, given: Floats) -> Floats:
    """A covariance that may be singular, or a stack of them, made exactly symmetric."""
    variances = given.diagonal(axis1=-2, axis2=-1)
    require(f"diag({name})", variances, variances >= 0, "a variance cannot be negative")
    deviations = np.sqrt(variances)
    bounds, mirrored = deviations[..., None] * deviations[..., None, :], given.swapaxes(-1, -2)
    is_symmetric = abs(given - mirrored) <= SUM_TOLERANCE * np.maximum(bounds, abs(given))
    require(name, given, is_symmetric, "a covariance must be symmetric")
    is_possible = abs(given) <= (1 + SUM_TOLERANCE) * bounds
    require(name, given, is_possible, "a positive semi-definite matrix has no correlation above 1")
    least = np.linalg.eigvalsh(given / np.where(bounds > 0, bounds, 1))[..., 0]
    for place in np.flatnonzero(least < -SUM_TOLERANCE)[:1]:
        raise ModelError(f"{name}{f'[{place}]' * (given.ndim == 3)} is not positive semi-definite")
    return read_only(np.ascontiguousarray(given / 2 + mirrored / 2))


def allowed_moves(name: str, values: ArrayLike, n_states: int) -> Array:
    """A read-only (K, K) mask, true where `values` is not zero."""
    given = numbers_of(name, values, 2)
    if given.shape != (n_states, n_states):
        raise ModelError(f"{name} has shape {given.shape}, but there are {n_states} states")
    for row in np.flatnonzero(~given.any(1))[:1]:
        raise ModelError(f"{name} row {row} allows no move; allow that state to stay")
    return read_only(given.astype(bool))


def check_size(what: str, n_numbers: int) -> None:
    if n_numbers > MOST_RESULT_NUMBERS:
        raise ModelError(
            f"{what} would take {n_numbers:,} numbers; the limit is {MOST_RESULT_NUMBERS:,}"
        )


def one_of(name: str, value: object, options: tuple[Any, ...]) -> None:
    if not (isinstance(value, Hashable) and value in options):
        raise ModelError(f"{name} must be one of {options}, not {value!r}")


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def non_negative(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ModelError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def proportion(name: str, value: object) -> float:
    if not (isinstance(value, float) and 0 < value < 1):
        raise ModelError(f"{name} must be one number between 0 and 1, not {value!r}")
    return value


def labels(name: str, values: Iterable[Hashable], count: int) -> tuple[Any, ...]:
    """Distinct names, as plain Python values."""
    try:
        plain = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
        distinct = len(set(plain))
    except TypeError:
        raise ModelError(f"{name} must be a list of names, such as strings or numbers") from None
    if len(plain) != count:
        raise ModelError(f"{name} has {len(plain)} entries, but {count} are needed")
    if distinct != count:
        repeated = next(value for value in plain if plain.count(value) > 1)
        raise ModelError(f"{name} holds {repeated!r} twice; each must be different")
    if any(value is None or value != value for value in plain):
        raise ModelError(f"{name} cannot hold None or NaN, which mean missing")
    return plain


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ModelError(f"rng must be a seed of at least 0 or a Generator, not {rng!r}") from None
