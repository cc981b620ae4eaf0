"""Exact inference over the joint states of some chains, given any evidence for those states."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from latens.arrays import Array, Floats, Ints, log, padded
from latens.factorial.kernels import passes
from latens.factorial.kernels.moves import SIZE, TOP, Moves, move_logs
from latens.factorial.layout import layout_of
from latens.factorial.walk import Evidence, Impossible, Walk

__all__ = ["Evidence", "Impossible", "Lattice", "Reader"]

Reader = Callable[[int, Floats], None]
"""Takes a first step, and the posteriors of the joint states from there, which it must not keep."""


def _outer_sum(a: Floats, b: Floats) -> Floats:
    return (a[:, None, :, None] + b[None, :, None, :]).reshape(len(a) * len(b), -1)


class Lattice:
    """Chains side by side. A step costs O(N sum(K)) for N joint states.

    `opens` (T + 1,) marks the first step of each sequence, and the end of the data.
    """

    def __init__(self, initial: Sequence[Floats], transition: Sequence[Floats]) -> None:
        self.layout = layout = layout_of(tuple(map(len, initial)))
        self.width = layout.width
        logs = [log(matrix) for matrix in transition]
        matrices = [reduce(_outer_sum, logs[layout.n_outer :]), *reversed(logs[: layout.n_outer])]
        self.moves, self.back = self._table(matrices), self._table([own.T for own in matrices])
        self.log_initial = np.where(layout.alive, layout.add_up([*map(log, initial)]), -np.inf)
        self.fixed = np.array([layout.alive, self.log_initial])

    def _table(self, matrices: list[Floats]) -> Moves:
        axes = self.layout.axes
        logs = np.full((sum(map(len, matrices)), padded(max(map(len, matrices)))), -np.inf)
        for matrix, top in zip(matrices, axes[:, TOP].tolist(), strict=True):
            logs[top : top + len(matrix), : len(matrix)] = matrix
        return Moves(axes, np.exp(logs), logs)

    def moved(self, logs: Floats, backwards: bool = False) -> Floats:
        """A message in logarithms, a step later or earlier."""
        work = np.array([logs, logs])
        return np.asarray(work[move_logs(self.back if backwards else self.moves, work, True)])

    def scores(self, evidence: Evidence, opens: Array) -> Floats:
        """log p(step | earlier ones), (T,); -inf from an impossible step to its sequence's end."""
        walk = Walk(self, evidence, opens, returns=False)
        walk.forwards()
        return walk.scores

    def filter(self, evidence: Evidence, opens: Array, read: Reader) -> float:
        walk, tables = (
            Walk(self, evidence, opens, returns=False),
            (self.moves, self.back, self.fixed),
        )

        def use(start: int, n: int, stretch: passes.Stretch) -> None:
            alone = stretch._replace(opens=np.ones(n + 1, bool))
            passes.backward(*tables, alone, n, walk.later, False, None, walk.work)
            read(start, stretch.messages[:n])

        walk.forwards(use)
        return walk.total()

    def smooth(
        self, evidence: Evidence, opens: Array, read: Reader, counting: bool = False
    ) -> tuple[float, list[Floats]]:
        """The log-likelihood and, if `counting`, each chain's expected moves."""
        walk, in_logs = Walk(self, evidence, opens, n_rows=2 * len(self.layout.axes) + 1), False
        n_rows, n_columns = self.moves.table.shape
        counts = np.zeros((n_rows + self.layout.n_inner, n_columns)) if counting else None

        def use(start: int, n: int, stretch: passes.Stretch) -> None:
            nonlocal in_logs
            tables = (self.moves, self.back, self.fixed)
            in_logs = passes.backward(*tables, stretch, n, walk.later, in_logs, counts, walk.work)
            read(start, stretch.messages[:n])

        return walk.backwards(use), [] if counts is None else self._by_chain(counts)

    def _by_chain(self, counts: Floats) -> list[Floats]:
        layout = self.layout
        inner, *outer = (counts[top : top + k, :k] for k, top in layout.axes[:, [SIZE, TOP]])
        states = layout.states[: layout.n_inner].T
        owners = [np.eye(k)[own] for k, own in zip(layout.sizes, states, strict=True)]
        return [*outer[::-1], *(own.T @ inner @ own for own in owners[layout.n_outer :])]

    def viterbi(self, evidence: Evidence, opens: Array) -> tuple[Ints, float]:
        """The best path through the joint states, (T,), and its score."""
        walk, path = Walk(self, evidence, opens, best=True), np.zeros(len(opens), np.int64)

        def use(start: int, n: int, stretch: passes.Stretch) -> None:
            passes.best_back(self.back, stretch, n, path[start:], walk.work)

        return path[:-1], walk.backwards(use)

    def draw(
        self, evidence: Evidence, opens: Array, n_paths: int, rng: np.random.Generator
    ) -> tuple[Ints, float]:
        """Paths through the joint states from their posterior, (n, T), and the log-likelihood."""
        walk, paths = Walk(self, evidence, opens), np.zeros((n_paths, len(opens)), np.int64)

        def use(start: int, n: int, stretch: passes.Stretch) -> None:
            for path in paths[:, start:]:
                passes.draw_back(self.back, self.fixed, stretch, rng.random(n), path, walk.work)

        return paths[:, :-1], walk.backwards(use)
