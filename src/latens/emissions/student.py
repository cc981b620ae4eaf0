"""Student t emissions."""

from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import latent_kernels
from latens.emissions.base import Bundle, Emission, Statistics, by_state
from latens.emissions.columnwise import ratio
from latens.emissions.gaussian import Gaussian, Kind
from latens.emissions.spread import Spread
from latens.errors import ModelError
from latens.numeric import as_numbers
from latens.parallel import scratch, small_rows
from latens.parameters import NOTHING, Known, Parameter, along_states, checked

_DOF_GRID = np.geomspace(1, 1000, 1024)
"""Learning keeps the degrees of freedom in this range."""


class StudentT(Emission):
    """A Gaussian with heavy tails, which outliers barely move. `dof` is one number or (K,).

    The other arguments are those of `Gaussian`. Here they are scales: the true variances are
    `dof / (dof - 2)` times as large. The columns of a row are outliers together.

    >>> StudentT([0.0, 3.0], variances=1.0, dof=1).log_density([0.0]).round(3)
    array([[-1.145, -3.447]])
    """

    start_steps = 3
    dof: Floats
    _core: Gaussian

    def __init__(
        self,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        dof: ArrayLike = 5.0,
    ) -> None:
        core = Gaussian(means, variances, covariances)
        given = checked("dof", dof, "positive", 0, 1)
        if given.shape not in ((), (core.n_states,)):
            raise ModelError(f"dof has shape {given.shape}; give one number or {core.n_states}")
        vars(self).update(vars(self._of(core, np.full(core.n_states, given))))

    @classmethod
    def _of(cls, core: Gaussian, dof: Floats) -> Self:
        return cls._trusted(_core=core, dof=read_only(dof), n_states=len(dof), n_dims=core.n_dims)

    @classmethod
    def around(cls, y: Floats, kind: Kind, is_flat: bool) -> Self:
        """One state near the data (T, D), for learning to start from."""
        return cls._of(Gaussian.around(y, kind, is_flat), np.array([8.0]))

    @property
    def kind(self) -> Kind:
        return self._core.kind

    @property
    def means(self) -> Floats:
        return self._core.means

    @property
    def variances(self) -> Floats:
        return self._core.variances

    @property
    def covariances(self) -> Floats:
        return self._core.covariances

    def encode(self, values: Array) -> Bundle:
        """The numbers, and each row's place in a list of patterns: zeros, with NaN for gaps."""
        y = as_numbers(values, self.n_dims)
        codes, patterns = np.zeros(len(y), np.int64), _no_gaps(self.n_dims)
        if (gaps := np.isnan(y)).any():
            holed = np.flatnonzero(gaps.any(1))
            kinds, places = np.unique(gaps[holed], axis=0, return_inverse=True)
            codes[holed] = 1 + places.ravel()
            patterns = read_only(np.vstack([patterns, np.where(kinds, np.nan, 0.0)]))
        return Bundle([y, read_only(codes)], patterns)

    def _table(self, patterns: Floats) -> Floats:
        from scipy.special import poch

        peaks = self._core.peaks[None]
        if len(patterns) > 1:
            peaks = self._core.centred().log_density_of_rows(patterns)
        half_dof, half_seen = self.dof / 2, (patterns == 0).sum(1, keepdims=True) / 2
        # In steps of a half, the ratio of gamma functions neither overflows nor cancels.
        halves = np.arange(self.n_dims)[:, None] / 2
        ratios = (half_seen > halves.T) @ np.log(poch(half_dof + halves, 0.5) / np.sqrt(half_dof))
        table = np.ones((len(patterns), latent_kernels.STUDENT_ROWS, padded(self.n_states)))
        for row, values in enumerate((peaks, peaks + ratios, half_dof + half_seen, 1 / self.dof)):
            table[:, row, : self.n_states] = values
        table[:, latent_kernels.CONSTANT, self.n_states :] = -np.inf
        return table.reshape(-1, table.shape[2])

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        y, codes = rows.parts
        self._core.write_log_density(y, out)
        work = small_rows(padded(self.n_states))
        latent_kernels.fatten_tails(self._table_for(rows, self._table), codes, work, out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Floats:
        noise, dof = self._core.centred().sample(states, rng), self.dof[states]
        stretch = np.sqrt(dof / np.maximum(rng.chisquare(dof), 1e-200))
        return self.means[states] + noise * along_states(stretch, noise.ndim)

    def statistics(self, rows: Bundle, weights: Floats) -> Statistics:
        (y, codes), (precise,) = rows.parts, scratch("student", weights.shape)
        sums = np.zeros((3 * len(rows.about), weights.shape[1]))
        self._core.write_log_density(y, precise)
        table = self._table_for(rows, self._table)
        latent_kernels.weigh_precisions(
            table, codes, small_rows(table.shape[1]), precise, weights, sums
        )
        return sums, self._core.statistics(y, precise)

    def prior(self, rows: Bundle, strength: float) -> tuple[Spread, Floats]:
        return self._core.prior(rows.parts[0], strength), rows.about

    def maximize(
        self, statistics: Statistics, prior: tuple[Spread, Floats], known: Known = NOTHING
    ) -> Self:
        (sums, weighted), (spread, patterns), core = statistics, prior, self._core
        moments = core.unpack(weighted)
        means, scatter = core.recentred(moments, known)
        # Counts, and the doubt about missing values, go by the plain weights.
        counts = sums[:1, : self.n_states].T
        if len(patterns) > 1:
            rest = core.unpack(core.centred().statistics(patterns, sums[0::3] - sums[1::3]))
            counts, scatter = np.maximum(moments.counts + rest.counts, 0), scatter + rest.second
        core = core.refitted(means, scatter, counts, spread, known)
        return self._of(core, self._updated_dof(sums[:, : self.n_states], patterns, known))

    def _updated_dof(self, sums: Floats, patterns: Floats, known: Known) -> Floats:
        """Solve for a zero score, as if the rows' precisions stayed as they are."""
        n_seen = (patterns == 0).sum(1, keepdims=True)
        weights, precise, stretches = (sums[n::3] * (n_seen > 0) for n in range(3))
        # Each row adds u - log(u) - 1, where u is its expected precision.
        excess = precise - weights + stretches - weights * np.log1p(n_seen / self.dof)
        excess += weights * (_expected(self.dof, self.n_dims) - _expected(self.dof, n_seen))
        counts = weights.sum(0)
        wanted = -np.log(np.maximum(ratio(excess.sum(0), counts, 1.0), 1e-300))
        dof = np.exp(np.interp(wanted, _curve(self.n_dims), np.log(_DOF_GRID)))
        return known.settle("dof", np.where(counts > 0, dof, self.dof), counts, self.dof)

    def parameters(self) -> dict[str, Any]:
        return {**self._core.parameters(), "dof": self.dof}

    def learnable(self) -> dict[str, Parameter]:
        return {**self._core.learnable(), "dof": Parameter(self.dof, "positive")}

    def take(self, states: Ints) -> Self:
        return self._of(self._core.take(states), self.dof[states])

    def features(self, rows: Bundle) -> Floats:
        # Outliers would get clusters of their own.
        y = rows.parts[0]
        return np.asarray(y.clip(*np.nanquantile(y, [0.01, 0.99], axis=0)))

    def marginal(self, column: int) -> "StudentT":
        return self._of(self._core.marginal(column), self.dof)

    def moments(self) -> tuple[Floats, Floats]:
        means, scales = self._core.moments()
        return means, scales * ratio(self.dof, self.dof - 2, np.inf)[:, None]

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import stdtr

        means, scales = self._core.moments()
        return np.asarray(stdtr(self.dof, (by_state(x) - means.T) / np.sqrt(scales.T)))

    def __repr__(self) -> str:
        return f"StudentT({self.n_states} states, {self.n_dims} columns, {self.kind})"


@cache
def _no_gaps(n_dims: int) -> Floats:
    return read_only(np.zeros((1, n_dims)))


def _expected(dof: Floats, n_seen: Array | int) -> Floats:
    """The mean of u - log(u) - 1, if `dof` is right."""
    from scipy.special import digamma

    return np.asarray(digamma((dof + n_seen) / 2) - digamma(dof / 2) - np.log1p(n_seen / dof))


@cache
def _curve(n_dims: int) -> Floats:
    return -np.log(_expected(_DOF_GRID, n_dims))
