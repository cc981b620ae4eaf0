"""Poisson emissions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, log, padded, read_only
from latens.emissions import kernels
from latens.emissions.base import Emission, as_numbers, reject


class Poisson(Emission):
    """Independent counts. `rates` is (K,) or (K, D), and may hold zeros. A row costs O(K D).

    >>> Poisson([1.0, 4.0]).log_density([2]).round(3)
    array([[-1.693, -1.921]])
    """

    is_discrete = True
    rates: Floats

    def __init__(self, rates: ArrayLike) -> None:
        given = checks.numbers_of("rates", rates, 1, 2)
        checks.require("rates", given, given >= 0, "cannot be negative")
        vars(self).update(rates=given, n_states=len(given), n_dims=given[0].size)

    def _with(self, rates: Floats) -> Self:
        return self._trusted(rates=read_only(rates), n_states=len(rates), n_dims=self.n_dims)

    @cached_property
    def _family(self) -> kernels.Counts:
        rates, n_dims = self.moments()[0].T, self.n_dims
        table = np.zeros((kernels.PER_COLUMN + 2 * n_dims, padded(self.n_states)))
        table[: kernels.PER_COLUMN, self.n_states :] = -np.inf
        states = table[:, : self.n_states]
        states[kernels.ALL_CONSTANTS] = -rates.sum(0)
        states[kernels.PER_COLUMN : -n_dims] = -rates
        states[-n_dims:] = log(rates)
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
        kernels.add_moments(rows, weights, np.zeros_like(sums), sums)
        return sums

    def prior(self, rows: Floats, strength: float) -> float:
        return strength

    def maximize(self, statistics: Floats, prior: float) -> Self:
        n_dims, n_states = self.n_dims, self.n_states
        steps, events = statistics[:n_dims, :n_states], statistics[n_dims:-n_dims, :n_states]
        # A column's mean is the prior's centre; one event more keeps it above zero.
        mean = (events.sum(1, keepdims=True) + 1) / (steps.sum(1, keepdims=True) + 1)
        exposure = prior / n_states / np.maximum(mean, 1)
        rates = self.moments()[0].copy()
        np.divide(events + exposure * mean, steps + exposure, out=rates.T, where=steps > 0)
        return self._with(rates.reshape(self.rates.shape))

    @property
    def n_parameters(self) -> int:
        return self.rates.size

    def take(self, states: Ints) -> Self:
        return self._with(self.rates[states])

    def features(self, rows: Floats) -> Floats:
        # On this scale every rate has about the same variance.
        return np.sqrt(rows + 0.375)

    def marginal(self, column: int) -> "Poisson":
        return Poisson(self.moments()[0][:, column])

    def moments(self) -> tuple[Floats, Floats]:
        rates = self.rates.reshape(self.n_states, self.n_dims)
        return rates, rates

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import pdtr

        counts = np.floor(x)[:, None]
        return np.where(counts < 0, 0.0, pdtr(np.maximum(counts, 0), self.rates.ravel()))

    def parameters(self) -> dict[str, Any]:
        return {"rates": self.rates}

    def __repr__(self) -> str:
        return f"Poisson({self.n_states} states, {self.n_dims} columns)"
