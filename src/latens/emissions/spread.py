"""The scales of the data that keep Gaussian states from collapsing. docs/learning.md explains."""

from typing import NamedTuple

import numpy as np

from latens.arrays import Floats

_STRETCHES, _STRETCH_ROWS = 128, 8
_TENTH_OF_STEPS = 0.1777
"""A tenth of the differences between two standard normal numbers are smaller than this."""


class Spread(NamedTuple):
    strength: float
    typical: Floats
    """The covariance (D, D) that the prior draws towards."""
    floors: Floats
    """The least variance (D,) of each column."""


def measure_spread(y: Floats, strength: float, correlated: bool) -> Spread:
    """Measure noise by the steps between neighbouring rows, which few changes of state disturb."""
    n_dims = y.shape[1]
    sample = _sample(y)
    noise, floors = np.zeros(n_dims), np.zeros(n_dims)
    for d in range(n_dims):
        noise[d], floors[d] = _column_scales(sample[:, d], strength)
        if noise[d] == 0 and sample is not y:
            noise[d], floors[d] = _column_scales(y[:, d], strength)
    typical = np.diag(noise**2)
    if correlated and n_dims > 1:
        # With the columns' correlation, a direction in which nothing varies gets the floor
        # alone. That is the same for all states, and so favours none.
        steps = np.nan_to_num(np.diff(sample, axis=0))
        sizes = np.linalg.norm(steps, axis=0)
        unit = steps * (noise / np.where(sizes > 0, sizes, 1))
        typical = unit.T @ unit
    return Spread(strength, typical, floors)


def _sample(y: Floats) -> Floats:
    if len(y) <= 4 * _STRETCHES * _STRETCH_ROWS:
        return y
    stride = len(y) // _STRETCHES
    stretches = y[: stride * _STRETCHES].reshape(_STRETCHES, stride, -1)[:, :_STRETCH_ROWS]
    return stretches.reshape(-1, y.shape[1])


def _column_scales(column: Floats, strength: float) -> tuple[float, float]:
    """A column's noise, as a standard deviation, and its least variance."""
    values = column[column == column]
    steps = abs(values[1:] - values[:-1])
    moves = steps[steps > 0]
    if len(moves) == 0:
        # A constant has no scale of its own. Any variance will do, if all states share it.
        return 0.0, max(1.0, (1e-8 * values[0]) ** 2) if len(values) else 1.0
    moves.sort()
    values.sort()
    deviations = values - values.sum() / len(values)
    overall = float(deviations @ deviations / len(values)) ** 0.5
    quiet = float(moves[len(moves) // 10]) / _TENTH_OF_STEPS
    noise = min(quiet, overall)
    least = 1e-6 * noise
    if strength > 0:
        least = 1e-3 * noise
        if (values[2:] == values[:-2]).any():
            width, grid = _tie_widths(values)
            restless = min(overall, float(moves @ moves / (2 * len(steps))) ** 0.5)
            # Rounding to a grid blurs every state. Other ties should not widen the states much.
            most = min(max(0.1 * restless, 0.5 * grid), 0.7 * restless, 0.5 * quiet)
            least = max(least, min(0.5 * width, most))
    return noise, least**2


def _tie_widths(ordered: Floats) -> tuple[float, float]:
    """How wide a range the most repeated values stand for, judging by their neighbours, and the
    least distance between different values."""
    n = len(ordered)
    bounds = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    counts = np.diff(bounds)
    common = counts >= max(3, counts.max() / 4)
    first, stop, counts = bounds[:-1][common], bounds[1:][common], counts[common]
    reach = np.maximum(1, np.minimum(counts // 2, (n - counts) // 10))
    reach[(first == 0) | (stop == n)] = 1
    below = np.where(first > 0, ordered[first] - ordered[np.maximum(first - reach, 0)], np.inf)
    above = np.where(stop < n, ordered[np.minimum(stop + reach, n) - 1] - ordered[first], np.inf)
    return float(np.minimum(below, above).max()), float(np.diff(ordered[bounds[:-1]]).min())
