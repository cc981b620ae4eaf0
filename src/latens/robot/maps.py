"""A map of square cells, and where they lie in the world."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, read_only
from latens.errors import DataError, ModelError
from latens.robot import map_files
from latens.robot.map_files import FREE, UNKNOWN
from latens.storage import Savable

ROS_SUFFIXES = (".yaml", ".yml")
SHADES = (1.0, 0.25, 0.82)
"""How bright free cells, walls and unknown cells are drawn."""


class GridMap(checks.Frozen, Savable):
    """Cells that are free, walls or unknown. A cell is (row, column), from 0 at the top left.

    `cells` is text or a list of its rows, with `.` for free, `#` for a wall and `?` for unknown;
    or an array that is True where free. `resolution` is the side of a cell, and `origin` the
    (x, y) or (x, y, yaw) of the map's lower left corner, as in ROS: x runs right, and y up.

    >>> room = GridMap(["#..", "#.#"], resolution=0.5)
    >>> room.cells.tolist(), room.to_world([0, 2]).tolist()
    ([[0, 1], [0, 2], [1, 1]], [1.25, 0.75])
    """

    kinds: Array
    """(height, width): 0 for free, 1 for a wall and 2 for unknown."""
    resolution: float
    origin: tuple[float, float, float]

    def __init__(self, cells: Any, resolution: float = 1.0, origin: ArrayLike = (0, 0)) -> None:
        self._adopt(_kinds_of(cells), resolution, origin)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From a ROS map's YAML file, a MovingAI `.map`, or a file of text."""
        path, made = Path(path), object.__new__(cls)
        try:
            if path.suffix.lower() in ROS_SUFFIXES:
                made._adopt(*map_files.from_ros(path))
            elif path.suffix.lower() in (".pgm", ".png"):
                raise ModelError("an image has no scale or thresholds; give its ROS YAML file")
            else:
                made._adopt(map_files.from_text(map_files.read_text(path)), 1.0, (0, 0))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        return made

    def _adopt(self, kinds: Array, resolution: float, origin: ArrayLike) -> None:
        if not (kinds == FREE).any():
            raise ModelError(
                "the map has no free cell; in text, those are . and G, S or a space, and "
                "# @ O T W X are walls, in either case"
            )
        if checks.non_negative("resolution", resolution) == 0:
            raise ModelError("resolution must be above 0")
        corner = checks.numbers_of("origin", origin, 1).tolist()
        if len(corner) not in (2, 3):
            raise ModelError(f"origin must be (x, y) or (x, y, yaw), not {len(corner)} numbers")
        vars(self).update(
            kinds=read_only(kinds), resolution=float(resolution), origin=(*corner, 0.0)[:3]
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.kinds), self.kinds.shape[1]

    @property
    def free(self) -> Array:
        return np.asarray(self.kinds == FREE)

    @property
    def unknown(self) -> Array:
        return np.asarray(self.kinds == UNKNOWN)

    @cached_property
    def cells(self) -> Ints:
        """The free cells in reading order, (N, 2)."""
        return read_only(np.argwhere(self.free))

    @property
    def _axes(self) -> Floats:
        """The world's directions of the map's right and up."""
        cos, sin = np.cos(self.origin[2]), np.sin(self.origin[2])
        return np.array([[cos, sin], [-sin, cos]])

    def to_world(self, cells: ArrayLike) -> Floats:
        """The (x, y) of the centres of cells (..., 2), which may be fractional."""
        rows, columns = _pairs("cells", cells)
        across = np.stack([columns + 0.5, self.shape[0] - 0.5 - rows], -1)
        return np.asarray(self.resolution * across @ self._axes + self.origin[:2])

    def to_cells(self, points: ArrayLike) -> Ints:
        """The cells that hold some points (..., 2) of the world."""
        world = np.stack(_pairs("points", points), -1)
        across = (world - self.origin[:2]) @ self._axes.T / self.resolution
        # 0.3 / 0.1 falls just short of the edge that it means.
        right, up = np.moveaxis(np.floor(across + 1e-9), -1, 0)
        inside = (right >= 0) & (right < self.shape[1]) & (up >= 0) & (up < self.shape[0])
        for x, y in world[~inside][:1]:
            raise DataError(f"the point ({x:g}, {y:g}) is not on the map")
        return np.stack([self.shape[0] - 1 - up, right], -1).astype(np.int64)

    def plot(self, belief: Floats | None = None, track: ArrayLike | None = None) -> Any:
        """The map, under any probabilities of its shape, and a line through any cells."""
        from matplotlib import colors, pyplot

        height, width = self.shape
        size = (8, float(np.clip(1 + 6.5 * height / width, 2.5, 8)))
        figure, axis = pyplot.subplots(figsize=size, layout="constrained")
        axis.imshow(np.take(SHADES, self.kinds), "gray", vmin=0, vmax=1)
        axis.set(xlabel="column", ylabel="row")
        axis.locator_params(integer=True)
        if belief is not None:
            scale = colors.LogNorm(belief.max() / 1e4, belief.max())
            shown = np.where(belief >= belief.max() / 1e4, belief, np.nan)
            image = axis.imshow(shown, "YlOrRd", scale, interpolation="nearest")
            figure.colorbar(image, label="probability")
        if track is not None:
            rows, columns = _pairs("track", track)
            axis.plot(columns, rows, color="#0072b2", linewidth=1)
            axis.plot(columns[-1:], rows[-1:], "o", color="#0072b2", fillstyle="none")
        return figure

    def _rows(self) -> list[str]:
        letters = np.frombuffer(map_files.LETTERS.encode(), np.uint8)[self.kinds]
        return [row.tobytes().decode() for row in letters]

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"cells": self._rows(), "resolution": self.resolution, "origin": self.origin}

    def __str__(self) -> str:
        return "\n".join(self._rows())

    def __repr__(self) -> str:
        return f"GridMap({self.shape[0]} x {self.shape[1]} cells, {len(self.cells):,} free)"


def _kinds_of(cells: Any) -> Array:
    is_file = isinstance(cells, str) and cells.lower().endswith((".map", ".txt", *ROS_SUFFIXES))
    if is_file or isinstance(cells, os.PathLike):
        raise ModelError(f"{str(cells)!r} names a file; open it with GridMap.read")
    if isinstance(cells, list | tuple) and all(isinstance(row, str) for row in cells):
        cells = "\n".join(row.rstrip("\r\n") for row in cells)
    if isinstance(cells, str):
        return map_files.from_text(cells)
    try:
        free = np.asarray(cells)
    except ValueError:
        raise ModelError("the rows of the map have different lengths") from None
    if free.ndim != 2 or free.dtype != bool:
        raise ModelError(
            "a map is text, or a matrix that is True where free, such as `occupancy == 0`"
        )
    map_files.check_shape(*free.shape)
    return np.ascontiguousarray(~free, np.uint8)


def _pairs(name: str, values: ArrayLike) -> tuple[Floats, Floats]:
    pairs = np.asarray(values, np.float64)
    if pairs.shape[-1:] != (2,):
        raise DataError(f"{name} has shape {pairs.shape}, but its last axis must have 2 numbers")
    return pairs[..., 0], pairs[..., 1]
