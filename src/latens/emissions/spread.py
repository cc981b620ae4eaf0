"""The scales of the data that keep Gaussian states from collapsing. docs/learning.md explains."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.errors import DataError
from latens.math_kernels import LARGEST

_STRETCHES, _STRETCH_ROWS = 128, 8
_MOST_SPIKES = 4
_TENTH_OF_STEPS = 0.1777
"""A tenth of the differences between two standard normal numbers are smaller than this."""


class Spike(NamedTuple):
    """A value that is repeated in the thick of others, as rounded or coded ones are."""

    column: int
    value: float
    blur: float
    """The standard deviation at which its copies would be as dense as their neighbours."""


class Spread(NamedTuple):
    strength: float
    typical: Floats
    """The covariance (D, D) that the prior draws towards."""
    floors: Floats
    """The least variance of each column: (D,), or (K, D) if there are no spikes."""
    spikes: list[Spike]

    def floors_at(self, means: Floats) -> Floats:
        """The least variances of states with these means: (K, D), or (1, D) for all of them."""
        if not self.spikes:
            return self.floors.reshape(-1, means.shape[1])
        floors = np.tile(self.floors, (len(means), 1))
        for column, value, blur in self.spikes:
            distances = np.minimum(abs(means[:, column] - value) / blur, 10)
            floors[:, column] = np.maximum(floors[:, column], blur**2 * np.exp(-(distances**2)))
        return floors


def measure_spread(
    y: Floats, strength: float, correlated: bool, decode: Callable[[Floats], Floats] = np.asarray
) -> Spread:
    """Measure noise by the steps between neighbouring rows, which few changes of state disturb."""
    sample = decode(_sample(y))
    n_dims = sample.shape[1]
    typical, floors, spikes = np.zeros((n_dims, n_dims)), np.zeros(n_dims), list[Spike]()
    for d in range(n_dims):
        noise, least, repeated = _column_scales(sample[:, d], strength)
        if noise == 0 and len(sample) < len(y):
            noise, least, repeated = _column_scales(decode(y)[:, d], strength)
        typical[d, d], floors[d] = noise**2, max(least**2, 1e-300)
        spikes += [Spike(d, value, blur) for value, blur in repeated]
    if correlated and n_dims > 1:
        # With the columns' correlation, a direction in which nothing varies gets the floor
        # alone. That is the same for all states, and so favours none.
        steps = np.nan_to_num(np.diff(sample, axis=0))
        sizes = np.linalg.norm(steps, axis=0)
        unit = steps * (np.sqrt(typical.diagonal()) / np.where(sizes > 0, sizes, 1))
        typical = unit.T @ unit
    return Spread(strength, typical, floors, spikes)


def _sample(y: Floats) -> Floats:
    if len(y) <= 4 * _STRETCHES * _STRETCH_ROWS:
        return y
    stride = len(y) // _STRETCHES
    stretches = y[: stride * _STRETCHES].reshape(_STRETCHES, stride, -1)[:, :_STRETCH_ROWS]
    return stretches.reshape(-1, y.shape[1])


_Repeated = list[tuple[float, float]]


def _column_scales(column: Floats, strength: float) -> tuple[float, float, _Repeated]:
    """A column's noise and its least standard deviation, and the values and blurs of its spikes."""
    values = column[column == column]
    steps = abs(values[1:] - values[:-1])
    steps.sort()
    moves = steps[steps.searchsorted(0, "right") :]
    if len(moves) == 0:
        # A constant has no scale of its own. Any variance will do, if all states share it.
        return 0.0, max(1.0, 1e-8 * abs(values[0])) if len(values) else 1.0, []
    if moves[-1] < 1 / LARGEST:
        raise DataError(f"a column varies by only {moves[-1]:g}, too little to square; rescale it")
    values.sort()
    deviations = values - values.sum() / len(values)
    overall = float(deviations.dot(deviations) / len(values)) ** 0.5
    quiet = float(moves[len(moves) // 10]) / _TENTH_OF_STEPS
    noise = min(quiet, overall)
    if strength == 0:
        return noise, 1e-6 * noise, []
    if not np.count_nonzero(values[2:] == values[:-2]):
        return noise, 1e-3 * noise, []
    restless = min(overall, float(moves.dot(moves) / (2 * len(steps))) ** 0.5)
    blur, repeated = _measure_ties(values, restless)
    spikes = [(value, min(span, 0.5 * noise)) for value, span in repeated]
    return noise, max(1e-3 * noise, min(blur, 0.5 * quiet)), spikes


def _measure_ties(ordered: Floats, restless: float) -> tuple[float, _Repeated]:
    """The blur that every state needs, and the values that need more."""
    n = len(ordered)
    bounds = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    grid, counts = np.diff(ordered[bounds[:-1]]).min(), np.diff(bounds)
    common = np.argsort(-counts, kind="stable")[:_MOST_SPIKES]
    apart, repeated = 0.0, []
    for first, count in zip(bounds[common].tolist(), counts[common].tolist(), strict=True):
        if count < 3:
            break
        value = float(ordered[first])
        reach = max(1, min(count // 2, (n - count) // 10))
        sides = [value - ordered[:first][::-1][:reach], ordered[first + count :][:reach] - value]
        if all(len(side) and 2 * side[0] < side[-1] for side in sides):
            repeated.append((value, float(min(side[-1] for side in sides))))
        else:
            apart = max(apart, min(side[0] for side in sides if len(side)))
    # A value that lies apart, such as an exact zero, is a level of its own and needs little.
    # Rounding to a grid blurs all values by half a step.
    return float(max(min(apart / 2, 0.1 * restless), min(grid / 2, 0.7 * restless))), repeated
