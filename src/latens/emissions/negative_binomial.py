"""Negative binomial emissions."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, pad_columns, read_only
from latens.emissions import count_kernels
from latens.emissions.base import Bundle, as_counts, by_state
from latens.emissions.columnwise import Columnwise, ratio
from latens.parameters import NOTHING, Constraint, Known

_DISPERSIONS = 1e-8, 1e4
_MOST_DIRECT = 1 << 16


class Levels(NamedTuple):
    """The different counts in each column, one column after another. A last code is for gaps."""

    counts: Floats
    columns: Ints
    starts: Ints


class NegativeBinomial(Columnwise):
    """Independent counts with variance `means + dispersions * means**2`; (K,) or (K, D) each.

    The density is worked out once for each different count, so a row costs O(K D) additions.

    >>> np.exp(NegativeBinomial([1.0, 3.0], dispersions=1.0).log_density([0])).round(3)
    array([[0.5 , 0.25]])
    """

    is_discrete = True
    start_steps = 2
    constraints: ClassVar[dict[str, Constraint]] = {
        "means": "non-negative",
        "dispersions": "positive",
    }
    means: Floats
    dispersions: Floats

    def __init__(self, means: ArrayLike, dispersions: ArrayLike) -> None:
        self._adopt({"means": means, "dispersions": dispersions})

    def encode(self, values: Array) -> Bundle:
        counts = as_counts(values, self.n_dims, "negative binomial")
        codes, levels, starts = np.empty(counts.shape, np.int64), [], [0]
        gaps = np.isnan(counts)
        for d, column in enumerate(np.fmax(counts, 0).T):
            if column.max(initial=0) < min(_MOST_DIRECT, 16 * len(column)):
                whole = column.astype(np.int64)
                occurs = np.bincount(whole) > 0
                own, places = np.flatnonzero(occurs), (occurs.cumsum() + (starts[-1] - 1))[whole]
            else:
                own, places = np.unique(np.append(column, 0), return_inverse=True)
                places = places[:-1] + starts[-1]
            codes[:, d] = places
            levels.append(own)
            starts.append(starts[-1] + len(own))
        codes[gaps] = starts[-1]
        columns = np.repeat(np.arange(self.n_dims), np.diff(starts))
        about = Levels(np.concatenate(levels, dtype=np.float64), columns, np.array(starts[:-1]))
        return Bundle([read_only(codes)], about)

    def _table(self, levels: Levels) -> Floats:
        densities = _log_pmf(levels, self._grid("means"), self._grid("dispersions"))
        return pad_columns(np.vstack([densities.T, np.zeros(self.n_states)]), -np.inf)

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        count_kernels.look_up_columns(self._table_for(rows, self._table), rows.parts[0], out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        dispersions = self.dispersions[states]
        return rng.poisson(rng.gamma(1 / dispersions, self.means[states] * dispersions))

    def statistics(self, rows: Bundle, weights: Floats) -> Floats:
        sums = np.zeros((len(rows.about.counts) + 1, weights.shape[1]))
        count_kernels.add_by_columns(rows.parts[0], weights, sums)
        return sums

    def prior(self, rows: Bundle, strength: float) -> tuple[Levels, float]:
        return rows.about, strength

    def maximize(
        self, statistics: Floats, prior: tuple[Levels, float], known: Known = NOTHING
    ) -> Self:
        (levels, strength), histogram = prior, statistics[:-1, : self.n_states].T

        def summed(values: Floats | float) -> Floats:
            terms = histogram * np.where(histogram > 0, values, 0)
            return np.add.reduceat(terms, levels.starts, axis=-1)

        counts, old_means, old = summed(1.0), self._grid("means"), self._grid("dispersions")
        means = old_means.copy()
        sums = np.vstack([counts.T, summed(levels.counts).T])
        count_kernels.update_rates(np.ascontiguousarray(sums), strength, means)
        means = known.settle("means", means, counts, old_means)
        variances = ratio(summed((levels.counts - means[:, levels.columns]) ** 2), counts, 0.0)
        by_moments = ratio(variances - means, means**2, old)
        dispersions = _improved(lambda own: summed(_log_pmf(levels, means, own)), old, by_moments)
        dispersions = known.settle("dispersions", dispersions, counts, old)
        return self._with(means=means, dispersions=dispersions)

    def features(self, rows: Bundle) -> Floats:
        return np.asarray(np.cbrt(np.append(rows.about.counts, np.nan))[rows.parts[0]])

    def moments(self) -> tuple[Floats, Floats]:
        means = self._grid("means")
        return means, means + self._grid("dispersions") * means**2

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import betainc

        counts, dispersions = np.floor(by_state(x)), self.dispersions.ravel()
        chance = 1 / (1 + dispersions * self.means.ravel())
        return np.where(counts < 0, 0.0, betainc(1 / dispersions, counts.clip(0) + 1, chance))


def _log_pmf(levels: Levels, means: Floats, dispersions: Floats) -> Floats:
    """(K, levels)"""
    out = np.empty((len(means), len(levels.counts)))
    count_kernels.fill_negative_binomial(
        levels.counts, levels.columns, means.copy(), dispersions.copy(), out
    )
    return out


def _improved(objective: Callable[[Floats], Floats], old: Floats, guess: Floats) -> Floats:
    """For each entry, the best of the old value, a guess, and a Newton step in the logarithm."""
    step = 0.01
    low, here, high = (objective(old * np.exp(shift)) for shift in (-step, 0, step))
    with np.errstate(invalid="ignore"):
        slope, bend = (high - low) / (2 * step), (2 * here - high - low) / step**2
        newton = old * np.exp(ratio(slope, np.maximum(bend, abs(slope)), 0.0))
    for candidate in (newton.clip(*_DISPERSIONS), guess.clip(*_DISPERSIONS)):
        reached = objective(candidate)
        old, here = np.where(reached > here, candidate, old), np.maximum(reached, here)
    return old
