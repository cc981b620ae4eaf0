"""Von Mises emissions, for directions."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints
from latens.emissions.base import by_state
from latens.emissions.columnwise import Exponential, ratio
from latens.emissions.spread import Spread, measure_spread
from latens.numeric import as_numbers, reject
from latens.parameters import NOTHING, Constraint, Known, wrapped

_MOST_TURNS = 4
_LEAST_VARIANCE = 1e-10


class VonMises(Exponential):
    """Independent angles in radians. `means` is (K,) or (K, D); 0 concentration is uniform.

    >>> VonMises([0.0, np.pi], concentrations=[2.0, 0.0]).log_density([0.0]).round(3)
    array([[-0.662, -1.838]])
    """

    is_circular = True
    constraints: ClassVar[dict[str, Constraint]] = {
        "means": "angle",
        "concentrations": "non-negative",
    }
    means: Floats
    concentrations: Floats

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self._adopt({"means": means, "concentrations": concentrations})

    def encode(self, values: Array) -> Floats:
        y = as_numbers(values, self.n_dims)
        if (too_far := abs(y) > 2 * np.pi * _MOST_TURNS).any():
            reject(y, too_far, f"is over {_MOST_TURNS} turns; give angles in radians, not degrees")
        seen = y == y
        y = np.where(seen, y, 0)
        return self._terms(seen, np.cos(y) * seen, np.sin(y))

    def _factors(self) -> list[Floats]:
        from scipy.special import i0e

        means, kappa = self._grid("means"), self._grid("concentrations")
        constants = -kappa - np.log(2 * np.pi * i0e(kappa))
        return [constants, kappa * np.cos(means), kappa * np.sin(means)]

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.vonmises(self.means[states], self.concentrations[states])

    def prior(self, rows: Floats, strength: float) -> Spread:
        return measure_spread(rows, strength, False, self._angles)

    def _angles(self, rows: Floats) -> Floats:
        seen, cosines, sines = self._blocks(rows)
        return np.where(seen > 0, np.arctan2(sines, cosines), np.nan)

    def maximize(self, statistics: Floats, prior: Spread, known: Known = NOTHING) -> Self:
        counts, cosines, sines = self._sums(statistics)
        old_means, old_kappa = self._grid("means"), self._grid("concentrations")
        means = np.where(counts > 0, np.arctan2(sines, cosines), old_means)
        means = known.settle("means", means, counts, old_means)
        along = cosines * np.cos(means) + sines * np.sin(means)
        typical = np.exp(-prior.typical.diagonal() / 2)
        lengths = ratio(along + prior.strength * typical, counts + prior.strength, 0.0)
        # Spikes at -pi and pi are the same one.
        floors = np.max([prior.floors_at(old_means + turn * 2 * np.pi) for turn in (-1, 0, 1)], 0)
        kappa = np.minimum(_concentrations(lengths), 1 / floors)
        kappa = np.where(counts > 0, kappa, old_kappa)
        kappa = known.settle("concentrations", kappa, counts, old_kappa)
        return self._with(means=means, concentrations=kappa)

    def features(self, rows: Floats) -> Floats:
        seen, cosines, sines = self._blocks(rows)
        return np.hstack([np.where(seen > 0, part, np.nan) for part in (cosines, sines)])

    def moments(self) -> tuple[Floats, Floats]:
        """Mean directions, and the variances of the wrapped normals of the same spread."""
        lengths = np.maximum(_mean_length(self._grid("concentrations")), np.exp(-(np.pi**2) / 6))
        return wrapped(self._grid("means")), -2 * np.log(lengths)

    def as_numbers(self, values: Array) -> Floats:
        return wrapped(super().as_numbers(values))

    def cdf(self, x: Floats) -> Floats:
        """The probability from -pi up to `x`."""
        from scipy.stats import vonmises

        means, kappa = self.means.ravel(), np.maximum(self.concentrations.ravel(), 1e-300)
        upto = vonmises.cdf(by_state(x).clip(-np.pi, np.pi), kappa, means)
        return np.asarray(upto - vonmises.cdf(-np.pi, kappa, means)).clip(0, 1)


def _mean_length(kappa: Floats) -> Floats:
    from scipy.special import i0e, i1e

    return np.asarray(i1e(kappa) / i0e(kappa))


def _concentrations(lengths: Floats) -> Floats:
    """Invert `_mean_length` by Newton's method, or by its expansion where that would cancel."""
    short = np.maximum(1 - lengths, _LEAST_VARIANCE / 2)
    r = lengths.clip(1e-100, 1 - 1e-5)
    kappa = r * (2 - r * r) / (1 - r * r)
    for _ in range(4):
        reached = _mean_length(kappa)
        kappa = kappa - (reached - r) / (1 - reached * (reached + 1 / kappa))
    return np.where(short < 1e-5, 0.5 / short + 0.25, kappa)
