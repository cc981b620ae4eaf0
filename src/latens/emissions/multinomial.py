"""Multinomial emissions."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, log, read_only
from latens.emissions import count_kernels
from latens.emissions.base import Bundle, Rows, as_counts
from latens.emissions.binomial import Binomial, binomial_cdf
from latens.emissions.columnwise import Exponential, ratio
from latens.emissions.proportions import updated_rows
from latens.errors import ModelError
from latens.parameters import NOTHING, Constraint, Known
from latens.sequences import Sequences


class Multinomial(Exponential):
    """Counts of D kinds in a row, given the row's total. `probs` is (K, D).

    Totals may differ from row to row. `n_trials` is the total for samples and forecasts.
    A row with gaps is scored as the counts of the other kinds, given their total.

    >>> np.exp(Multinomial([[0.5, 0.5], [0.9, 0.1]]).log_density([[2, 1]])).round(3)
    array([[0.375, 0.243]])
    """

    is_discrete = is_conditional = True
    constraints: ClassVar[dict[str, Constraint]] = {"probs": "simplex"}
    probs: Floats
    n_trials: int | None

    def __init__(self, probs: ArrayLike, n_trials: int | None = None) -> None:
        total = None if n_trials is None else checks.whole_number("n_trials", n_trials, 1)
        self._adopt({"probs": checks.distributions("probs", probs, 2)}, n_trials=total)

    def encode(self, values: Array) -> Bundle:
        """The counts and the logarithm of their orders; and the gaps, if there are any."""
        counts = as_counts(values, self.n_dims, "multinomial")
        terms = np.empty((len(counts), self.n_dims + 1))
        has_gaps = count_kernels.write_multinomial_terms(counts, terms)
        return Bundle([read_only(terms), *([np.isnan(counts)] if has_gaps else [])])

    def _factors(self) -> list[Floats]:
        return [log(self.probs), np.ones((self.n_states, 1))]

    def _holed(self, rows: Bundle) -> tuple[Ints, Floats, Floats]:
        """The rows with gaps, their totals (n, 1), and the chance of a kind that is seen (n, K)."""
        terms, gaps = rows.parts
        holed = np.flatnonzero(gaps.any(1))
        return holed, terms[holed, :-1].sum(1, keepdims=True), ~gaps[holed] @ self.probs.T

    def write_log_density(self, rows: Rows, out: Floats) -> None:
        super().write_log_density(rows.parts[0], out)
        if len(rows.parts) > 1:
            holed, totals, seen = self._holed(rows)
            out[holed, : self.n_states] -= totals * np.log(np.where(seen > 0, seen, 1))

    def statistics(self, rows: Rows, weights: Floats) -> Floats:
        sums = super().statistics(rows.parts[0], weights)
        if len(rows.parts) > 1:
            holed, totals, seen = self._holed(rows)
            draws = weights[holed, : self.n_states] * ratio(totals + 0 * seen, seen, 0.0)
            sums[:-1, : self.n_states] += rows.parts[1][holed].T @ draws * self.probs.T
        return sums

    def maximize(self, statistics: Floats, prior: float, known: Known = NOTHING) -> Self:
        counts = self._sums(statistics)[0]
        return self._with(probs=updated_rows("probs", counts, self.probs, prior, known))

    def _total(self) -> int:
        if self.n_trials is None:
            raise ModelError("to sample or forecast, a Multinomial needs n_trials")
        return self.n_trials

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.multinomial(self._total(), self.probs[states])

    def features(self, rows: Bundle) -> Floats:
        counts = rows.parts[0][:, :-1]
        return np.sqrt(ratio(counts, counts.sum(1, keepdims=True), np.nan))

    def marginal(self, column: int) -> Binomial:
        return Binomial(self.probs[:, column], self._total())

    def moments(self) -> tuple[Floats, Floats]:
        return Binomial(self.probs, self._total()).moments()

    def sort_keys(self) -> Floats:
        return self.probs

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        counts = as_counts(data.values, self.n_dims, "multinomial")
        own, totals = counts[:, column, None], np.nansum(counts, axis=1, keepdims=True)
        probs = ratio(self.probs[:, column], ~np.isnan(counts) @ self.probs.T, 0.0).clip(0, 1)
        return binomial_cdf(own - 1, totals, probs), binomial_cdf(own, totals, probs)
