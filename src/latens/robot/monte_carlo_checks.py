"""Values and clocks that no robot's log can have."""

import math
import warnings
from collections.abc import Iterable

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import DataError

_CODES = (999, 999.9, 999.99, 9999, 9999.9, 99_999, 999_999, 32_767, 32_768, 65_535)
"""What loggers write, with either sign, for no value."""
_BEARING_CODES = (99, 99.9, 99.99, 255)
FASTEST_TURN = 20.0
_LEAP = 10.0
_LONGEST_PAUSE, _LEAST_GRACE = 3600.0, 10.0
_UNITS = ((1e17, "nanoseconds", "1e9"), (1e14, "microseconds", "1e6"), (1e11, "milliseconds", 1000))
_ENOUGH_ROWS = 10


class LogWarning(UserWarning):
    """Part of a robot's log was not believed, or was not there."""


class MisfitWarning(LogWarning):
    """The log does not fit the map, so neither the track nor its uncertainty can be trusted."""


def warn(notes: Iterable[LogWarning], depth: int) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=depth + 1)


def extent(places: Floats, ranges: Floats) -> float:
    """How far the robot's world reaches; infinite if nothing tells."""
    ranges = ranges[ranges > 0]
    usual = float(np.median(ranges)) if len(ranges) else 0.0
    return max(math.hypot(*np.ptp(places, axis=0)), usual) or math.inf


def wild_commands(values: Floats, fastest: float) -> Array:
    """Those that stand far above all the others, and are also too fast or a logger's code.

    Standing out is not enough, since a robot may creep for most of its log.
    """
    sizes = np.unique(abs(values[abs(values) > 0]))
    below, is_code = np.r_[0.0, sizes[:-1]], np.isin(sizes, _CODES)
    is_suspect = np.where(below > 0, is_code | (sizes > fastest), is_code & (sizes > fastest))
    return np.asarray(
        abs(values) >= sizes[is_suspect & (sizes > _LEAP * below)].min(initial=np.inf)
    )


def wild_alone(value: float, fastest: float) -> bool:
    """For a stream, which has no other commands to compare with."""
    return abs(value) > (fastest if abs(value) in _CODES else _LEAP**2 * fastest)


def wild_bearings(bearings: Floats) -> Array:
    """Those that are no angle, even in degrees."""
    sizes = abs(bearings)
    return np.asarray((sizes > 360) | (sizes[:, None] == _BEARING_CODES).any(1))


def describe_wild(what: str, name: str, values: Floats, is_wild: Array) -> list[LogWarning]:
    rows = np.flatnonzero(is_wild)
    more = f", as were {len(rows) - 1:,} more" * (len(rows) > 1)
    return [
        LogWarning(
            f"{what}, row {row}: {name} is {values[row]:g}, which is not plausible, and was "
            f"taken as a gap{more}"
        )
        for row in rows[:1]
    ]


def check_seconds(what: str, stamps: Floats) -> None:
    largest = abs(stamps).max(initial=0)
    for least, unit, factor in _UNITS:
        if largest >= least:
            raise DataError(
                f"{what}, row {abs(stamps).argmax()}: the time {largest:.0f} looks like {unit}; "
                f"times must be in seconds, so divide them by {factor}"
            )
    steps = np.diff(np.unique(stamps))
    if what == "odometry" and len(steps) >= _ENOUGH_ROWS and np.median(steps) > _LONGEST_PAUSE:
        raise DataError(
            f"the odometry's rows are {np.median(steps):g} apart, like microseconds or "
            "nanoseconds; times must be in seconds"
        )


def check_clocks(commands: Floats, readings: Floats) -> list[LogWarning]:
    """Both in order. Returns a note if the odometry stops well before the readings."""
    if not (len(commands) and len(readings)):
        return []
    # Odometry that is written only when it changes may rightly be silent for long.
    is_dense = len(commands) >= _ENOUGH_ROWS
    grace = max(np.diff(commands).max(initial=0), _LEAST_GRACE if is_dense else _LONGEST_PAUSE)
    spans = "the odometry runs from {:.13g} to {:.13g}, and the readings from {:.13g} to {:.13g}"
    spans = spans.format(*commands[[0, -1]], *readings[[0, -1]])
    if max(commands[0] - readings[-1], readings[0] - commands[-1]) > grace:
        raise DataError(f"{spans}, so they do not overlap; give both in seconds on one clock")
    if (readings > commands[-1] + grace).mean() > 0.1:
        return [LogWarning(f"{spans}; the last command was taken to hold to the end")]
    return []


def check_pace(starts: Floats, speeds: Floats, seen: Floats, rows: Floats, reach: float) -> None:
    """In milliseconds, a robot seems to drive far between readings whose ranges hardly change."""
    order = np.lexsort([seen, rows[:, 1], rows[:, 0]])
    seen, changes = seen[order], np.diff(rows[order, :3], axis=0)
    if len(starts) < 2:
        return
    driven = np.diff(
        np.interp(seen, starts, np.r_[0, (abs(speeds[:-1]) * np.diff(starts)).cumsum()])
    )
    pairs = ~changes[:, :2].any(1) & ~np.isnan(changes[:, 2]) & (driven > 0)
    if pairs.sum() < _ENOUGH_ROWS:
        return
    wait, way, change = np.median(np.c_[np.diff(seen), driven, abs(changes[:, 2])][pairs], axis=0)
    if wait >= 5 and way > max(30 * change, reach / 4):
        raise DataError(
            f"the times look like milliseconds: a landmark is read every {wait:.4g}, in which the "
            f"robot would drive {way:.3g}, yet its range changes by {change:.2g}; give times in "
            "seconds, and v in the map's unit a second"
        )


def check_mirror(seen: Floats, rows: Floats) -> list[LogWarning]:
    """Three landmarks that are read at once go round the same way as on the map."""
    places, sighted = rows[:, 0] + 1j * rows[:, 1], rows[:, 2] * np.exp(1j * rows[:, 3])
    mapped, read = (np.angle(np.diff(z)[1:] * np.diff(z)[:-1].conj()) for z in (places, sighted))
    tells = (seen[2:] == seen[:-2]) & (abs(np.sin(mapped)) > 0.3) & ~np.isnan(read)
    if tells.sum() < _ENOUGH_ROWS or (mapped * read < 0)[tells].mean() < 0.9:
        return []
    problem = "the readings are a mirror image of the map; bearings must be anticlockwise"
    return [MisfitWarning(f"{problem}, with y a quarter turn anticlockwise from x")]
