"""The codes that devices write when they have no reading, however many rows they fill."""

import re

import numpy as np

from latens.arrays import Array, Floats

_NINES = [10.0**n - last for n in range(3, 10) for last in (1, 0.1, 0.01)]
_BLATANT = [*_NINES, *(-own for own in _NINES), -999.25, 2.0**16 - 1, 2.0**32 - 1]
_BLATANT += [own for n in (15, 31) for own in (2.0**n - 1, 1 - 2.0**n, -(2.0**n))]
_PLAUSIBLE = [-1.0, 99.0, 99.9, 99.99, -99.0, -99.9, -99.99, -127.0, 255.0]
CODES = frozenset(_BLATANT + _PLAUSIBLE)

_APART, _FAR, _REMOTE = 0.5, 4.0, 200.0
"""Distances from all other values, in units of their range."""
_NEVER_ZERO = re.compile(r"(?i)(?<![a-z])(lat(itude)?|lon(g|gitude)?|lng|hpa|mbar|baro)(?![a-z])")
_MAY_BE_OFF = re.compile(r"(?i)power|watt|current|load|flow|speed|rpm|rain|(?<![a-z])k?w(?![a-z])")


def _distance(code: float, count: int, others: Floats) -> float:
    """The rarest hundredth at each end does not count, since it may hold outliers."""
    if not len(others):
        return 0.0
    low, high = np.quantile(others, [0.01, 0.99], method="nearest")
    gap = max(low - code, code - high, 0.0)
    # A long tail reaches any value, but no more often than those beside it.
    if 10 * np.count_nonzero(abs(others - code) < gap / 2) > count or gap < abs(code) / 4:
        return 0.0
    if high > low:
        return float(gap / (high - low))
    # Two values alone are the positions of a switch.
    return np.inf if gap and code in _BLATANT else 0.0


def _codes(values: Floats) -> Array:
    found = np.zeros(len(values), bool)
    for codes, least in ((_BLATANT, _APART), (_PLAUSIBLE, _FAR)):
        is_code = np.isin(values, codes)
        seen, counts = np.unique(values[is_code], return_counts=True)
        # Only an unmistakable code is believed the first time.
        counted = [(own, n) for own, n in zip(seen, counts, strict=True) if n > 1 or own <= -999]
        if counted:
            others = values[~(is_code | found | np.isnan(values))]
            far = [own for own, count in counted if _distance(own, count, others) > least]
            found |= np.isin(values, far)
    return found


def _are_lost(name: str, is_zero: Array, distance: float) -> bool:
    if _NEVER_ZERO.search(name):
        return distance > _APART
    # What is switched off stays off for a while.
    n_runs = np.count_nonzero(is_zero[1:] > is_zero[:-1]) + is_zero[0]
    is_scattered = is_zero.sum() < 2 * n_runs and is_zero.mean() < 1 / 3
    return distance > (_FAR if is_scattered else _REMOTE) and not _MAY_BE_OFF.search(name)


def find_dropouts(y: Floats, names: tuple[str, ...]) -> tuple[Array, Array]:
    """Which values are surely no readings, and which zeros may be none; both shaped like `y`."""
    codes = np.column_stack([_codes(values) for values in y.T])
    lost, doubtful = np.zeros((2, *y.shape), bool)
    for d, (name, values) in enumerate(zip(names, y.T, strict=True)):
        if (is_zero := values == 0).sum() > 1:
            others = values[~(is_zero | codes[:, d] | np.isnan(values))]
            distance = _distance(0.0, int(is_zero.sum()), others)
            lost[:, d] = is_zero & _are_lost(name, is_zero, distance)
            doubtful[:, d] = is_zero & (distance > 2 * _APART)
    # A device without a reading writes zero in all its columns.
    for rows in lost.T[lost.any(0)]:
        lost |= doubtful & (doubtful == rows[:, None]).all(0)
    return codes | lost, doubtful & ~lost
