"""Exact inference over the joint states of some chains, given any evidence for those states."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, reduce

import numpy as np

from latens.arrays import Array, Floats, Ints, log, padded, read_only
from latens.factorial.kernels import passes
from latens.factorial.kernels.moves import PERIOD, SIZE, TOP, Moves, move_logs
from latens.parallel import scratch
from latens.progress import Progress

Evidence = Callable[[int, int, Floats], None]
"""Writes the log-densities of steps `start` to `stop`, with a column for each joint state."""
Reader = Callable[[int, Floats], None]
"""Takes a first step, and the posteriors of the joint states from there, which it must not keep."""

_STRETCH_NUMBERS = 1 << 16
_UNCUT_NUMBERS = 1 << 20
_MOST_INNER = 32
_FEW = 256
_NO_COUNTS = np.empty((0, 0))


class Impossible(Exception):
    """No path has any probability from the step in `args` on."""


def _one_hot(states: Ints, sizes: tuple[int, ...]) -> Floats:
    out = np.zeros((len(states), sum(sizes)))
    np.put_along_axis(out, states + np.cumsum([0, *sizes])[:-1], 1.0, 1)
    return out


class Layout:
    """Where each joint state of chains of some sizes lies in a message."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        def cost(n_outer: int) -> float:
            inner = math.prod(sizes[n_outer:])
            outer = sum(size + 2 for size in sizes[:n_outer])
            return padded(inner) / inner * (inner + outer + 10)

        small = [n for n in range(len(sizes)) if math.prod(sizes[n:]) <= _MOST_INNER]
        self.sizes, self.n_outer = sizes, min(small or [len(sizes) - 1], key=cost)
        self.n_inner = math.prod(sizes[self.n_outer :])
        axes = [(self.n_inner, 1, padded(self.n_inner), 0)]
        for size in reversed(sizes[: self.n_outer]):
            above, _, period, top = axes[-1]
            axes.append((size, period, size * period, top + above))
        self.axes, self.width = np.array(axes), axes[-1][2]
        outer, inner = np.divmod(np.arange(self.width), padded(self.n_inner))
        self.alive = inner < self.n_inner
        flat = outer * self.n_inner + np.minimum(inner, self.n_inner - 1)
        periods = np.cumprod(sizes[::-1])[::-1]
        self.states: Ints = read_only(flat[:, None] % periods // (periods // sizes))
        """Each chain's state, (width, M). Padding repeats a real state."""

    @cached_property
    def indicators(self) -> Floats:
        """The chains' states as stacked one-hot rows, (width, S)."""
        return _one_hot(self.states, self.sizes)

    @cached_property
    def _halves(self) -> tuple[Floats, Floats]:
        """The indicators of the first chains over their own joint states, and those of the rest."""
        periods = self.axes[::-1, PERIOD]
        n_first = int(np.argmin(periods + self.width // periods))
        period, states = periods[n_first], self.states
        return (
            _one_hot(states[::period, :n_first], self.sizes[:n_first]),
            _one_hot(states[:period, n_first:], self.sizes[n_first:]),
        )

    def marginals(self, joint: Floats, out: Floats) -> None:
        """From rows over the joint states, each chain's probabilities, stacked."""
        if self.width < _FEW:
            np.matmul(joint, self.indicators, out=out)
            return
        first, rest = self._halves
        table, cut = joint.reshape(len(joint), len(first), len(rest)), first.shape[1]
        out[:, :cut] = (table.reshape(-1, len(rest)) @ np.ones(len(rest))).reshape(
            len(joint), -1
        ) @ first
        out[:, cut:] = np.ones(len(first)) @ table @ rest

    def add_up(self, parts: Sequence[Floats]) -> Floats:
        """For each joint state, the sum of a value for each chain's state."""
        return np.asarray(sum(part[own] for part, own in zip(parts, self.states.T, strict=True)))


layout_of = lru_cache(32)(Layout)


def _outer_sum(a: Floats, b: Floats) -> Floats:
    return (a[:, None, :, None] + b[None, :, None, :]).reshape(len(a) * len(b), -1)


class Lattice:
    """Chains side by side. A step costs O(N sum(K)) for N joint states.

    `opens` (T + 1,) marks the first step of each sequence, and the end of the data. Long data is
    cut into stretches; only the messages between them are kept, and each is worked out again on
    the way back. Memory is then O(N sqrt(T)).
    """

    def __init__(self, initial: Sequence[Floats], transition: Sequence[Floats]) -> None:
        self.layout = layout = layout_of(tuple(map(len, initial)))
        self.width = layout.width
        logs = [log(matrix) for matrix in transition]
        matrices = [reduce(_outer_sum, logs[layout.n_outer :]), *reversed(logs[: layout.n_outer])]
        self.moves, self.back = self._table(matrices), self._table([own.T for own in matrices])
        self.log_initial = np.where(layout.alive, layout.add_up([*map(log, initial)]), -np.inf)
        self._fixed = np.array([layout.alive, self.log_initial])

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
        walk = _Walk(self, evidence, opens, returns=False)
        for _ in walk.forwards():
            pass
        return walk.scores

    def filter(self, evidence: Evidence, opens: Array, read: Reader) -> float:
        walk = _Walk(self, evidence, opens, returns=False)
        for start, n, stretch in walk.forwards():
            alone = stretch._replace(opens=np.ones(n + 1, bool))
            tables = (self.moves, self.back, self._fixed)
            passes.backward(*tables, alone, n, walk.later, False, _NO_COUNTS, walk.work)
            read(start, stretch.messages[:n])
        return walk.total()

    def smooth(
        self, evidence: Evidence, opens: Array, read: Reader, counting: bool = False
    ) -> tuple[float, list[Floats]]:
        """The log-likelihood and, if `counting`, each chain's expected moves."""
        walk, in_logs = _Walk(self, evidence, opens, n_rows=2 * len(self.layout.axes) + 1), False
        n_rows, n_columns = self.moves.table.shape
        counts = np.zeros((n_rows + self.layout.n_inner, n_columns)) if counting else _NO_COUNTS
        for start, n, stretch in walk.backwards():
            tables = (self.moves, self.back, self._fixed)
            in_logs = passes.backward(*tables, stretch, n, walk.later, in_logs, counts, walk.work)
            read(start, stretch.messages[:n])
        return walk.total(), self._by_chain(counts) if counting else []

    def _by_chain(self, counts: Floats) -> list[Floats]:
        layout = self.layout
        inner, *outer = (counts[top : top + k, :k] for k, top in layout.axes[:, [SIZE, TOP]])
        states = layout.states[: layout.n_inner].T
        owners = [np.eye(k)[own] for k, own in zip(layout.sizes, states, strict=True)]
        return [*outer[::-1], *(own.T @ inner @ own for own in owners[layout.n_outer :])]

    def viterbi(self, evidence: Evidence, opens: Array) -> tuple[Ints, float]:
        """The best path through the joint states, (T,), and its score."""
        walk, path = _Walk(self, evidence, opens, best=True), np.zeros(len(opens), np.int64)
        for start, n, stretch in walk.backwards():
            passes.best_back(self.back, stretch, n, path[start:], walk.work)
        return path[:-1], walk.total()

    def draw(
        self, evidence: Evidence, opens: Array, n_paths: int, rng: np.random.Generator
    ) -> tuple[Ints, float]:
        """Paths through the joint states from their posterior, (n, T), and the log-likelihood."""
        walk, paths = _Walk(self, evidence, opens), np.zeros((n_paths, len(opens)), np.int64)
        for start, n, stretch in walk.backwards():
            for path in paths[:, start:]:
                passes.draw_back(self.back, self._fixed, stretch, rng.random(n), path, walk.work)
        return paths[:, :-1], walk.total()


class _Walk:
    """The forward messages of one stretch after another."""

    def __init__(
        self,
        lattice: Lattice,
        evidence: Evidence,
        opens: Array,
        *,
        best: bool = False,
        returns: bool = True,
        n_rows: int = 2,
    ) -> None:
        self._lattice, self._evidence, self._opens = lattice, evidence, opens
        self._best, self._returns = best, returns
        n_steps, width = len(opens) - 1, lattice.width
        length = max(_STRETCH_NUMBERS // width, math.isqrt(n_steps) if returns else 1)
        if returns and n_steps * width <= _UNCUT_NUMBERS:
            length = n_steps
        self._length = length = max(1, min(length, n_steps))
        shapes = [(length + 1, width)] * 3 + [(2, width), (n_rows, width), (length + 1,)]
        *self._rows, self.later, self.work, self._peaks = scratch("lattice", *shapes)
        self._in_logs = np.ones(length + 1, bool)
        self._checkpoints: list[tuple[int, Floats, bool]] = []
        self.scores = np.empty(n_steps)

    def _run(self, start: int, message: Floats, in_logs: bool) -> tuple[int, int, passes.Stretch]:
        lattice, (logs, evidence, messages) = self._lattice, self._rows
        n, seen = (min(self._length + more, len(self.scores) - start) for more in (0, 1))
        self._evidence(start, start + seen, logs[:seen])
        passes.absorb(logs[:seen], lattice._fixed, evidence, self._peaks, not self._best)
        messages[0], self._in_logs[0] = message, in_logs
        stretch = passes.Stretch(logs, evidence, messages, self._in_logs, self._opens[start:])
        run = passes.forward_best if self._best else passes.forward
        run(lattice.moves, lattice._fixed, stretch, n, self._peaks, self.work)
        self.scores[start : start + n] = self._peaks[:n]
        return start, n, stretch

    def forwards(self) -> Iterator[tuple[int, int, passes.Stretch]]:
        message, in_logs = self._lattice.log_initial, True
        with Progress() as progress:
            for start in range(0, len(self.scores), self._length):
                if self._returns:
                    self._checkpoints.append((start, message, in_logs))
                _, n, stretch = done = self._run(start, message, in_logs)
                message, in_logs = stretch.messages[n].copy(), bool(stretch.in_logs[n])
                progress.update("forwards: step {:,} of {:,}", start, len(self.scores))
                yield done

    def backwards(self) -> Iterator[tuple[int, int, passes.Stretch]]:
        last = list(self.forwards())[-1:]
        self.total()
        yield from last
        with Progress() as progress:
            for checkpoint in reversed(self._checkpoints[:-1]):
                progress.update("backwards: step {:,} of {:,}", checkpoint[0], len(self.scores))
                yield self._run(*checkpoint)

    def total(self) -> float:
        total = float(self.scores.sum())
        if not total > -np.inf:
            raise Impossible(int(self.scores.argmin()))
        return total
