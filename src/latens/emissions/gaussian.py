"""Gaussian emissions."""

from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import gaussian_kernels, kernels
from latens.emissions.base import Emission, by_state
from latens.emissions.columnwise import ratio
from latens.emissions.spread import Spread, measure_spread
from latens.errors import ModelError
from latens.numeric import as_numbers
from latens.parameters import NOTHING, Known, Parameter, along_states

Kind = Literal["diagonal", "spherical", "full", "tied"]

NO_WEIGHTS = np.empty((0, 0))


class Moments(NamedTuple):
    """Weighted sums of the deviations from each state's mean, and of their products."""

    counts: Floats
    """(K, D), or (K, 1) where the columns are correlated."""
    first: Floats
    second: Floats
    """(K, D), or (K, D, D)."""

    @classmethod
    def of_products(cls, sums: Floats, n_dims: int) -> "Moments":
        """From the sums of `kernels.add_products`, with a row for each state."""
        return cls(sums[:, :1], sums[:, 1 : 1 + n_dims], sums[:, square_places(n_dims)[1:, 1:]])


@cache
def square_places(n_dims: int) -> Ints:
    """Where `kernels.add_products` keeps each product of two of [1, y]."""
    places = np.zeros((1 + n_dims, 1 + n_dims), np.int64)
    places[:, 0] = np.arange(1 + n_dims)
    places[1:, 1:][np.tri(n_dims, dtype=bool)] = 1 + n_dims + np.arange(n_dims * (n_dims + 1) // 2)
    return np.maximum(places, places.T)


def product_sums(n_dims: int, width: int) -> Floats:
    """Zeros for `kernels.add_products` to add to."""
    return np.zeros((1 + n_dims + n_dims * (n_dims + 1) // 2, width))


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
        if self.is_correlated:
            return read_only(self._scatter)
        return read_only(self._scatter[:, :, None] * np.eye(self.n_dims))

    @property
    def is_correlated(self) -> bool:
        return self._scatter.ndim == 3

    @cached_property
    def _family(self) -> kernels.Normal | kernels.Correlated:
        if not self.is_correlated:
            table = np.zeros((kernels.PER_COLUMN + 3 * self.n_dims, padded(self.n_states)))
            gaussian_kernels.fill_normal_table(self._means, self._scatter, table)
            return kernels.Normal(table)
        return self.given(np.empty((self.n_states, self.n_dims, 0)))

    @property
    def peaks(self) -> Floats:
        """Each state's log-density at its mean."""
        return self._family.table[kernels.ALL_CONSTANTS, : self.n_states]

    def given(self, slopes: Floats) -> kernels.Correlated:
        """For rows [x, y], where this is the distribution of y - slopes x."""
        n_states, n_dims, n_given = slopes.shape
        n_rows = kernels.PER_COLUMN + (n_given + n_dims) + n_dims * (2 * n_given + n_dims + 1) // 2
        table, work = np.zeros((n_rows, padded(n_states))), np.empty((n_dims + 1, n_dims))
        given = (self._means.copy(), self.covariances.copy(), slopes.copy(), np.arange(n_dims))
        gaussian_kernels.fill_correlated_table(*given, work, table)
        return kernels.Correlated(table, n_given)

    def encode(self, values: Array) -> Floats:
        return as_numbers(values, self.n_dims)

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if not kernels.log_density(self._family, rows, out):
            return
        if self.is_correlated:
            holed = np.flatnonzero(np.isnan(rows).any(1))
            handle_gaps(rows, holed, self._means, self._scatter, 0, NO_WEIGHTS, out)
        else:
            kernels.mend(self._family, rows, False, out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((len(states), self.n_dims))
        if self.is_correlated:
            for state, root in enumerate(np.linalg.cholesky(self._scatter)):
                noise[states == state] = noise[states == state] @ root.T
        else:
            noise *= np.sqrt(self._scatter)[states]
        y = self._means[states] + noise
        return y[:, 0] if self._is_flat else y

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        # Sums are taken around the present means, so that an offset in the data costs no digits.
        table, n_dims = self._family.table, self.n_dims
        if not self.is_correlated:
            sums = np.zeros((3 * n_dims, table.shape[1]))
            kernels.add_moments(rows, weights, table[kernels.PER_COLUMN + n_dims :], sums)
            return sums
        sums = product_sums(n_dims, table.shape[1])
        if (gaps := np.isnan(rows)).any():
            holed = np.flatnonzero(gaps.any(1))
            handle_gaps(rows, holed, self._means, self._scatter, 0, weights, sums)
        kernels.add_products(rows, weights, table[kernels.PER_COLUMN :], sums)
        return sums

    def prior(self, rows: Floats, strength: float) -> Spread:
        return measure_spread(rows, strength, self.is_correlated)

    def maximize(self, statistics: Floats, prior: Spread, known: Known = NOTHING) -> Self:
        if not (known or self.is_correlated):
            return self._with(*self._update_diagonal(statistics, self._means, prior))
        moments = self.unpack(statistics)
        return self.refitted(*self.recentred(moments, known), moments.counts, prior, known)

    def unpack(self, statistics: Floats) -> Moments:
        sums = statistics[:, : self.n_states].T
        if self.is_correlated:
            return Moments.of_products(sums, self.n_dims)
        return Moments(*sums.reshape(self.n_states, 3, -1).swapaxes(0, 1))

    def recentred(self, moments: Moments, known: Known) -> tuple[Floats, Floats]:
        """The new means, and the sums of products around them."""

        def products(a: Floats, b: Floats) -> Floats:
            return a[:, :, None] * b[:, None, :] if self.is_correlated else a * b

        counts, first, second = moments
        step = ratio(first, counts, 0.0)
        means = known.settle("means", self._means + step, counts, self._means)
        scatter = second - (products(step, first) + products(first, step)) / 2
        if (belief := known.get("means")) is not None:
            miss = means - self._means - step
            scatter += along_states(counts, scatter.ndim) * products(miss, miss)
            if belief.values is not None:
                miss = means - along_states(belief.values, 2)
                scatter += along_states(belief.weights, scatter.ndim) * products(miss, miss)
        return means, scatter

    def refitted(
        self, means: Floats, scatter: Floats, counts: Floats, prior: Spread, known: Known
    ) -> Self:
        """These means, and the covariances that sums of products over `counts` rows give."""
        if not self.is_correlated:
            counts = np.broadcast_to(counts, scatter.shape)
            sums = np.concatenate([counts.T, 0 * scatter.T, scatter.T]).copy()
            variances = self._update_diagonal(sums, means, prior)[1]
            counts = counts.mean(1) if self.kind == "spherical" else counts
            return self._with(means, known.settle("variances", variances, counts, self._scatter))
        floors, counts = prior.floors_at(self._means), counts[:, :, None]
        if self.kind == "tied":
            floors = floors.min(0, keepdims=True)
            counts, scatter = counts.sum(0, keepdims=True), scatter.sum(0, keepdims=True)
        divisors = np.where(counts > 0, counts + prior.strength, 1)
        covariances = floored((scatter + prior.strength * prior.typical) / divisors, floors)
        kept = np.where(counts > 0, covariances, self._scatter)
        return self._with(means, known.settle("covariances", kept, counts, self._scatter))

    def _update_diagonal(self, sums: Floats, means: Floats, prior: Spread) -> tuple[Floats, Floats]:
        means, variances = means.copy(), self._scatter.copy()
        # Near a spike, a state's floor is the one where it stood.
        limits = (prior.strength, prior.typical, prior.floors_at(self._means))
        gaussian_kernels.update_diagonal(sums, *limits, self.kind == "spherical", means, variances)
        return means, variances

    def learnable(self) -> dict[str, Parameter]:
        given = self.parameters()
        if not self.is_correlated:
            spread = {"variances": Parameter(given["variances"], "positive")}
        else:
            axis = None if self.kind == "tied" else 0
            spread = {"covariances": Parameter(given["covariances"], "covariance", axis)}
        return {"means": Parameter(self.means, "real"), **spread}

    def centred(self) -> Self:
        """The same, with all means at zero."""
        return self._with(0 * self._means, self._scatter)

    def take(self, states: Ints) -> Self:
        return self._with(self._means[states], self._scatter[states])

    def marginal(self, column: int) -> "Gaussian":
        return Gaussian(self._means[:, column], self.moments()[1][:, column])

    def moments(self) -> tuple[Floats, Floats]:
        variances = self._scatter.diagonal(0, 1, 2) if self.is_correlated else self._scatter
        return read_only(self._means), read_only(variances)

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import ndtr

        means, variances = self.moments()
        return np.asarray(ndtr((by_state(x) - means.T) / np.sqrt(variances.T)))

    def parameters(self) -> dict[str, Any]:
        if self.is_correlated:
            covariances = self.covariances[0] if self.kind == "tied" else self.covariances
            return {"means": self.means, "covariances": covariances}
        variances = self.variances[:, 0] if self.kind == "spherical" else self.variances
        return {"means": self.means, "variances": variances}

    def __repr__(self) -> str:
        return f"Gaussian({self.n_states} states, {self.n_dims} columns, {self.kind})"


def handle_gaps(
    rows: Floats,
    holed: Ints,
    means: Floats,
    covariances: Floats,
    n_given: int,
    weights: Floats,
    out: Floats,
) -> None:
    """See `gaussian_kernels.partly_missing`."""
    n_states, n_dims = means.shape
    by_pattern = holed[np.lexsort(np.packbits(np.isnan(rows[holed]), axis=1).T)]
    order, work = np.empty(n_dims, np.int64), np.empty((n_dims + 2, n_dims))
    gaussian_kernels.partly_missing(
        rows, by_pattern, means, covariances, n_given, weights, out, order, work
    )
    if weights is NO_WEIGHTS:
        out[holed, n_states : padded(n_states)] = -np.inf


def _check_variances(variances: ArrayLike, n_states: int, n_dims: int) -> tuple[Kind, Floats]:
    given = checks.numbers_of("variances", variances, 0, 1, 2)
    checks.require("variances", given, given >= checks.SMALLEST_VARIANCE, "must be positive")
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
    checks.covariances("covariances", given)
    full = np.empty((n_states, n_dims, n_dims))
    full[:] = (given + given.swapaxes(-1, -2)) / 2
    return "full" if given.ndim == 3 else "tied", full


def floored(covariances: Floats, floors: Floats) -> Floats:
    """The likeliest covariances that are at least diag(`floors`) in every direction."""
    order, work = np.arange(covariances.shape[1]), np.empty(covariances.shape[1:])
    if gaussian_kernels.clear_floors(covariances.copy(), floors.copy(), order, work):
        return covariances
    units = np.sqrt(floors)[:, :, None] * np.sqrt(floors)[:, None, :]
    values, vectors = np.linalg.eigh(covariances / units)
    least = np.maximum(1.0, gaussian_kernels.LEAST_RATIO * values[:, -1:])
    lift = (vectors * np.maximum(least - values, 0)[:, None, :]) @ vectors.swapaxes(1, 2)
    return np.asarray(covariances + (lift + lift.swapaxes(1, 2)) / 2 * units)
