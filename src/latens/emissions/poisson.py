"""Poisson emissions."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, padded
from latens.emissions import count_kernels, kernels
from latens.emissions.base import as_counts, by_state
from latens.emissions.columnwise import Columnwise
from latens.parameters import NOTHING, Constraint, Known


class Poisson(Columnwise):
    """Independent counts. `rates` is (K,) or (K, D), and may hold zeros. A row costs O(K D).

    >>> Poisson([1.0, 4.0]).log_density([2]).round(3)
    array([[-1.693, -1.921]])
    """

    is_discrete = True
    constraints: ClassVar[dict[str, Constraint]] = {"rates": "non-negative"}
    rates: Floats

    def __init__(self, rates: ArrayLike) -> None:
        self._adopt({"rates": rates})

    @cached_property
    def _family(self) -> kernels.Counts:
        table = np.zeros((kernels.PER_COLUMN + 2 * self.n_dims, padded(self.n_states)))
        count_kernels.fill_counts_table(self._grid("rates").copy(), table)
        return kernels.Counts(table)

    def encode(self, values: Array) -> Floats:
        return as_counts(values, self.n_dims, "Poisson")

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if kernels.log_density(self._family, rows, out):
            kernels.mend(self._family, rows, True, out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.poisson(self.rates[states])

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        sums = np.zeros((3 * self.n_dims, weights.shape[1]))
        kernels.add_moments(rows, weights, np.zeros(sums.shape), sums)
        return sums

    def maximize(self, statistics: Floats, prior: float, known: Known = NOTHING) -> Self:
        old = self._grid("rates")
        rates = old.copy()
        count_kernels.update_rates(statistics, prior, rates)
        counts = statistics[: self.n_dims, : self.n_states].T
        return self._with(rates=known.settle("rates", rates, counts, old))

    def features(self, rows: Floats) -> Floats:
        # On this scale every rate has about the same variance.
        return np.sqrt(rows + 0.375)

    def moments(self) -> tuple[Floats, Floats]:
        return self._grid("rates"), self._grid("rates")

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import pdtr

        counts = np.floor(by_state(x))
        return np.where(counts < 0, 0.0, pdtr(np.maximum(counts, 0), self.rates.ravel()))
