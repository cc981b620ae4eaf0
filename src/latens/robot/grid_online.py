"""A grid robot's filter, one step at a time."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints
from latens.errors import DataError, ModelError, RowError
from latens.readings import restated
from latens.robot.belief_kernels import CHANCE, COLUMN, ROW, SCORE, SPREAD, STATE
from latens.robot.grid_kernels import GAP, STAY
from latens.robot.grid_logs import COMPASS, move_in
from latens.robot.grid_passes import Hindsight
from latens.robot.grid_results import impossible

if TYPE_CHECKING:
    from latens.robot.grid import GridRobot

_LOGS = {own: np.array([own]) for own in np.ndindex(5, GAP + 1)}


class _Update:
    """A move and a reading, with the belief after them. Estimates and the filter share it."""

    def __init__(self, step: int, log: Ints, belief: Floats, spare: list[Floats]) -> None:
        self.step, self.log, self.belief, self._spare = step, log, belief, spare
        self.summary: list[float] = []

    def __del__(self) -> None:
        # Fresh memory costs more than a step, so a belief's is used again once nobody holds it.
        self._spare[:] = [self.belief]


class GridEstimate:
    """Where the robot is after a reading: an `Estimate` whose `probs` wait until they are wanted.

    It holds a whole belief, so on a large map keep its numbers and let go of it.
    """

    def __init__(
        self, robot: "GridRobot", update: _Update, total: float, smoothed: Floats | None, lag: int
    ) -> None:
        self._robot, self._update, self._smoothed, self._lag = robot, update, smoothed, lag
        self.step, self.log_likelihood = update.step, total
        self.state, self.probability = int(update.summary[STATE]), update.summary[CHANCE]
        self.surprise = 0.0 - update.summary[SCORE]
        self.spread = update.summary[SPREAD] * robot.map.resolution

    @cached_property
    def probs(self) -> Floats:
        """P(state at this step | the readings so far), (K,)."""
        tiles, probs = self._robot._tiles, np.zeros(len(self._robot.initial))
        tiles.add_to_bins(self._update.belief, tiles.state_bins, probs)
        return probs

    @property
    def smoothed(self) -> Floats | None:
        """P(state `lag` steps ago | the readings so far); None for the first `lag` steps."""
        return self._smoothed if self._lag else self.probs

    @property
    def cell(self) -> tuple[int, int]:
        """The row and column of the likeliest state."""
        row, column = self._robot.cells_of(self.state).tolist()
        return row, column

    @property
    def heading(self) -> str | None:
        return COMPASS.sensors[self.state % 4] if self._robot.heading else None

    @property
    def position(self) -> Floats:
        """The world's x and y of `cell`."""
        return self._robot.map.to_world(self.cell)

    @property
    def mean(self) -> Floats:
        """The expected x and y."""
        return self._robot.map.to_world(self._update.summary[ROW : COLUMN + 1])

    def grid(self) -> Floats:
        """The cells' probabilities, in the map's shape."""
        return self._robot.to_grid(self.probs)

    def plot(self) -> Any:
        return self._robot.map.plot(self.grid(), [self.cell])

    def __repr__(self) -> str:
        return (
            f"GridEstimate(step {self.step}, cell {self.cell}, probability {self.probability:.3g})"
        )


class OnlineGrid:
    """A move waits for its reading, so that the two take one pass over the map."""

    def __init__(self, robot: "GridRobot", lag: int) -> None:
        self._robot, self._tiles, self._lag = robot, robot._tiles, lag
        checks.check_size("this lag", (lag + 2) * self._tiles.width)
        self._report = self._tiles.report(np.zeros((1, 6)))
        self._updates = deque([_Update(-1, _LOGS[STAY, GAP], robot._opening, [])])
        self._spare: list[Floats] = []
        self._waiting: int | None = None
        self.n_steps = 0

    def split(self, reading: Any, given: Any) -> tuple[Any, Any]:
        return reading, move_in(reading) if given is None and hasattr(reading, "keys") else given

    def advance(self, given: Any) -> None:
        move = move_in(given) if hasattr(given, "keys") else given
        action = (
            self._read(self._robot.vocabulary.action, move, self.n_steps) if self.n_steps else STAY
        )
        self._settle()
        self._waiting = action
        self.n_steps += 1

    def retreat(self) -> None:
        self._waiting = None
        self.n_steps -= 1

    def observe(self, reading: Any) -> tuple[_Update, float]:
        update = self._update(self._read(self._robot.vocabulary.reading, reading, self.n_steps - 1))
        return update, update.summary[SCORE]

    @staticmethod
    def _read(read: Any, value: Any, step: int) -> int:
        try:
            return int(read(value))
        except DataError as error:
            raise restated(RowError(str(error), step), step, ()) from None

    def _settle(self) -> None:
        if self._waiting is not None:
            self._update(GAP)

    def _update(self, reading: int) -> _Update:
        tiles, updates, step = self._tiles, self._updates, self.n_steps - 1
        log = _LOGS[self._waiting or STAY, reading]
        belief = self._spare.pop() if self._spare else tiles.memory(1)
        if not tiles.follow(log, updates[-1].belief, belief, self._report, self._lag == 0):
            raise impossible(f"step {step}", step, 0, step)
        update = _Update(step, log, belief, self._spare)
        update.summary = self._report.summaries[0].tolist()
        updates.append(update)
        # Smoothing starts from the last belief of the step `lag` before.
        while len(updates) > 1 and updates[1].step <= step - self._lag:
            updates.popleft()
        self._waiting = None
        return update

    @cached_property
    def _hindsight(self) -> Hindsight:
        return Hindsight(self._tiles)

    def _looking_back(self, first: int, n_steps: int) -> Floats:
        """The posteriors of `n_steps` steps from `first`."""
        self._settle()
        out = np.zeros((n_steps, len(self._robot.initial)))
        if n_steps == 0:
            return out
        self._hindsight.restart()
        report, seen = self._tiles.report()._replace(out=out), self.n_steps
        for update in reversed(self._updates):
            if update.step < first:
                break
            is_wanted = update.step < min(seen, first + n_steps)
            rows, seen = np.array([update.step - first if is_wanted else -1]), update.step
            self._hindsight.take(update.log, update.belief, report._replace(rows=rows))
        return out

    def smoothed(self, n_steps: int) -> Floats:
        """The posteriors (n_steps, K) of the latest steps."""
        return self._looking_back(self.n_steps - n_steps, n_steps)

    def estimate(self, update: _Update, log_probability: float, total: float) -> GridEstimate:
        lag = self._lag
        lagged = self._looking_back(update.step - lag, 1)[0] if 0 < lag <= update.step else None
        return GridEstimate(self._robot, update, total, lagged, lag)

    def state(self) -> dict[str, Any]:
        """The oldest belief that is kept, with None for a zero, and what has happened since."""
        self._settle()
        oldest, *later = self._updates
        logs = self._tiles.log_probs(oldest.belief)
        return {
            "step": oldest.step,
            "log_belief": np.ma.masked_invalid(logs).tolist(),
            "since": [[own.step, *own.log[0].tolist()] for own in later],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        step, logs = (
            checks.whole_number("step", state["step"], -1),
            np.array(state["log_belief"], float),
        )
        logs[np.isnan(logs)] = -np.inf
        if logs.shape != self._robot.initial.shape or not abs(np.logaddexp.reduce(logs)) < 1e-6:
            raise ModelError("log_belief is not a distribution over this robot's states")
        self._updates = deque([_Update(step, _LOGS[STAY, GAP], self._tiles.pack(logs), [])])
        self.n_steps = step + 1
        for step, action, reading in state["since"]:
            checks.one_of("a step", step, (self.n_steps - 1, self.n_steps))
            checks.one_of("an action", action, tuple(range(len(self._robot.moves))))
            checks.one_of("a reading", reading, tuple(range(GAP + 1)))
            self.n_steps, self._waiting = int(step) + 1, int(action)
            self._update(int(reading))
