"""Charts as SVG paths that stretch to any size, with their labels placed in per cent."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats
from latens.report.summary import number

WIDTH, HEIGHT = 10_000, 1_000
INK, FAINT = "#222222", "#c4c4c4"


class Mark(NamedTuple):
    path: str
    stroke: str = "none"
    fill: str = "none"
    width: float = 1.5


class Axis:
    """A range of values, and labels along it."""

    def __init__(
        self,
        low: float,
        high: float,
        ticks: int | Iterable[tuple[float, str]] = 4,
        whole: bool = False,
    ) -> None:
        if not high > low:
            low, high = low - max(1, 1e-6 * abs(low)), high + max(1, 1e-6 * abs(low))
        self.low, self.high = low, high
        labelled = self._round_ticks(ticks, whole) if isinstance(ticks, int) else ticks
        self.ticks = [(round(100 * float(self.share(at)), 3), label) for at, label in labelled]

    @classmethod
    def around(cls, values: Floats, ticks: int = 4) -> "Axis":
        low, high = (np.nanmin(values), np.nanmax(values)) if np.isfinite(values).any() else (0, 1)
        return cls(low - 0.05 * (high - low), high + 0.05 * (high - low), ticks)

    def share(self, values: ArrayLike) -> Floats:
        return np.asarray((np.asarray(values, float) - self.low) / (self.high - self.low))

    def _round_ticks(self, about: int, whole: bool) -> list[tuple[float, str]]:
        if about == 0:
            return []
        rough = max((self.high - self.low) / (about + 1), whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(n * step, number(n * step, 10.001 * step)) for n in counts]


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)

    def _place(self, x: ArrayLike, y: ArrayLike) -> list[tuple[int, int]]:
        across = np.rint(WIDTH * self.x.share(x).clip(-1, 2)).astype(int)
        down = np.rint(HEIGHT * (1 - self.y.share(y).clip(-1, 2))).astype(int)
        return list(zip(*(a.tolist() for a in np.broadcast_arrays(across, down)), strict=True))

    def _through(self, x: ArrayLike, y: ArrayLike) -> str:
        points = self._place(x, y)
        # The middle of a level stretch adds nothing but size.
        kept = [
            p
            for n, p in enumerate(points)
            if not (0 < n < len(points) - 1 and points[n - 1][1] == p[1] == points[n + 1][1])
        ]
        return "M" + " ".join(f"{a},{b}" for a, b in kept) if kept else ""

    def line(self, x: ArrayLike, y: ArrayLike, colour: str = INK, width: float = 1.5) -> None:
        self.marks.append(Mark(self._through(x, y), stroke=colour, width=width))

    def spans(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, width: float
    ) -> None:
        """Upright strokes with round ends; dots, where they have no length."""
        ends = zip(self._place(x, low), self._place(x, high), strict=True)
        path = "".join(f"M{a},{b}v{top - b}" for (a, b), (_, top) in ends)
        self.marks.append(Mark(path, stroke=colour, width=width))

    def band(self, x: Array, low: Floats, high: Floats, colour: str) -> None:
        outline = self._through(np.append(x, x[::-1]), np.append(high, low[::-1]))
        self.marks.append(Mark(outline + "Z", fill=colour))

    def blocks(self, edges: Array, low: ArrayLike, high: ArrayLike, colour: str) -> None:
        """The area between two heights for each interval between `edges`."""
        bottom, top, _ = np.repeat(np.broadcast_arrays(low, high, edges[1:]), 2, axis=1)
        self.band(np.repeat(edges, 2)[1:-1], bottom, top, colour)

    def tiles(self, left: Array, right: Array, low: Array, high: Array, colour: str) -> None:
        corners = zip(self._place(left, low), self._place(right, high), strict=True)
        path = "".join(f"M{a},{b}H{c}V{d}H{a}Z" for (a, b), (c, d) in corners)
        self.marks.append(Mark(path, fill=colour))

    def steps(self, edges: Array, heights: Floats, colour: str) -> None:
        """The area under a height for each interval between `edges`."""
        outline = self._through(np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1))
        self.marks.append(Mark(outline + "Z", fill=colour))
