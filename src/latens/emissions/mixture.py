"""Mixtures of Gaussians."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, log, pad_columns, padded, read_only
from latens.emissions import latent_kernels
from latens.emissions.base import Emission, Statistics, add_statistics, by_state
from latens.emissions.gaussian import Gaussian, Kind
from latens.emissions.proportions import updated_rows
from latens.emissions.spread import Spread
from latens.errors import ModelError
from latens.parallel import scratch
from latens.parameters import NOTHING, Known, Parameter, checked

_BLOCK_ELEMENTS = 1 << 15
_MOST_BINS = 48
_START_ROWS = 2000


class GaussianMixture(Emission):
    """M normal components in each state. `weights` is (K, M), and `means` (K, M) or (K, M, D).

    Give one of these; its shape sets the `kind` of covariance, which learning keeps:

    - `variances` shaped like `means`, or one number for all: "diagonal";
    - `variances` (K, M) with several columns: "spherical";
    - `covariances` (K, M, D, D): "full";
    - `covariances` (K, D, D): "tied", one matrix for all the components of a state.

    >>> GaussianMixture([[0.5, 0.5]], means=[[-1, 1]], variances=1.0).log_density([0]).round(3)
    array([[-1.419]])
    """

    weights: Floats
    kind: Kind
    _components: Gaussian
    """Component m of state k is number m padded(K) + k, so that vectors run across states."""
    _is_flat: bool

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
    ) -> None:
        shares = checks.distributions("weights", weights, 2)
        centres = checks.numbers_of("means", means, 2, 3)
        if centres.shape[:2] != shares.shape:
            raise ModelError(f"means has shape {centres.shape}, but weights has {shares.shape}")
        name, spread = _check_spread(centres, variances, covariances)
        is_tied = name == "covariances" and spread.ndim == 3
        states, members = _places(*shares.shape)
        spread = spread[states] if is_tied else spread[states, members]
        components = Gaussian(centres[states, members], **{name: spread})
        kind = "tied" if is_tied else components.kind
        vars(self).update(self._fields(shares, components, kind, centres.ndim == 2))

    @staticmethod
    def _fields(weights: Floats, components: Gaussian, kind: Kind, is_flat: bool) -> dict[str, Any]:
        sizes = {"n_states": len(weights), "n_dims": components.n_dims}
        own = {"_components": components, "_is_flat": is_flat}
        return {"weights": read_only(weights), "kind": kind, **sizes, **own}

    def _with(self, weights: Floats, components: Gaussian) -> Self:
        return self._trusted(**self._fields(weights, components, self.kind, self._is_flat))

    @classmethod
    def around(cls, y: Floats, kind: Kind, is_flat: bool, n_components: int) -> Self:
        """One state near the data (T, D), for learning to start from."""
        one = Gaussian.around(y, "full" if kind == "tied" else kind, is_flat)
        components = one.take(np.zeros(n_components * padded(1), np.int64))
        weights = np.full((1, n_components), 1 / n_components)
        return cls._trusted(**cls._fields(weights, components, kind, is_flat))

    @property
    def n_components(self) -> int:
        return int(self.weights.shape[1])

    def _by_state(self, values: Array) -> Array:
        """(K, M, ...), from an array with a row for each of `_components`."""
        grid = values.reshape(self.n_components, padded(self.n_states), *values.shape[1:])
        return grid[:, : self.n_states].swapaxes(0, 1)

    @property
    def means(self) -> Floats:
        return self._by_state(self._components.means)

    @property
    def variances(self) -> Floats:
        """Shaped like `means`, for every kind."""
        return self._by_state(self._components.variances)

    @property
    def covariances(self) -> Floats:
        """(K, M, D, D), for every kind."""
        return self._by_state(self._components.covariances)

    @cached_property
    def _log_weights(self) -> Floats:
        return pad_columns(log(self.weights.T), -np.inf)

    def _blocks(self, rows: Floats, tops: Floats) -> Iterator[tuple[slice, Floats]]:
        """The components' weighted densities, in blocks that stay in the cache."""
        size = max(16, _BLOCK_ELEMENTS // self._components.n_states)
        for first in range(0, len(rows), size):
            block = slice(first, first + size)
            (terms,) = scratch("mixture", (len(rows[block]), self._components.n_states))
            self._components.write_log_density(rows[block], terms)
            latent_kernels.weigh_components(terms, self._log_weights, tops[block])
            yield block, terms

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        for block, terms in self._blocks(rows, out):
            (work,) = scratch("totals", (len(terms), padded(self.n_states)))
            latent_kernels.add_log_totals(terms, work, out[block])

    def sample(self, states: Ints, rng: np.random.Generator) -> Floats:
        members = rng.multinomial(1, self.weights[states]).argmax(1)
        return self._components.sample(members * padded(self.n_states) + states, rng)

    def statistics(self, rows: Floats, weights: Floats) -> Statistics:
        counts, (tops,) = np.zeros(self._log_weights.shape), scratch("tops", weights.shape)
        sums = self._components.statistics(rows[:0], np.empty((0, counts.size)))
        for block, terms in self._blocks(rows, tops):
            latent_kernels.share_weights(terms, weights[block], counts)
            sums = add_statistics(sums, self._components.statistics(rows[block], terms))
        return counts, sums

    def prior(self, rows: Floats, strength: float) -> Spread:
        return self._components.prior(rows, strength)

    def maximize(self, statistics: Statistics, prior: Spread, known: Known = NOTHING) -> Self:
        (counts, sums), components = statistics, self._components
        counts = counts[:, : self.n_states].T
        weights = updated_rows("weights", counts, self.weights, prior.strength, known)
        states, members = _places(*weights.shape)

        def for_components(name: str, values: Array) -> Array:
            is_shared = values.ndim == 1 or (self.kind == "tied" and name == "covariances")
            return np.asarray(values[states] if is_shared else values[states, members])

        known = known.rearranged(("means", "variances", "covariances"), for_components)
        if self.kind != "tied":
            return self._with(weights, components.maximize(sums, prior, known))

        def pooled(values: Floats) -> Floats:
            return np.asarray(self._by_state(values).sum(1)[states])

        moments = components.unpack(sums)
        means, scatter = components.recentred(moments, known)
        floors = np.broadcast_to(prior.floors_at(components.moments()[0]), means.shape)
        shared = prior._replace(floors=self._by_state(floors).min(1)[states], spikes=[])
        fitted = components.refitted(means, pooled(scatter), pooled(moments.counts), shared, known)
        return self._with(weights, fitted)

    def start(self, rows: Floats, weights: Floats, prior: Spread, n_states: int) -> Self:
        """Each state's rows are cut into equal parts, along the direction where they vary most."""
        blank, n = self.take(np.zeros(n_states, np.int64)), self.n_components
        shares = np.zeros((len(rows), n, weights.shape[1]))
        units = np.sqrt(np.maximum(prior.typical.diagonal(), prior.floors))
        points = np.nan_to_num((rows - blank.moments()[0][0]) / units).clip(-1e50, 1e50)
        for state in range(n_states):
            own = np.flatnonzero(weights[:, state] > 0.1 * weights[:, state].max())
            if len(own):
                shares[own, _parts(points[own], n), state] = weights[own, state]
        sums = blank._components.statistics(rows, shares.reshape(len(rows), -1))
        emission = blank.maximize((shares.sum(0) + 1 / n, sums), prior)
        for _ in range(3):
            emission = emission.maximize(emission.statistics(rows, weights), prior)
        return emission

    def parameters(self) -> dict[str, Any]:
        if self._components.is_correlated:
            tied = self.kind == "tied"
            spread = {"covariances": self.covariances[:, 0] if tied else self.covariances}
        else:
            spherical = self.kind == "spherical"
            spread = {"variances": self.variances[:, :, 0] if spherical else self.variances}
        return {"weights": self.weights, "means": self.means, **spread}

    def learnable(self) -> dict[str, Parameter]:
        given = self.parameters()
        inner = self._components.learnable()
        spread = {name: Parameter(given[name], own.constraint) for name, own in inner.items()}
        return {"weights": Parameter(self.weights, "simplex"), **spread}

    def take(self, states: Ints) -> Self:
        own, members = _places(len(states), self.n_components)
        components = self._components.take(members * padded(self.n_states) + states[own])
        return self._with(self.weights[states], components)

    def features(self, rows: Floats) -> Floats:
        """States whose components interleave differ in which bins they fill, not in their mean."""
        n_bins = min(4 * self.n_components, _MOST_BINS // self.n_dims)
        bins = []
        for column in rows.T if n_bins > 2 else ():
            edges = np.nanquantile(column, np.arange(1, n_bins) / n_bins)
            members = edges.searchsorted(column)[:, None] == np.arange(n_bins)
            bins.append(np.where(np.isnan(column)[:, None], np.nan, members))
        # Copies give the values as much say as their bins have.
        return np.hstack([np.tile(rows, n_bins if bins else 1), *bins])

    def marginal(self, column: int) -> "GaussianMixture":
        means, variances = (self._by_state(m)[:, :, column] for m in self._components.moments())
        return GaussianMixture(self.weights, means, variances)

    def moments(self) -> tuple[Floats, Floats]:
        means, variances = map(self._by_state, self._components.moments())
        shares = self.weights[:, :, None]
        overall = (shares * means).sum(1)
        return overall, (shares * (variances + (means - overall[:, None]) ** 2)).sum(1)

    def cdf(self, x: Floats) -> Floats:
        points = np.broadcast_to(by_state(x), (len(x), self.n_states))
        each = self._components.cdf(points[:, _places(*self.weights.shape)[0]])
        return np.asarray(np.einsum("kmt,km->tk", self._by_state(each.T), self.weights))

    def __repr__(self) -> str:
        sizes = f"{self.n_states} states, {self.n_components} components, {self.n_dims} columns"
        return f"GaussianMixture({sizes}, {self.kind})"


def _places(n_states: int, n_components: int) -> tuple[Ints, Ints]:
    """The state and the member of each component; the padding copies the last state."""
    members, states = np.divmod(np.arange(n_components * padded(n_states)), padded(n_states))
    return np.minimum(states, n_states - 1), members


def _parts(points: Floats, n_parts: int) -> Ints:
    sample = points[:: 1 + len(points) // _START_ROWS]
    centred = sample - sample.mean(0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    edges = np.quantile(sample @ direction, np.arange(1, n_parts) / n_parts)
    return np.asarray(edges.searchsorted(points @ direction))


def _check_spread(
    means: Floats, variances: ArrayLike | None, covariances: ArrayLike | None
) -> tuple[str, Floats]:
    if (variances is None) == (covariances is None):
        raise ModelError("a GaussianMixture needs either variances or covariances, and not both")
    grid, square = means.shape[:2], (means[0, 0].size,) * 2
    if covariances is None:
        name, shapes = "variances", [means.shape, grid]
        given = checked(name, variances, "positive", 0, 1, 2, 3)
        given = np.full(means.shape, given) if given.ndim == 0 else given
    else:
        name, shapes = "covariances", [(*grid, *square), (len(means), *square)]
        given = checked(name, covariances, "covariance", 3, 4)
    if given.shape not in shapes:
        allowed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ModelError(f"{name} has shape {given.shape}; for these means it must be {allowed}")
    return name, given
