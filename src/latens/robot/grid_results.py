"""What a grid robot's verbs return."""

import contextlib
import operator
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints
from latens.errors import DataError, ImpossibleEvidenceError
from latens.frames import Backend, Origin, frame
from latens.future import keys_ahead
from latens.progress import Progress
from latens.robot import grid_passes
from latens.robot.belief_kernels import CHANCE, COLUMN, ROW, SCORE, SPREAD, STATE, Report
from latens.robot.grid_logs import COMPASS
from latens.robot.grid_passes import ImpossibleStep, Run
from latens.sequences import Sequences

if TYPE_CHECKING:
    from latens.robot.grid import GridRobot


def impossible(place: str, row: int, sequence: int, step: int) -> ImpossibleEvidenceError:
    error = ImpossibleEvidenceError.at(place, row, sequence, step)
    error.args = (
        f"{place}: no cell that the robot can be in there gives this reading; if its sensors can "
        "be wrong or its wheels slip, set noise or slip above 0",
    )
    return error


@contextlib.contextmanager
def naming_impossible_steps(data: Sequences) -> Iterator[None]:
    try:
        yield
    except ImpossibleStep as error:
        sequence, step, place = data.locate(error.row)
        raise impossible(place, error.row, sequence, step) from None


class _Track:
    """A state for each step."""

    robot: "GridRobot"
    states: Ints
    """(T,) indices"""

    @property
    def cells(self) -> Ints:
        """(T, 2): row and column."""
        return self.robot.cells_of(self.states)

    @property
    def positions(self) -> Floats:
        """(T, 2): the world's x and y of `cells`."""
        return self.robot.map.to_world(self.cells)

    @property
    def headings(self) -> Array | None:
        """(T,): north, east, south or west, if the robot has a heading."""
        return np.array(COMPASS.sensors)[self.states % 4] if self.robot.heading else None

    def columns(self) -> dict[Any, Array]:
        """Those of `to_frame`."""
        headings = {} if self.headings is None else {"heading": self.headings}
        (row, column), (x, y) = self.cells.T, self.positions.T
        return {"row": row, "column": column, **headings, "x": x, "y": y}

    def _origin(self) -> Origin:
        return Origin()

    def to_frame(self, backend: Backend = None) -> Any:
        """A row for each step, lined up with any frame that the data came from."""
        return frame(self._origin(), self.columns(), backend)

    def plot(self) -> Any:
        return self.robot.map.plot(track=self.cells)


class GridPath(_Track):
    """The most probable path."""

    def __init__(self, robot: "GridRobot", data: Sequences, states: Ints, log_prob: float) -> None:
        self.robot, self.data, self.states, self.log_prob = robot, data, states, log_prob

    def split(self) -> list[Ints]:
        """`cells` for each sequence."""
        return self.data.split(self.cells)

    def _origin(self) -> Origin:
        return self.data.origin

    def __repr__(self) -> str:
        return f"GridPath({len(self.states)} steps, log_prob={self.log_prob:g})"


class GridSample(_Track):
    """A simulated run: `observations` (T, 4), and the `moves` (T,) that led to them."""

    def __init__(self, robot: "GridRobot", states: Ints, observations: Ints, moves: Array) -> None:
        self.robot, self.states, self.observations, self.moves = robot, states, observations, moves

    def columns(self) -> dict[Any, Array]:
        readings = dict(zip(self.robot.sensors, self.observations.T, strict=True))
        return {"move": self.moves, **readings, **super().columns()}

    def __repr__(self) -> str:
        return f"GridSample({len(self.states)} steps)"


class GridPosterior(_Track):
    """Where the robot is at each step.

    It keeps a few numbers for each step; `states` and `cells` are the likeliest ones. Whole beliefs
    other than the last are worked out again when asked for, so ask for many at once.
    """

    probability: Floats
    """(T,): that of the likeliest state."""
    mean_cells: Floats
    """(T, 2): the expected row and column."""
    spread: Floats
    """(T,): the root mean square distance from the mean, in the world's units."""
    surprise: Floats | None
    """(T,): -log p(this reading | the earlier ones), from `filter`."""
    log_likelihood: float

    def __init__(
        self, robot: "GridRobot", data: Sequences, log: Ints, runs: list[Run], hindsight: bool
    ) -> None:
        self.robot, self.data = robot, data
        self._log, self._runs, self._hindsight = log, runs, hindsight
        self._last: Floats | None = None
        summaries = np.zeros((len(log), 6))
        with naming_impossible_steps(data):
            self.log_likelihood = self._compute(robot._tiles.report(summaries), runs)
        self.states, self.probability = summaries[:, STATE].astype(np.int64), summaries[:, CHANCE]
        self.mean_cells = summaries[:, ROW : COLUMN + 1]
        summaries[:, SPREAD] *= robot.map.resolution
        self.spread = summaries[:, SPREAD]
        self.surprise = None if hindsight else 0.0 - summaries[:, SCORE]

    def _compute(self, report: Report, runs: list[Run]) -> float:
        tiles, log = self.robot._tiles, self._log
        with Progress() as progress:
            if self._hindsight:
                return float(sum(grid_passes.smooth(tiles, log, r, report, progress) for r in runs))
            for run in runs:
                last = grid_passes.forward(tiles, log, run, report, progress)
                self._last = last if run.end == len(log) else self._last
        return float(report.summaries[:, SCORE].sum())

    @property
    def means(self) -> Floats:
        """(T, 2): the expected x and y."""
        return self.robot.map.to_world(self.mean_cells)

    def summed(self, steps: ArrayLike, groups: Array, n_groups: int) -> Floats:
        """Each group's probability at some steps, (..., n_groups). State s is in `groups[s]`."""
        given, n_steps, tiles = np.asarray(steps), len(self._log), self.robot._tiles
        if given.size and (
            given.dtype.kind not in "iu" or not (-n_steps <= given.min() <= given.max() < n_steps)
        ):
            raise DataError(f"steps must be indices among the {n_steps} that there are")
        if not 0 <= groups.min() <= groups.max() < n_groups:
            raise DataError(f"groups must be from 0 to {n_groups - 1}")
        checks.check_size("these beliefs", given.size * n_groups)
        flat = given.ravel().astype(np.int64) % max(1, n_steps)
        out, bins = np.zeros((len(flat), n_groups)), tiles.spread(groups, 0)
        rows = np.full(n_steps, -1)
        rows[flat] = np.arange(len(flat))
        if self._last is not None and flat.tolist() == [n_steps - 1]:
            tiles.add_to_bins(self._last, bins, out[0])
        else:
            report = tiles.report(np.zeros((n_steps, 6)))._replace(rows=rows, bins=bins, out=out)
            self._compute(report, list(self._needed(rows)))
        repeats = np.flatnonzero(rows[flat] != np.arange(len(flat)))
        out[repeats] = out[rows[flat[repeats]]]
        return out.reshape(*given.shape, n_groups)

    def _needed(self, rows: Ints) -> Iterator[Run]:
        for run in self._runs:
            for last in np.flatnonzero(rows[run.first : run.end] >= 0)[-1:].tolist():
                yield run if self._hindsight else run._replace(end=run.first + last + 1)

    def belief(self, steps: ArrayLike = -1) -> Floats:
        """The states' probabilities at a step, (K,), or at several, (n, K)."""
        n_states = len(self.robot.initial)
        return self.summed(steps, np.arange(n_states), n_states)

    def grid(self, steps: ArrayLike = -1) -> Floats:
        """The cells' probabilities at a step, in the map's shape; or at several."""
        free = self.robot.map.free
        grids = self.summed(steps, np.flatnonzero(free).repeat(self.robot.n_headings), free.size)
        return grids.reshape(*grids.shape[:-1], *free.shape)

    @cached_property
    def probs(self) -> Floats:
        """(T, K), which on a large map is large."""
        return self.belief(np.arange(len(self._log)))

    def split(self) -> list[Ints]:
        """`cells` for each sequence."""
        return self.data.split(self.cells)

    def columns(self) -> dict[Any, Array]:
        x, y = self.means.T
        own = {"probability": self.probability, "mean_x": x, "mean_y": y, "spread": self.spread}
        return (
            super().columns() | own | ({} if self.surprise is None else {"surprise": self.surprise})
        )

    def _origin(self) -> Origin:
        return self.data.origin

    def plot(self, step: int = -1) -> Any:
        """The belief at a step, on the map."""
        figure = self.robot.map.plot(self.grid(operator.index(step)), self.cells[[step]])
        figure.axes[0].set_title(f"step {step % len(self.states)}")
        return figure

    def __repr__(self) -> str:
        score = f"log_likelihood={self.log_likelihood:g}"
        return f"GridPosterior({len(self.states)} steps, {self.robot.n_states} states, {score})"


class GridForecast(GridPosterior):
    """Where the robot will be; for several sequences, after each in turn."""

    @cached_property
    def observations(self) -> Floats:
        """(steps, 4): the chance that each sensor will report a wall."""
        by_walls = self.summed(np.arange(len(self.states)), self.robot._geometry[1], 16)
        noise, truths = self.robot.noise, np.arange(16)[:, None] >> np.arange(4) & 1
        return np.asarray(by_walls @ np.where(truths, 1 - noise, noise))

    def split(self) -> list[Ints]:
        return np.split(self.cells, len(self.data))

    def columns(self) -> dict[Any, Array]:
        own = {name: values for name, values in super().columns().items() if name != "surprise"}
        return keys_ahead(self.data, len(self.states)) | own

    def _origin(self) -> Origin:
        return Origin(self.data.origin.backend)

    def __repr__(self) -> str:
        return f"GridForecast({len(self.states)} steps, {self.robot.n_states} states)"
