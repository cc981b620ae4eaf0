"""Runs `grid_kernels` over a log: forwards, and backwards from checkpoints."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints
from latens.errors import RowError
from latens.progress import Progress
from latens.robot import grid_kernels as kernels
from latens.robot.belief_kernels import PEAK, Report
from latens.robot.grid_kernels import STAY, Maxima, Sums
from latens.robot.tiles import Tiles

MOST_KEPT = 1 << 25
"""The numbers (256 MB) that checkpoints may take, unless even the fewest need more."""

# Between calls of this much work, Ctrl-C is heard and progress shown.
_NUMBERS_A_CALL = 1 << 27


class ImpossibleStep(RowError):
    def __init__(self, row: int) -> None:
        super().__init__("impossible", row)


class Run(NamedTuple):
    """One sequence: the rows `first` to `end` of a log, and the belief before them."""

    start: Floats
    first: int
    end: int


def _part(report: Report, first: int, end: int) -> Report:
    return report._replace(summaries=report.summaries[first:end], rows=report.rows[first:end])


def _calls(tiles: Tiles, first: int, end: int) -> Iterator[tuple[int, int]]:
    return pairwise([*range(first, end, max(1, _NUMBERS_A_CALL // tiles.width)), end])


def forward(tiles: Tiles, log: Ints, run: Run, report: Report, progress: Progress) -> Floats:
    """Filter, and return the last belief."""
    belief, memory = run.start, tiles.memory(2)
    for first, end in _calls(tiles, run.first, run.end):
        own = _part(report, first, end)
        done = tiles.follow(log[first:end], belief, memory, own, may_list=True)
        if first + done < end:
            raise ImpossibleStep(first + done)
        belief = memory[[(done - 1) % 2]]
        progress.update("Filtering: step {:,} of {:,}", end, len(log))
    return belief


class _Rewinder:
    """Gives a run's forward beliefs in blocks, from the last to the first.

    With c levels of checkpoints, T steps take c passes and room for c T^(1/c) beliefs.
    """

    def __init__(
        self, tiles: Tiles, ring: Sums | Maxima, log: Ints, run: Run, progress: Progress
    ) -> None:
        self._tiles, self._ring, self._log, self._progress = tiles, ring, log, progress
        n_steps, depth = run.end - run.first, 1
        while (fan := math.ceil(n_steps ** (1 / depth))) > 4 and (
            depth * fan * tiles.width > MOST_KEPT
        ):
            depth += 1
        self._fan, self._block, self._pair = fan, tiles.memory(fan), tiles.memory(2)
        self._reached = run.first
        self.level = 0.0
        """What has been taken out of the values by the last step."""

    def _advance(self, run: Run, memory: Floats) -> None:
        level, steps = np.zeros(1), self._log[run.first : run.end]
        done = kernels.advance(self._ring, self._tiles.forward, steps, run.start, memory, level)
        if done < len(steps):
            raise ImpossibleStep(run.first + done)
        if run.first == self._reached:
            self._reached, self.level = run.end, self.level + float(level[0])
        self._progress.update("At step {:,} of {:,}", run.end, len(self._log))

    def blocks(self, run: Run) -> Iterator[tuple[int, int, Floats]]:
        belief, first, end = run
        if end - first <= self._fan:
            self._advance(run, self._block)
            yield first, end, self._block[: end - first]
            return
        stride = self._fan
        while stride * self._fan < end - first:
            stride *= self._fan
        parts = []
        for low, high in pairwise([*range(first, end, stride), end]):
            parts.append(Run(belief, low, high))
            for a, b in _calls(self._tiles, low, high) if high < end else ():
                self._advance(Run(belief, a, b), self._pair)
                belief = self._pair[[(b - a - 1) % 2]]
        while parts:
            yield from self.blocks(parts.pop())


class Hindsight:
    """Smooths steps that it is given from the last to the first."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles, self._work = tiles, tiles.memory(3)
        self._ones = tiles.holding(np.zeros(len(tiles.places)))
        self.restart()

    def restart(self) -> None:
        self._work[:1], self._later = self._ones, np.array([0, STAY])

    def take(self, log: Ints, filtered: Floats, report: Report) -> None:
        ring, links = self._tiles.sums, self._tiles.backward
        kernels.look_back(ring, links, log, filtered, self._work, self._later, report)


def smooth(tiles: Tiles, log: Ints, run: Run, report: Report, progress: Progress) -> float:
    """Returns the log-likelihood."""
    hindsight, rewinder = Hindsight(tiles), _Rewinder(tiles, tiles.sums, log, run, progress)
    score = 0.0
    for first, end, filtered in rewinder.blocks(run):
        if end == run.end:
            powers = rewinder.level * math.log(2)
            score = powers + tiles.log_total(filtered[-1:]) - tiles.log_total(run.start)
        hindsight.take(log[first:end], filtered, _part(report, first, end))
    return score


def best_path(tiles: Tiles, log: Ints, run: Run, states: Ints, progress: Progress) -> float:
    """Fills in `states`, and returns the log-probability. The run starts from logarithms."""
    rewinder, score = _Rewinder(tiles, tiles.maxima, log, run, progress), 0.0
    later = np.array([0, STAY])
    for first, end, scores in rewinder.blocks(run):
        if end == run.end:
            later[0] = tiles.places[scores[-1, tiles.places].argmax()]
            score = rewinder.level + float(scores[-1, PEAK])
        own = states[first:end]
        kernels.trace_back(tiles.maxima, tiles.forward, log[first:end], scores, later, own)
        own[:] = tiles.states[own]
    return score
