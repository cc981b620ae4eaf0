"""A lattice's forward messages, a stretch of steps at a time.

Only the messages between stretches are kept, and each stretch is worked out again on the way back,
so memory is O(N sqrt(T)). While one stretch is used, a second thread prepares the next.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import call
from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Array, Floats
from latens.factorial.kernels import passes
from latens.parallel import scratch, thread_map
from latens.progress import Progress

if TYPE_CHECKING:
    from latens.factorial.lattice import Lattice

Evidence = Callable[[int, int, Floats], None]
"""Writes the log-densities of steps `start` to `stop`, with a column for each joint state."""
Use = Callable[[int, int, passes.Stretch], None]
"""Takes a stretch's first step, its length, and its rows."""

_STRETCH_NUMBERS = 1 << 18
_UNCUT_NUMBERS = 1 << 21


class Impossible(Exception):
    """No path has any probability from the step in `args` on."""


class Walk:
    """`later` and `work` are room for whoever uses the stretches."""

    def __init__(
        self,
        lattice: "Lattice",
        evidence: Evidence,
        opens: Array,
        *,
        best: bool = False,
        returns: bool = True,
        n_rows: int = 2,
    ) -> None:
        self._lattice, self._evidence, self._best, self._returns = lattice, evidence, best, returns
        n_steps, width = len(opens) - 1, lattice.width
        length = max(_STRETCH_NUMBERS // width, math.isqrt(n_steps) if returns else 1)
        if returns and n_steps * width <= _UNCUT_NUMBERS:
            length = n_steps
        self._length = length = max(1, min(length, n_steps))
        self._opens, self._count = opens, -(-n_steps // length)
        shapes = [*[(length + 1, width)] * 3, (length + 1,)] * min(2, self._count)
        self.later, self.work, self._work, *self._rows = scratch(
            "lattice", (2, width), (n_rows, width), (2, width), *shapes
        )
        self._in_logs = np.ones((2, length + 1), bool)
        self._checkpoints = {0: (lattice.log_initial, True)}
        self.scores = np.empty(n_steps)

    def _stretch(self, index: int) -> tuple[int, int, passes.Stretch]:
        start, (logs, evidence, messages) = index * self._length, self._rows[index % 2 * 4 :][:3]
        rows = passes.Stretch(
            logs, evidence, messages, self._in_logs[index % 2], self._opens[start:]
        )
        return start, min(self._length, len(self.scores) - start), rows

    def _see(self, index: int) -> None:
        start, _, stretch = self._stretch(index)
        logs = stretch.logs[: len(self.scores) - start]
        self._evidence(start, start + len(logs), logs)
        peaks = self._rows[index % 2 * 4 + 3]
        passes.absorb(logs, self._lattice.fixed, stretch.evidence, peaks, not self._best)

    def _run(self, index: int) -> None:
        (start, n, stretch), scores = self._stretch(index), self._rows[index % 2 * 4 + 3]
        stretch.messages[0], stretch.in_logs[0] = self._checkpoints[index]
        run = passes.forward_best if self._best else passes.forward
        run(self._lattice.moves, self._lattice.fixed, stretch, n, scores, self._work)
        self.scores[start : start + n] = scores[:n]

    def _go_on(self, index: int, use: Use | None) -> None:
        self._run(index)
        _, n, stretch = done = self._stretch(index)
        self._checkpoints[index + 1] = stretch.messages[n].copy(), bool(stretch.in_logs[n])
        if not self._returns:
            del self._checkpoints[index]
        if use is not None:
            use(*done)

    def _redo(self, index: int) -> None:
        self._see(index)
        self._run(index)

    def forwards(self, use: Use | None = None) -> None:
        if self._count:
            self._see(0)
        with Progress() as progress:
            for index in range(self._count):
                jobs = [partial(self._go_on, index, use), partial(self._see, index + 1)]
                thread_map(call, jobs[: self._count - index])
                progress.update("forwards: {:.0%}", index / self._count)

    def backwards(self, use: Use) -> float:
        """Returns the whole score."""
        self.forwards()
        total = self.total()
        with Progress() as progress:
            for index in reversed(range(self._count)):
                jobs = [partial(use, *self._stretch(index)), partial(self._redo, index - 1)]
                # The last two stretches are still at hand.
                thread_map(call, jobs[: 1 + (0 < index < self._count - 1)])
                progress.update("backwards: {:.0%}", 1 - index / self._count)
        return total

    def total(self) -> float:
        total = float(self.scores.sum())
        if not total > -np.inf:
            raise Impossible(int(self.scores.argmin()))
        return total
