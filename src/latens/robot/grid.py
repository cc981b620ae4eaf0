"""A robot that moves a cell at a time, and feels the walls beside it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import arrays, checks
from latens.arrays import Array, Floats, Ints, Seed, read_only
from latens.errors import DataError, ImpossibleEvidenceError, ModelError
from latens.future import split_off_future
from latens.progress import Progress
from latens.robot import grid_kernels as kernels
from latens.robot import grid_passes
from latens.robot.grid_fit import Examiner, Fit
from latens.robot.grid_kernels import GAP, STAY
from latens.robot.grid_logs import COMPASS, RELATIVE, Vocabulary
from latens.robot.grid_online import OnlineGrid
from latens.robot.grid_passes import Run
from latens.robot.grid_results import (
    GridForecast,
    GridPath,
    GridPosterior,
    GridSample,
    naming_impossible_steps,
)
from latens.robot.maps import GridMap
from latens.robot.tiles import Tiles
from latens.sequences import Sequences, as_sequences, named_columns
from latens.storage import Savable

if TYPE_CHECKING:
    from latens.hmm.model import HMM

MOST_STATES = 1 << 24
# `hmm` holds 1 - noise, which must differ from 1.
_LEAST_CHANCE = 1e-12
_STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_N_WHIMS = 96


class GridRobot(checks.Frozen, Savable):
    """A robot on a `GridMap`, with a proximity sensor on each of its four sides.

    It moves north, east, south or west, or stays; a move into a wall leaves it where it is.
    With `heading`, it does not know which way it faces: it goes forward or back, or turns left or
    right, and its sensors are front, right, back and left. `slip` is the chance that a move does
    nothing, and `noise` that each sensor is wrong. `start` is a cell, a cell and a heading, or
    weights in the map's shape; by default it is unknown.

    Every verb takes readings `y`, as (T, 4) of 0 and 1 or as letters for the sides with a wall,
    and the moves as `inputs`: `inputs[t]` leads into step t. A step costs O(cells) at most.

    >>> robot = GridRobot(["#####", "#...#", "#####"])
    >>> robot.filter(["NS", "NSE"], [None, "east"]).cells.tolist()
    [[1, 2], [1, 3]]
    """

    map: GridMap
    heading: bool
    slip: float
    noise: float
    start: Any

    def __init__(
        self,
        map: Any,
        *,
        heading: bool = False,
        slip: float = 0.0,
        noise: float = 0.0,
        start: Any = None,
    ) -> None:
        checks.one_of("heading", heading, (False, True))
        vars(self).update(
            map=map if isinstance(map, GridMap) else GridMap(map),
            heading=bool(heading),
            slip=_chance("slip", slip),
            noise=_chance("noise", noise),
        )
        if self.n_states > MOST_STATES:
            raise ModelError(
                f"this robot would have {self.n_states:,} states, and the limit is "
                f"{MOST_STATES:,}; crop the map, or use larger cells"
            )
        start, weights = self._read_start(start)
        vars(self).update(start=start, initial=read_only(weights / weights.sum()))

    initial: Floats
    """(K,) at the first reading. State s is the cell `map.cells[s]` or, with a heading, the cell
    `map.cells[s // 4]` facing s % 4: north, east, south or west."""

    @property
    def n_headings(self) -> int:
        return 4 if self.heading else 1

    @property
    def n_states(self) -> int:
        return self.n_headings * int(np.count_nonzero(self.map.free))

    @property
    def vocabulary(self) -> Vocabulary:
        return RELATIVE if self.heading else COMPASS

    @property
    def moves(self) -> tuple[str, ...]:
        return self.vocabulary.moves

    @property
    def sensors(self) -> tuple[str, ...]:
        return self.vocabulary.sensors

    def cells_of(self, states: Any) -> Ints:
        """The (row, column) of states."""
        return np.asarray(self.map.cells[np.asarray(states) // self.n_headings])

    def to_grid(self, probs: Any) -> Floats:
        """Probabilities of states (..., K) in the map's shape, summed over headings."""
        given = np.asarray(probs, np.float64)
        if given.shape[-1:] != self.initial.shape:
            raise DataError(f"probs has shape {given.shape}, but there are {self.n_states} states")
        grid = np.zeros((*given.shape[:-1], *self.map.shape))
        grid[..., self.map.free] = given.reshape(*given.shape[:-1], -1, self.n_headings).sum(-1)
        return grid

    @cached_property
    def hmm(self) -> "HMM":
        """The same model as a sparse `HMM`, with a matrix for each of `moves`."""
        from scipy.sparse import coo_array

        from latens.emissions import Bernoulli
        from latens.hmm.model import HMM

        targets, walls = self._geometry
        n, states = len(walls), np.arange(len(walls))
        chances, rows = np.repeat([self.slip, 1 - self.slip], n), np.tile(states, 2)
        matrices = {
            move: coo_array((chances, (rows, np.append(states, own))), shape=(n, n))
            for move, own in zip(self.moves, targets, strict=True)
        }
        sensors = Bernoulli(np.where(_bits(walls), 1 - self.noise, self.noise))
        return HMM(self.initial, matrices, sensors, columns=self.sensors, action="move")

    def log_likelihood(self, y: Any, inputs: Any = None) -> float:
        """log p(y | the moves), or -inf if `y` is impossible."""
        try:
            return self.filter(y, inputs).log_likelihood
        except ImpossibleEvidenceError:
            return -np.inf

    def filter(self, y: Any, inputs: Any = None, *, restarts: Sequence[int] = ()) -> GridPosterior:
        """Where the robot is at each step, given the readings so far.

        At the steps in `restarts`, it may be anywhere.
        """
        return GridPosterior(self, *self._prepare(y, inputs, restarts), hindsight=False)

    def smooth(self, y: Any, inputs: Any = None, *, restarts: Sequence[int] = ()) -> GridPosterior:
        """Where the robot was at each step, given all the readings."""
        return GridPosterior(self, *self._prepare(y, inputs, restarts), hindsight=True)

    def check(self, y: Any, inputs: Any = None) -> Fit:
        """Whether the log fits the map, and the `restarts` at which the robot was carried off."""
        data, log, runs = self._prepare(y, inputs)
        fit = Fit([], [])
        with naming_impossible_steps(data), Progress() as progress:
            examiner = Examiner(self, log, self._tiles.pack(self._log_even()), progress)
            for run in runs:
                examiner.examine(run, fit)
        return fit

    def viterbi(self, y: Any, inputs: Any = None, *, restarts: Sequence[int] = ()) -> GridPath:
        """The most probable path."""
        data, log, runs = self._prepare(y, inputs, restarts, in_logs=True)
        states = np.empty(len(log), np.int64)
        with naming_impossible_steps(data), Progress() as progress:
            scores = [
                grid_passes.best_path(self._tiles, log, run, states, progress) for run in runs
            ]
        return GridPath(self, data, states, float(sum(scores)))

    def forecast(
        self, y: Any, steps: int | None = None, inputs: Any = None, *, future_inputs: Any = None
    ) -> GridForecast:
        """Where the robot will be after `y`, if it makes the coming moves.

        Those are `future_inputs`, or `steps` more rows of `inputs`.
        """
        if future_inputs is None:
            steps = checks.whole_number("steps", 1 if steps is None else steps, 1)
            n_past = y.n_steps if isinstance(y, Sequences) else len(y)
            inputs, future_inputs = split_off_future(as_sequences(np.empty(n_past)), inputs, steps)
        coming = self._actions(future_inputs, steps, skip_first=False)
        data, log, runs = self._prepare(y, inputs)
        if len(runs) < len(data):
            raise DataError("a forecast needs a first step; give None if nothing was sensed")
        report, n = self._tiles.report(np.empty((len(log), 6))), len(coming)
        with naming_impossible_steps(data), Progress() as progress:
            latest = [grid_passes.forward(self._tiles, log, run, report, progress) for run in runs]
        ahead = np.tile(np.column_stack([coming, np.full(n, GAP)]), (len(runs), 1))
        runs = [Run(belief, k * n, (k + 1) * n) for k, belief in enumerate(latest)]
        return GridForecast(self, data, ahead, runs, hindsight=False)

    def sample(self, n: int, rng: Seed = None, inputs: Any = None) -> GridSample:
        """Simulate `n` steps. Without `inputs`, the robot wanders, steering by its readings."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        checks.check_size("this sample", 8 * n)
        log, states = np.full((n, 2), -1), np.empty(n, np.int64)
        if inputs is not None:
            log[:, 0] = self._actions(inputs, n, skip_first=True)
        log[:1, 0], states[:1] = STAY, random.choice(len(self.initial), p=self.initial)
        slips, flips = random.random(n) < self.slip, random.random((n, 4)) < self.noise
        luck = np.column_stack([slips, flips @ (1, 2, 4, 8), random.integers(_N_WHIMS, size=n)])
        if n:
            kernels.drive(*self._geometry, self._plans, luck, log, states)
        return GridSample(self, states, _bits(log[:, 1]), np.array(self.moves)[log[:, 0]])

    def online(self, lag: int) -> OnlineGrid:
        """The filter that a `Tracker` drives."""
        return OnlineGrid(self, lag)

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: vars(self)[name] for name in ("map", "heading", "slip", "noise", "start")}

    def __repr__(self) -> str:
        faults = f"slip={self.slip:g}, noise={self.noise:g}"
        return f"GridRobot({self.map!r}, heading={self.heading}, {faults})"

    @cached_property
    def _geometry(self) -> tuple[Array, Array]:
        """Where each move takes each state, and the walls that each state's sensors face."""
        (height, width), n = self.map.shape, len(self.map.cells)
        own, at = np.arange(n, dtype=np.int32), (self.map.cells + 1) @ (width + 2, 1)
        index = np.full((height + 2) * (width + 2), -1, np.int32)
        index[at] = own
        beside = np.array([index[at + down * (width + 2) + right] for down, right in _STEPS])
        walls = sum((beside[d] < 0).astype(np.uint8) << d for d in range(4))
        beside = np.where(beside < 0, own, beside)
        if not self.heading:
            return np.vstack([own, beside]), np.asarray(walls)
        targets, seen = np.empty((5, n, 4), np.int32), np.empty((n, 4), np.uint8)
        for h in range(4):
            ahead, behind = 4 * beside[h] + h, 4 * beside[h ^ 2] + h
            right, left = 4 * own + (h + 1) % 4, 4 * own + (h - 1) % 4
            targets[:, :, h] = 4 * own + h, ahead, right, behind, left
            seen[:, h] = (walls >> h | walls << 4 - h) & 15
        return targets.reshape(5, -1), seen.ravel()

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles(self.map.cells, *self._geometry, self.slip, self.noise)

    @cached_property
    def _opening(self) -> Floats:
        return self._tiles.pack(arrays.log(self.initial))

    @cached_property
    def _plans(self) -> Ints:
        """A wanderer's move, by whim, last move and last reading: mostly on, or any open way."""
        plans = np.empty((_N_WHIMS, 5, 16), np.int64)
        whims = np.arange(_N_WHIMS)
        for last, reading in np.ndindex(5, 16):
            ways = [d + 1 for d in range(4) if not reading >> d & 1] or [1, 2, 3, 4]
            onward = 1 if self.heading else last
            keeps_on = (whims >= 12) & (onward in ways)
            plans[:, last, reading] = np.where(keeps_on, onward, np.take(ways, whims % len(ways)))
        return plans

    def _log_even(self) -> Floats:
        return np.full(self.n_states, -np.log(self.n_states))

    def _prepare(
        self, y: Any, inputs: Any, restarts: Sequence[int] = (), in_logs: bool = False
    ) -> tuple[Sequences, Ints, list[Run]]:
        data, log = self.vocabulary.encode(y, inputs)
        start = self._tiles.holding(arrays.log(self.initial)) if in_logs else self._opening
        starts = dict.fromkeys(data.offsets.tolist(), start)
        if steps := [checks.whole_number("restarts", step, 0) for step in restarts]:
            if max(steps) >= len(log):
                raise DataError(f"restarts must be among the {len(log)} steps, not {max(steps)}")
            anywhere = (self._tiles.holding if in_logs else self._tiles.pack)(self._log_even())
            starts |= dict.fromkeys(steps, anywhere)
            log[steps, 0] = STAY
        return data, log, [Run(starts[a], a, b) for a, b in pairwise(sorted(starts))]

    def _actions(self, moves: Any, n_steps: int | None, skip_first: bool) -> Ints:
        if isinstance(moves, str):
            moves = [moves] if self.vocabulary.is_move(moves) else list(moves)
        if n_steps is None:
            n_steps = len(next(iter(named_columns(moves).values()), ()))
        steps = as_sequences(np.empty(checks.whole_number("steps", n_steps, 1 - skip_first)), moves)
        with steps.naming_rows():
            return self.vocabulary.actions(steps, skip_first)

    def _read_start(self, start: Any) -> tuple[Any, Floats]:
        """As it is kept, and as weights of the states."""
        if start is None:
            return None, np.ones(self.n_states)
        weights = np.zeros((*self.map.shape, self.n_headings))
        is_place = isinstance(start, tuple | list | np.ndarray) and len(start) in (
            2,
            2 + self.heading,
        )
        if is_place and all(np.ndim(own) == 0 for own in start):
            row, column = (checks.whole_number("start", own, 0) for own in start[:2])
            if row >= len(weights) or column >= weights.shape[1] or not self.map.free[row, column]:
                raise ModelError(f"start is row {row}, column {column}, which is not a free cell")
            facing = [_heading_of(own) for own in start[2:]]
            weights[(row, column, *facing)] = 1
            start = (row, column, *(COMPASS.sensors[h] for h in facing))
        elif isinstance(start, tuple | list) and len(start) == 3 and np.ndim(start[2]) == 0:
            raise ModelError("start has a heading, but this robot has none")
        else:
            start = checks.numbers_of("start", start, 2, 3)
            if start.shape not in (self.map.shape, weights.shape):
                raise ModelError(f"start has shape {start.shape}, but the map {self.map.shape}")
            checks.require("start", start, start >= 0, "cannot be negative")
            weights[:] = start.reshape(*self.map.shape, -1)
        if not (own := weights[self.map.free].ravel()).any():
            raise ModelError("start gives no weight to any free cell")
        return start, own / own.max()


def _chance(name: str, value: float) -> float:
    chance = checks.non_negative(name, value)
    if chance >= 1 or 0 < chance < _LEAST_CHANCE:
        raise ModelError(f"{name} must be 0, or from {_LEAST_CHANCE:g} to below 1, not {value!r}")
    return chance


def _heading_of(name: Any) -> int:
    if (heading := COMPASS.sensor_of(name)) is None:
        raise ModelError(f"the heading in start must be one of {COMPASS.sensors}, not {name!r}")
    return heading


def _bits(walls: Array) -> Ints:
    return np.asarray(walls[:, None] >> np.arange(4) & 1)
