"""Bernoulli and binomial emissions."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, log, read_only
from latens.emissions.base import as_counts, by_state
from latens.emissions.columnwise import Exponential
from latens.parameters import NOTHING, Constraint, Known


class Binomial(Exponential):
    """Independent counts of successes in `n_trials`. `probs` is (K,) or (K, D).

    >>> np.exp(Binomial([0.5, 0.9], n_trials=2).log_density([1])).round(3)
    array([[0.5 , 0.18]])
    """

    is_discrete = True
    constraints: ClassVar[dict[str, Constraint]] = {"probs": "probability"}
    probs: Floats
    n_trials: int = 1

    def __init__(self, probs: ArrayLike, n_trials: int) -> None:
        self._adopt({"probs": probs}, n_trials=checks.whole_number("n_trials", n_trials, 1))

    def encode(self, values: Array) -> Floats:
        """Successes, failures and, for several trials, the logarithm of their orders."""
        n, d = self.n_trials, self.n_dims
        counts = as_counts(values, d, type(self).__name__, n)
        terms = np.empty((len(counts), 2 * d + (n > 1)))
        np.fmax(counts, 0, out=terms[:, :d])
        np.fmax(n - counts, 0, out=terms[:, d : 2 * d])
        if n > 1:
            from scipy.special import betaln

            terms[:, -1] = -np.nansum(betaln(counts + 1, n - counts + 1) + np.log(n + 1), axis=1)
        return read_only(terms)

    def _factors(self) -> list[Floats]:
        probs = self._grid("probs")
        return [log(probs), log(1 - probs), np.ones((self.n_states, int(self.n_trials > 1)))]

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.binomial(self.n_trials, self.probs[states])

    def maximize(self, statistics: Floats, prior: float, known: Known = NOTHING) -> Self:
        successes, failures = self._sums(statistics)[:2]
        old, trials = self._grid("probs"), successes + failures
        probs = self._updated_chances(old, successes, trials, prior)
        return self._with(probs=known.settle("probs", probs, trials / self.n_trials, old))

    def features(self, rows: Floats) -> Floats:
        successes, failures = self._blocks(rows)[:2]
        return np.where(successes + failures > 0, successes, np.nan)

    def moments(self) -> tuple[Floats, Floats]:
        probs = self._grid("probs")
        return self.n_trials * probs, self.n_trials * probs * (1 - probs)

    def cdf(self, x: Floats) -> Floats:
        return binomial_cdf(by_state(x), self.n_trials, self.probs.ravel())


class Bernoulli(Binomial):
    """Independent columns of 0 and 1. `probs`, the chance of a 1, is (K,) or (K, D).

    >>> np.exp(Bernoulli([[0.5, 0.5], [0.9, 0.2]]).log_density([[1, 0]])).round(3)
    array([[0.25, 0.72]])
    """

    def __init__(self, probs: ArrayLike) -> None:
        self._adopt({"probs": probs})


def binomial_cdf(x: Floats, n_trials: Floats | int, probs: Floats) -> Floats:
    from scipy.special import betainc

    counts = np.floor(x)
    inside = betainc(np.maximum(n_trials - counts, 1), np.maximum(counts + 1, 1), 1 - probs)
    return np.where(counts < 0, 0.0, np.where(counts >= n_trials, 1.0, inside))
