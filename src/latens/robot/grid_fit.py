"""Whether a log fits the map, and where the robot was carried off."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latens.arrays import Floats, Ints
from latens.progress import Progress
from latens.robot import grid_passes
from latens.robot.belief_kernels import SCORE
from latens.robot.grid_kernels import STAY
from latens.robot.grid_logs import n_sensed
from latens.robot.grid_passes import ImpossibleStep, Run

if TYPE_CHECKING:
    from latens.robot.grid import GridRobot

_POWERS = np.array([0.15, 0.3, 0.5, 0.7])
_PROOF, _HINT = math.log(1000), 3.0
_LEAST_STRETCH, _CONVINCING = 10, 30
"""Steps that must fit before a restart, if the log fits again after it and if it does not."""
_LOOK_BACK, _LOOK_AHEAD, _FIRST_BLOCK = 8, 40, 128


class Fit(NamedTuple):
    """Steps are counted through all sequences."""

    restarts: list[int]
    """The steps at which a log that fitted stops doing so, as when the robot is carried off."""
    misfits: list[int]
    """The first steps of the stretches that do not fit, even from an unknown place."""


class Examiner:
    """Holds the surprises against the most that slips and noise can explain."""

    def __init__(self, robot: "GridRobot", log: Ints, anywhere: Floats, progress: Progress) -> None:
        self._tiles, self._log, self._progress = robot._tiles, log, progress
        self._anywhere, self._search = anywhere, math.log(robot.n_states)
        # The readings are no more surprising than the slips and wrong sensors behind them, and
        # those are independent. This is log E[exp(power * their surprise)] / power for each step.
        chances = np.array([[robot.noise], [robot.slip]])
        each = np.log(chances ** (1 - _POWERS) + (1 - chances) ** (1 - _POWERS)) / _POWERS
        self._allowed = np.c_[n_sensed(log[:, 1]), log[:, 0] != STAY] @ each
        self._proof = _PROOF + math.log(max(1, len(log)))

    def examine(self, run: Run, fit: Fit) -> None:
        """Adds to `fit` what is found in one sequence."""
        firsts = [run.first]
        while True:
            surprises, restart = self._follow(run)
            is_misfit = restart is None and not self._fits(run.first, surprises)
            if is_misfit:
                restart = self._onset(run.first, surprises)
            if restart is None:
                break
            firsts.append(restart)
            run = Run(self._anywhere, restart, run.end)
        while is_misfit and len(firsts) > 1 and firsts[-1] - firsts[-2] < _CONVINCING:
            firsts.pop()
        fit.restarts.extend(firsts[1:])
        fit.misfits.extend(firsts[-1:] * is_misfit)

    def _filter(self, start: Floats, first: int, end: int) -> tuple[Floats, Floats]:
        """The surprises, and the last belief."""
        log, report = self._log[first:end].copy(), self._tiles.report(np.zeros((end - first, 6)))
        if start is self._anywhere:
            log[0, 0] = STAY
        try:
            last = grid_passes.forward(
                self._tiles, log, Run(start, 0, len(log)), report, self._progress
            )
        except ImpossibleStep as error:
            raise ImpossibleStep(first + error.row) from None
        return -report.summaries[:, SCORE], last

    def _excess(self, first: int, surprises: Floats) -> Floats:
        """The running sum, from 0, of the log-odds against the model, (steps + 1, powers)."""
        over = surprises[:, None] - self._allowed[first : first + len(surprises)]
        return np.vstack([0 * _POWERS, over.cumsum(0) * _POWERS])

    def _fits(self, first: int, surprises: Floats) -> bool:
        """As a whole and in every part, allowing for the search for the robot."""
        excess, search = self._excess(first, surprises), self._search * _POWERS
        worst = (excess - np.minimum.accumulate(excess)).max(0)
        return bool((excess[-1] - search < _PROOF).all() and (worst - search < self._proof).all())

    def _onset(self, first: int, surprises: Floats) -> int | None:
        """Where a log that does not fit begins not to, if it fitted well before."""
        excess = self._excess(first, surprises)[:, 1]
        rise = excess - np.minimum.accumulate(excess)
        step = int(excess[: rise.argmax() + 1].argmin())
        return first + step if self._has_fitted(first, surprises[:step]) else None

    def _has_fitted(self, first: int, surprises: Floats) -> bool:
        """A few steps fit somewhere on any map, so these must fit with room to spare."""
        is_usual = self._excess(first, surprises)[-1, 1] < self._search * _POWERS[1] / 2
        return len(surprises) >= _LEAST_STRETCH and is_usual and self._fits(first, surprises)

    def _follow(self, run: Run) -> tuple[Floats, int | None]:
        """The surprises up to the first step from which a new start is far likelier, and that."""
        surprises, belief, tried = np.empty(0), run.start, 0
        while (n := len(surprises)) < run.end - run.first:
            end = min(run.first + max(2 * n, _FIRST_BLOCK), run.end)
            more, belief = self._filter(belief, run.first + n, end)
            surprises = np.r_[surprises, more]
            excess = self._excess(run.first, surprises)[:, 2]
            rise = excess - np.minimum.accumulate(excess)
            calm = np.maximum.accumulate(np.where(rise == 0, np.arange(len(rise)), 0))
            is_lost = np.maximum.accumulate(rise) > self._proof + self._search * _POWERS[2]
            known = len(surprises) - _LOOK_AHEAD * (end < run.end)
            for alarm in np.flatnonzero(rise[: known + 1] > _HINT).tolist():
                if alarm <= tried:
                    continue
                onset, tried = max(int(calm[alarm]), alarm - _LOOK_AHEAD), alarm + _LOOK_AHEAD // 2
                if is_lost[onset]:
                    break
                step = self._likeliest_restart(run.first, surprises, onset, alarm)
                if step is not None and self._has_fitted(run.first, surprises[:step]):
                    return surprises[:step], run.first + step
            if not self._fits(run.first, surprises[:known]):
                return surprises, None
        return surprises, None

    def _likeliest_restart(
        self, first: int, surprises: Floats, onset: int, alarm: int
    ) -> int | None:
        end = min(alarm + _LOOK_AHEAD, len(surprises))

        def gain(step: int) -> float:
            afresh = self._filter(self._anywhere, first + step, first + end)[0]
            return float(surprises[step:end].sum() - afresh.sum())

        # Most alarms are a few wrong sensors, and one try shows that.
        if alarm <= _LEAST_STRETCH or gain(alarm - 1) < 0:
            return None
        gains = {step: gain(step) for step in range(max(onset - _LOOK_BACK, 1), alarm)}
        best = max(gains, key=gains.__getitem__)
        return best if gains[best] > self._proof else None
