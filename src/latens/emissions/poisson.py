"""Poisson emissions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import count_kernels, kernels
from latens.emissions.base import Emission, as_numbers, reject


class Poisson(Emission):
    """Independent counts. `rates` is (K,) or (K, D), and may hold zeros. A row costs O(K D).

    >>> Poisson([1.0, 4.0]).log_density([2]).round(3)
    array([[-1.693, -1.921]])
    """

    is_discrete = True
    _rates: Floats
    _is_flat: bool

    def __init__(self, rates: ArrayLike) -> None:
        given = checks.numbers_of("rates", rates, 1, 2)
        checks.require("rates", given, given >= 0, "cannot be negative")
        own = given.reshape(len(given), -1).copy()
        vars(self).update(
            _rates=own, _is_flat=given.ndim == 1, n_states=len(own), n_dims=own.shape[1]
        )

    def _with(self, rates: Floats) -> Self:
        return self._trusted(
            _rates=rates, _is_flat=self._is_flat, n_states=len(rates), n_dims=self.n_dims
        )

    @property
    def rates(self) -> Floats:
        return read_only(self._rates[:, 0] if self._is_flat else self._rates)

    @cached_property
    def _family(self) -> kernels.Counts:
        table = np.zeros((kernels.PER_COLUMN + 2 * self.n_dims, padded(self.n_states)))
        count_kernels.fill_counts_table(self._rates, table)
        return kernels.Counts(table)

    def encode(self, values: Array) -> Floats:
        counts = as_numbers(values, self.n_dims)
        if kernels.any_not_count(counts):
            faulty = (counts < 0) | (np.floor(counts) < counts)
            reject(counts, faulty, "is not a count; a Poisson emission needs 0, 1, 2, ...")
        return counts

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if kernels.log_density(self._family, rows, out):
            kernels.mend(self._family, rows, True, out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.poisson(self.rates[states])

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        sums = np.zeros((3 * self.n_dims, weights.shape[1]))
        kernels.add_moments(rows, weights, np.zeros(sums.shape), sums)
        return sums

    def prior(self, rows: Floats, strength: float) -> float:
        return strength

    def maximize(self, statistics: Floats, prior: float) -> Self:
        rates = self._rates.copy()
        count_kernels.update_rates(statistics, prior, rates)
        return self._with(rates)

    @property
    def n_parameters(self) -> int:
        return self.rates.size

    def take(self, states: Ints) -> Self:
        return self._with(self._rates[states])

    def features(self, rows: Floats) -> Floats:
        # On this scale every rate has about the same variance.
        return np.sqrt(rows + 0.375)

    def marginal(self, column: int) -> "Poisson":
        return Poisson(self.moments()[0][:, column])

    def moments(self) -> tuple[Floats, Floats]:
        rates = read_only(self._rates)
        return rates, rates

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import pdtr

        counts = np.floor(x)[:, None]
        return np.where(counts < 0, 0.0, pdtr(np.maximum(counts, 0), self.rates.ravel()))

    def parameters(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def __repr__(self) -> str:
        return f"Poisson({self.n_states} states, {self.n_dims} columns)"
