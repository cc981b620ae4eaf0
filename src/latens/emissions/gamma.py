"""Gamma emissions, with an optional mass at zero."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, log
from latens.emissions.base import by_state
from latens.emissions.columnwise import Exponential, ratio
from latens.emissions.spread import Spread, measure_spread
from latens.numeric import as_numbers, reject
from latens.parameters import NOTHING, Constraint, Known

_MOST_SHAPE = 1e10
"""Beyond this, the terms of the log-density cancel to rounding."""


class Gamma(Exponential):
    """Independent positive amounts, such as step lengths. `means` is (K,) or (K, D).

    With `zero_probs`, a value is exactly zero with that probability, and `means` and `shapes`
    describe the other values. Their variance is `means**2 / shapes`.

    >>> Gamma([1.0, 4.0], shapes=1.0, zero_probs=[0.5, 0.0]).log_density([0, 2]).round(3)
    array([[-0.693,   -inf],
           [-2.693, -1.886]])
    """

    constraints: ClassVar[dict[str, Constraint]] = {
        "means": "positive",
        "shapes": "positive",
        "zero_probs": "probability",
    }
    means: Floats
    shapes: Floats
    zero_probs: Floats | None = None

    def __init__(
        self, means: ArrayLike, shapes: ArrayLike, zero_probs: ArrayLike | None = None
    ) -> None:
        zeros = {} if zero_probs is None else {"zero_probs": zero_probs}
        self._adopt({"means": means, "shapes": shapes, **zeros})

    @property
    def scales(self) -> Floats:
        return self.means / self.shapes

    @property
    def deviations(self) -> Floats:
        """The standard deviations of the values above zero."""
        return np.asarray(self.means / np.sqrt(self.shapes))

    @property
    def _zeros(self) -> Floats:
        return 0 * self._grid("means") if self.zero_probs is None else self._grid("zero_probs")

    def encode(self, values: Array) -> Floats:
        y = as_numbers(values, self.n_dims)
        if (y < 0).any():
            reject(y, y < 0, "is negative, which a gamma emission cannot be")
        positive, zero = y > 0, y == 0
        if self.zero_probs is None and zero.any():
            reject(y, zero, "has no density in a gamma emission; give it zero_probs")
        terms = [positive, np.fmax(y, 0), np.log(np.where(positive, y, 1))]
        return self._terms(*terms, *([] if self.zero_probs is None else [zero]))

    def _factors(self) -> list[Floats]:
        from scipy.special import gammaln

        shapes = self._grid("shapes")
        rates = shapes / self._grid("means")
        constants = shapes * np.log(rates) - gammaln(shapes) + log(1 - self._zeros)
        zeros = [] if self.zero_probs is None else [log(self._zeros)]
        return [constants, -rates, shapes - 1, *zeros]

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        # A small shape can give values that would round to zero.
        y = np.maximum(rng.gamma(self.shapes[states], self.scales[states]), 1e-300)
        return (
            y if self.zero_probs is None else y * (rng.random(y.shape) >= self.zero_probs[states])
        )

    def prior(self, rows: Floats, strength: float) -> Spread:
        return measure_spread(rows, strength, False, self._above_zero)

    def _above_zero(self, rows: Floats) -> Floats:
        positive, y = self._blocks(rows)[:2]
        return np.where(positive > 0, y, np.nan)

    def maximize(self, statistics: Floats, prior: Spread, known: Known = NOTHING) -> Self:
        counts, totals, logarithms, *zeros = self._sums(statistics)
        old_means, old_shapes = self._grid("means"), self._grid("shapes")
        averages = np.maximum(ratio(totals, counts, old_means), 1e-300)
        means = known.settle("means", averages, counts, old_means)
        # The mean of y/m - 1 - log(y/m), which is about half the squared relative spread.
        spreads = totals / means - counts * (1 - np.log(means)) - logarithms
        squares = np.maximum(means, 1e-150) ** 2
        typical = np.minimum(prior.typical.diagonal(), squares) / (2 * squares)
        spreads = ratio(spreads + prior.strength * typical, counts + prior.strength, 1.0)
        # Near a spike, a state's floor is the one where it stood.
        floors = prior.floors_at(old_means).clip(squares / _MOST_SHAPE, squares)
        shapes = np.where(counts > 0, np.minimum(_shapes(spreads), squares / floors), old_shapes)
        fitted = {"means": means, "shapes": known.settle("shapes", shapes, counts, old_shapes)}
        if zeros:
            old, steps = self._zeros, counts + zeros[0]
            probs = self._updated_chances(old, zeros[0], steps, prior.strength)
            fitted["zero_probs"] = known.settle("zero_probs", probs, steps, old)
        return self._with(**fitted)

    def features(self, rows: Floats) -> Floats:
        positive, y, _, *zeros = self._blocks(rows)
        # Cube roots of gamma variables are close to normal.
        return np.where(positive + sum(zeros) > 0, np.cbrt(y), np.nan)

    def moments(self) -> tuple[Floats, Floats]:
        means, kept = self._grid("means"), 1 - self._zeros
        return kept * means, kept * means**2 * (1 / self._grid("shapes") + self._zeros)

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import gammainc

        x, zeros = by_state(x), self._zeros.ravel()
        above = gammainc(self.shapes.ravel(), np.maximum(x, 0) / self.scales.ravel())
        return np.where(x < 0, 0.0, zeros + (1 - zeros) * above)

    def bracket(self, x: Floats) -> tuple[Floats, Floats]:
        upto = super().bracket(x)[1]
        return np.where(by_state(x) == 0, 0.0, upto), upto


def _shapes(spreads: Floats) -> Floats:
    """Solve log(a) - digamma(a) = spread, by Newton's method in 1 / a."""
    from scipy.special import digamma, zeta

    spreads = np.maximum(spreads, 0.5 / _MOST_SHAPE)
    # This is within 1.5%, and exact to rounding where the function would cancel.
    first = (3 - spreads + np.sqrt((spreads - 3) ** 2 + 24 * spreads)) / (12 * spreads)
    shapes = np.minimum(first, 1e4)
    for _ in range(3):
        error = np.log(shapes) - digamma(shapes) - np.maximum(spreads, 5e-5)
        shapes = 1 / (1 / shapes + error / (shapes - shapes**2 * zeta(2, shapes)))
    return np.where(first < 9e3, shapes, first)
