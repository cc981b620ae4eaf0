"""Readings that go round, such as headings and longitudes, as ones that go on."""

import math
import re
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints

_NAME = re.compile(
    r"(?i)heading|bearing|azimuth|direction|course|angle|phase|theta|longitude"
    r"|(?<![a-z])(yaw|roll|hdg|cog|w?dir|deg|lon|lng)(?![a-z])"
)
_FEW = 5


class Circle(NamedTuple):
    """The range in which an angle is written."""

    low: float
    turn: float

    def wrap(self, angles: Floats) -> Floats:
        return np.asarray(angles - self.turn * np.floor((angles - self.low) / self.turn))

    def nearest(self, angles: Floats | float, to: Floats | float) -> Floats:
        """The same directions, within half a turn of these."""
        return np.asarray(angles - self.turn * np.rint((angles - to) / self.turn))

    def unwrap(self, angles: Floats) -> Floats:
        rows = np.flatnonzero(~np.isnan(angles))
        if not len(rows):
            return angles
        # A wild value on the far side would add a turn to all that follow.
        steps = self.nearest(np.diff(angles[rows]), 0.0)
        across = abs(self.nearest(steps[1:] + steps[:-1], 0.0))
        is_wild = 2 * across < np.minimum(abs(steps[1:]), abs(steps[:-1]))
        rows = np.delete(rows, 1 + np.flatnonzero(is_wild))
        course = np.interp(np.arange(len(angles)), rows, np.unwrap(angles[rows], period=self.turn))
        return self.nearest(angles, course)


def find_circle(name: str, values: Floats, offsets: Ints) -> Circle | None:
    """For a column that lies within one turn, and whose jumps are whole turns."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) < _FEW:
        return None
    values = values[rows]
    low, high = values.min(), values.max()
    turn = 2 * math.pi if high - low < 6.3 else 360.0
    circle = Circle(0.0 if low >= 0 else -turn / 2, turn)
    # Rounding may carry a value just over the edge.
    if high - low <= turn / 2 or max(circle.low - low, high - circle.low - turn) > 0.003 * turn:
        return None
    changes = np.diff(values)[np.diff(offsets.searchsorted(rows, "right")) == 0]
    sizes, wraps = abs(circle.nearest(changes, 0.0)), abs(changes) > turn / 2
    if not wraps.any() or (turn < 360 and (values == values.round()).all()):
        return None
    if _NAME.search(name):
        return circle if np.median(sizes[wraps]) < turn / 4 else None
    # Without a name, the steps over the edge must look like any others.
    edges = values < circle.low + turn / 4, values > circle.low + 3 * turn / 4
    is_smooth = np.quantile(sizes, 0.95) < turn / 8 and (values == low).mean() < 0.1
    is_seamless = not wraps.all() and np.median(sizes[wraps]) <= 2 * np.quantile(
        sizes[~wraps], 0.95
    )
    return circle if is_smooth and is_seamless and min(map(np.sum, edges)) >= _FEW else None
