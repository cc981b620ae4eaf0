"""Gaussian emissions."""

import math
from functools import cache, cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, pad_columns, padded, read_only
from latens.emissions import gaussian_kernels, kernels
from latens.emissions.base import Emission, as_numbers
from latens.emissions.spread import Spread, measure_spread
from latens.errors import ModelError

Kind = Literal["diagonal", "spherical", "full", "tied"]

_NO_WEIGHTS = np.empty((0, 0))
_SMALLEST_VARIANCE = 1e-300
_lower_triangle = cache(np.tril_indices)


class Gaussian(Emission):
    """A normal distribution for each state. `means` is (K,) or (K, D).

    Give one of these; its shape sets the `kind` of covariance, which learning keeps:

    - `variances` shaped like `means`, or one number for all: "diagonal";
    - `variances` (K,) with several columns: "spherical";
    - `covariances` (K, D, D): "full";
    - `covariances` (D, D): "tied", one matrix for all states.

    A row costs O(K D), or O(K D^2) with covariances.

    >>> Gaussian([0.0, 3.0], variances=1.0).log_density([0.0]).round(3)
    array([[-0.919, -5.419]])
    """

    kind: Kind
    _means: Floats
    _scatter: Floats
    """Variances (K, D), or covariances (K, D, D), whatever is shared among them."""
    _is_flat: bool

    def __init__(
        self,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
    ) -> None:
        given = checks.numbers_of("means", means, 1, 2)
        centres = given.reshape(len(given), -1)
        if covariances is not None and variances is None:
            kind, scatter = _check_covariances(covariances, *centres.shape)
        elif variances is not None and covariances is None:
            kind, scatter = _check_variances(variances, *centres.shape)
        else:
            raise ModelError("a Gaussian needs either variances or covariances, and not both")
        vars(self).update(self._fields(kind, centres.copy(), scatter, given.ndim == 1))

    @staticmethod
    def _fields(kind: Kind, means: Floats, scatter: Floats, is_flat: bool) -> dict[str, Any]:
        return {
            "kind": kind,
            "n_states": means.shape[0],
            "n_dims": means.shape[1],
            "_means": means,
            "_scatter": scatter,
            "_is_flat": is_flat,
        }

    def _with(self, means: Floats, scatter: Floats) -> Self:
        return self._trusted(**self._fields(self.kind, means, scatter, self._is_flat))

    @classmethod
    def around(cls, y: Floats, kind: Kind, is_flat: bool) -> Self:
        """One state near the data (T, D), for learning to start from."""
        means = np.nanmedian(y, axis=0, keepdims=True)
        spread = measure_spread(y, 1.0, correlated=False)
        variances = np.maximum(spread.typical.diagonal(), spread.floors)
        scatter = np.diag(variances) if kind in ("full", "tied") else variances
        return cls._trusted(**cls._fields(kind, means, scatter[None], is_flat))

    @property
    def means(self) -> Floats:
        return read_only(self._means[:, 0] if self._is_flat else self._means)

    @property
    def variances(self) -> Floats:
        """Each column's variance in each state, shaped like `means`, for every kind."""
        variances = self.moments()[1]
        return variances[:, 0] if self._is_flat else variances

    @property
    def covariances(self) -> Floats:
        """(K, D, D), for every kind."""
        if self._is_correlated:
            return read_only(self._scatter)
        return read_only(self._scatter[:, :, None] * np.eye(self.n_dims))

    @property
    def _is_correlated(self) -> bool:
        return self._scatter.ndim == 3

    @cached_property
    def _family(self) -> kernels.Normal | kernels.Correlated:
        if not self._is_correlated:
            table = np.zeros((kernels.PER_COLUMN + 3 * self.n_dims, padded(self.n_states)))
            gaussian_kernels.fill_normal_table(self._means, self._scatter, table)
            return kernels.Normal(table)
        # Factoring the correlations keeps columns in very different units accurate.
        sizes = np.sqrt(self.moments()[1])
        root = np.linalg.cholesky(self._scatter / sizes[:, :, None] / sizes[:, None, :])
        whitening = np.linalg.inv(root) / sizes[:, None, :]
        constants = np.log(whitening.diagonal(0, 1, 2) / math.sqrt(2 * math.pi)).sum(1)
        triangle = whitening[:, *_lower_triangle(self.n_dims)] / math.sqrt(2)
        table = pad_columns(np.vstack([constants, constants, self._means.T, triangle.T]), 0.0)
        table[: kernels.PER_COLUMN, self.n_states :] = -np.inf
        return kernels.Correlated(table)

    def encode(self, values: Array) -> Floats:
        return as_numbers(values, self.n_dims)

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if not kernels.log_density(self._family, rows, out):
            return
        if self._is_correlated:
            self._handle_gaps(rows, np.isnan(rows), _NO_WEIGHTS, out)
            out[:, self.n_states : padded(self.n_states)] = -np.inf
        else:
            kernels.mend(self._family, rows, False, out)

    def _handle_gaps(self, rows: Floats, gaps: Array, weights: Floats, out: Floats) -> None:
        holed = np.flatnonzero(gaps.any(1))
        by_pattern = holed[np.lexsort(np.packbits(gaps[holed], axis=1).T)]
        order, work = np.empty(self.n_dims, np.int64), np.empty((self.n_dims + 2, self.n_dims))
        gaussian_kernels.partly_missing(
            rows, by_pattern, self._means, self._scatter, weights, out, order, work
        )

    def sample(self, states: Ints, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(states), self.n_dims))
        if self._is_correlated:
            for state, root in enumerate(np.linalg.cholesky(self._scatter)):
                noise[states == state] = noise[states == state] @ root.T
        else:
            noise *= np.sqrt(self._scatter)[states]
        y = self._means[states] + noise
        return y[:, 0] if self._is_flat else y

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        # Sums are taken around the present means, so that an offset in the data costs no digits.
        table, n_dims = self._family.table, self.n_dims
        if not self._is_correlated:
            sums = np.zeros((3 * n_dims, table.shape[1]))
            kernels.add_moments(rows, weights, table[kernels.PER_COLUMN + n_dims :], sums)
            return sums
        sums = np.zeros((1 + n_dims + n_dims * (n_dims + 1) // 2, table.shape[1]))
        if (gaps := np.isnan(rows)).any():
            self._handle_gaps(rows, gaps, weights, sums)
            complete = ~gaps.any(1)
            rows, weights = read_only(rows[complete]), weights[complete]
        kernels.add_products(rows, weights, table[kernels.PER_COLUMN :], sums)
        return sums

    def prior(self, rows: Floats, strength: float) -> Spread:
        return measure_spread(rows, strength, self._is_correlated)

    def maximize(self, statistics: Floats, prior: Spread) -> Self:
        if self._is_correlated:
            return self._maximize_correlated(statistics[:, : self.n_states].T, prior)
        means, variances = self._means.copy(), self._scatter.copy()
        spherical = self.kind == "spherical"
        # Near a spike, a state's floor is the one where it stood.
        limits = (prior.strength, prior.typical, prior.floors_at(means))
        gaussian_kernels.update_diagonal(statistics, *limits, spherical, means, variances)
        return self._with(means, variances)

    def _maximize_correlated(self, sums: Floats, prior: Spread) -> Self:
        n_dims = self.n_dims
        counts, first = sums[:, 0], sums[:, 1 : 1 + n_dims]
        used = counts > 0
        step = first / np.where(used, counts, 1)[:, None]
        high, low = _lower_triangle(n_dims)
        scatter = np.empty_like(self._scatter)
        centred = sums[:, 1 + n_dims :] - step[:, high] * first[:, low]
        scatter[:, high, low] = scatter[:, low, high] = centred
        floors = prior.floors_at(self._means)
        if self.kind == "tied":
            floors = floors.min(0, keepdims=True)
            counts, scatter = counts.sum(keepdims=True), scatter.sum(0, keepdims=True)
            used = counts > 0
        divisors = np.where(used, counts + prior.strength, 1)[:, None, None]
        covariances = _floored((scatter + prior.strength * prior.typical) / divisors, floors)
        kept = np.where(used[:, None, None], covariances, self._scatter)
        return self._with(self._means + step, kept)

    @property
    def n_parameters(self) -> int:
        k, d = self.n_states, self.n_dims
        matrix = d * (d + 1) // 2
        spread = {"diagonal": k * d, "spherical": k, "full": k * matrix, "tied": matrix}
        return k * d + spread[self.kind]

    def take(self, states: Ints) -> Self:
        return self._with(self._means[states], self._scatter[states])

    def features(self, rows: Floats) -> Floats:
        return rows

    def marginal(self, column: int) -> "Gaussian":
        return Gaussian(self._means[:, column], self.moments()[1][:, column])

    def moments(self) -> tuple[Floats, Floats]:
        variances = self._scatter.diagonal(0, 1, 2) if self._is_correlated else self._scatter
        return read_only(self._means), read_only(variances)

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import ndtr

        means, variances = self.moments()
        return np.asarray(ndtr((x[:, None] - means.T) / np.sqrt(variances.T)))

    def parameters(self) -> dict[str, Any]:
        if self._is_correlated:
            covariances = self.covariances[0] if self.kind == "tied" else self.covariances
            return {"means": self.means, "covariances": covariances}
        variances = self.variances[:, 0] if self.kind == "spherical" else self.variances
        return {"means": self.means, "variances": variances}

    def __repr__(self) -> str:
        return f"Gaussian({self.n_states} states, {self.n_dims} columns, {self.kind})"


def _check_variances(variances: ArrayLike, n_states: int, n_dims: int) -> tuple[Kind, Floats]:
    given = checks.numbers_of("variances", variances, 0, 1, 2)
    checks.require("variances", given, given >= _SMALLEST_VARIANCE, "must be positive")
    if given.shape not in ((), (n_states,), (n_states, n_dims)):
        raise ModelError(
            f"variances has shape {given.shape}; for these means it must be one number, "
            f"({n_states},) or ({n_states}, {n_dims})"
        )
    spread = np.empty((n_states, n_dims))
    spread[:] = given[:, None] if given.ndim == 1 else given
    return "spherical" if given.ndim == 1 and n_dims > 1 else "diagonal", spread


def _check_covariances(covariances: ArrayLike, n_states: int, n_dims: int) -> tuple[Kind, Floats]:
    given = checks.numbers_of("covariances", covariances, 2, 3)
    if given.shape not in ((n_dims, n_dims), (n_states, n_dims, n_dims)):
        raise ModelError(
            f"covariances has shape {given.shape}; for these means it must be "
            f"({n_states}, {n_dims}, {n_dims}), or ({n_dims}, {n_dims}) for all states"
        )
    for state, matrix in enumerate(given.reshape(-1, n_dims, n_dims)):
        name = f"covariances[{state}]" if given.ndim == 3 else "covariances"
        diagonal = matrix.diagonal()
        checks.require(
            f"diag({name})", diagonal, diagonal >= _SMALLEST_VARIANCE, "must be positive"
        )
        correlations = matrix / np.sqrt(diagonal)[:, None] / np.sqrt(diagonal)
        if abs(correlations - correlations.T).max() > checks.SUM_TOLERANCE:
            raise ModelError(f"{name} is not symmetric")
        if np.linalg.eigvalsh(correlations + correlations.T)[0] < 1e-15 * n_dims:
            raise ModelError(f"{name} is not positive definite; is a column a sum of others?")
    full = np.empty((n_states, n_dims, n_dims))
    full[:] = (given + given.swapaxes(-1, -2)) / 2
    return "full" if given.ndim == 3 else "tied", full


def _floored(covariances: Floats, floors: Floats) -> Floats:
    """The likeliest covariances that are at least diag(`floors`) in every direction."""
    units = np.sqrt(floors)[:, :, None] * np.sqrt(floors)[:, None, :]
    values, vectors = np.linalg.eigh(covariances / units)
    # The relative bound keeps a matrix factorable after a huge outlier.
    least = np.maximum(1.0, 1e-13 * values[:, -1:])
    lift = (vectors * np.maximum(least - values, 0)[:, None, :]) @ vectors.swapaxes(1, 2)
    return np.asarray(covariances + (lift + lift.swapaxes(1, 2)) / 2 * units)
