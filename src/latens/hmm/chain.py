"""The hidden part of an HMM: the initial distribution and the transitions."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import GROUP, Array, Floats, Ints, log, pad_columns, read_only
from latens.emissions import Categorical
from latens.emissions.count_kernels import update_rows
from latens.errors import DataError, ModelError, RowError
from latens.hmm.kernels import counts, sampling
from latens.hmm.kernels.rings import DenseMax, DenseSum, Ring, SparseMax, SparseSum
from latens.hmm.pattern import Pattern
from latens.sequences import Sequences

NO_ACTIONS: Ints = read_only(np.empty(0, np.int64))


class Form(NamedTuple):
    """How the user gave the transitions, and gets them back."""

    is_sparse: bool = False
    actions: tuple[Any, ...] | None = None


class Chain:
    """A Markov chain, as the probabilities of the moves in a `Pattern`."""

    def __init__(self, initial: Floats, pattern: Pattern, moves: Floats, form: Form) -> None:
        self.initial, self.pattern, self.moves, self.form = initial, pattern, moves, form
        self.n_states = pattern.n_states
        self._rings: dict[tuple[type, bool], Ring] = {}

    @classmethod
    def checked(cls, initial: ArrayLike, transition: Any) -> "Chain":
        start = checks.distributions("initial", initial, 1)
        matrices, actions = _by_action(transition)
        n_states = len(start)
        names = ["transition"] if actions is None else [f"transition[{a!r}]" for a in actions]
        entries = [_entries(*pair, n_states) for pair in zip(names, matrices, strict=True)]
        rows = np.concatenate([a * n_states + part[0] for a, part in enumerate(entries)])
        targets = np.concatenate([part[1] for part in entries])
        moves = np.concatenate([part[2] for part in entries])
        lowest = np.zeros(len(matrices) * n_states)
        lowest[rows[moves < 0]] = moves[moves < 0]
        divisors = checks.row_divisors(
            np.bincount(rows, moves, len(lowest)).astype(np.float64),
            lowest,
            lambda row: f"{names[row // n_states]} row {row % n_states}",
        )
        pattern = Pattern(len(matrices), n_states, rows, targets)
        form = Form(any(map(_is_sparse, matrices)), actions)
        return cls(start.copy(), pattern, moves / divisors[rows], form)

    @cached_property
    def matrices(self) -> Any:
        """One matrix for each action, dense or sparse as they were given."""
        pattern, n = self.pattern, self.n_states
        if self.form.is_sparse:
            from scipy.sparse import csr_array

            parts = (self.moves, pattern.targets, pattern.row_starts)
            stacked = csr_array(parts, shape=(pattern.n_actions * n, n))
            matrices = tuple(stacked[a * n : (a + 1) * n] for a in range(pattern.n_actions))
            for matrix in matrices:
                matrix.data.setflags(write=False)
            return matrices
        dense = np.zeros((pattern.n_actions, n, n))
        dense[pattern.actions, pattern.sources, pattern.targets] = self.moves
        return read_only(dense)

    def ring(self, kind: type, backward: bool = False) -> Ring:
        ring = self._rings.get((kind, backward))
        if ring is None:
            build = self._dense_ring if kind in (DenseSum, DenseMax) else self._sparse_ring
            ring = self._rings[kind, backward] = build(kind, backward)
        return ring

    def _dense_ring(self, kind: type, backward: bool) -> Ring:
        pattern, n = self.pattern, self.n_states
        panels = pattern.blank_panels.copy()
        panels.ravel()[pattern.panel_cells(backward)] = self.moves
        initial = np.zeros((1, pattern.width))
        if not backward:
            initial[0, :n] = self.initial
        if kind is DenseSum:
            return DenseSum(panels, initial, n)
        panels = log(panels)
        arrivals = np.full((pattern.n_actions * n, pattern.width), -np.inf)
        log_moves = panels.ravel()[pattern.panel_cells(backward)]
        arrivals[pattern.actions * n + pattern.targets, pattern.sources] = log_moves
        return DenseMax(panels, log(initial), n, arrivals)

    def _sparse_ring(self, kind: type, backward: bool) -> Ring:
        slots = self.pattern.slots(backward)
        weights = np.zeros((len(slots.sources), GROUP))
        weights[slots.slot, slots.lane] = self.moves
        initial = pad_columns(self.initial[None], 0.0)
        convert = log if kind is SparseMax else _split
        ring: Ring = kind(*slots[:3], convert(weights), convert(initial), self.n_states)
        return ring

    def count_moves(
        self, ring: Ring, windows: Ints, actions: Ints, alpha: Floats, later: Floats, strip: Floats
    ) -> Floats:
        """The expected number of times that each allowed move is made."""
        pattern = self.pattern
        if isinstance(ring, SparseSum):
            slots = pattern.slots(False)
            by_slot = np.zeros((len(slots.sources), GROUP))
            counts.count_sparse(ring, windows, actions, alpha, later, by_slot)
            return by_slot[slots.slot, slots.lane]
        sums = np.zeros((pattern.n_actions * pattern.width, pattern.width))
        counts.count_dense(windows, actions, alpha, later, strip, sums)
        return sums.take(pattern.count_cells) * self.moves

    def maximize(self, first_states: Floats, moves: Floats, strength: float) -> "Chain":
        """The M-step. Zeros stay zeros, and a row that nothing informs stays as it is."""
        pattern, n = self.pattern, self.n_states
        initial, updated = np.empty(n), np.empty(len(moves))
        update_rows(first_states, pattern.one_row, strength / n, self.initial, initial)
        update_rows(moves, pattern.row_starts, strength / len(moves), self.moves, updated)
        return Chain(initial, pattern, updated, self.form)

    def step(self, probs: Floats, action: int) -> Floats:
        """Where the chain is one step after `probs`."""
        return np.asarray(probs @ self.matrices[action])

    def probability_of(self, actions: Ints | int, sources: Ints, targets: Ints) -> Floats:
        n = self.n_states
        allowed = self.pattern.rows * n + self.pattern.targets
        wanted = (actions * n + sources) * n + targets
        places = np.minimum(np.searchsorted(allowed, wanted), len(allowed) - 1)
        return np.where(allowed[places] == wanted, self.moves[places], 0.0)

    def sample(self, n_steps: int, actions: Ints, rng: np.random.Generator) -> Ints:
        path, pattern = np.empty(n_steps, np.int64), self.pattern
        path[:1] = rng.choice(self.n_states, p=self.initial)
        matrix = (pattern.row_starts, pattern.targets, self.moves)
        sampling.walk(*matrix, self.n_states, actions, rng.random(n_steps), path)
        return path


def action_column(data: Sequences, name: str | None, skip_first: bool) -> tuple[Array, Ints]:
    """The actions that drive a move, and their rows. The first of a sequence drives nothing."""
    values = data.inputs.get(name, data.inputs.get(None))
    if values is None:
        raise DataError(
            "this model has a transition matrix for each action; pass inputs, as an array or "
            f"with a column {name!r}"
        )
    if values.size != len(values):
        raise DataError(f"inputs has shape {values.shape}, but each step has one action")
    rows = np.arange(len(values))
    if skip_first:
        rows = np.delete(rows, data.filled_offsets[:-1])
    return values.reshape(-1)[rows], rows


def read_actions(
    data: Sequences, actions: tuple[Any, ...] | None, name: str, skip_first: bool = True
) -> Ints:
    """Each step's action, as an index into `actions`."""
    if actions is None:
        if None in data.inputs:
            raise DataError("inputs were given, but this model has only one transition matrix")
        return NO_ACTIONS
    values, rows = action_column(data, name, skip_first)
    codes = np.zeros(data.n_steps, np.int64)
    try:
        codes[rows] = Categorical.uniform(actions).encode(values)
    except RowError as error:
        problem = error.problem.replace("the symbol", "the action", 1)
        raise RowError(problem, int(rows[error.row])) from None
    for row in np.flatnonzero(codes == len(actions))[:1]:
        raise RowError("the action is missing", int(row))
    return read_only(codes)


def _split(values: Floats) -> Floats:
    mantissas, exponents = np.frexp(values)
    return np.hstack([2 * mantissas, np.where(values > 0, exponents - 1.0, -np.inf)])


def _is_sparse(matrix: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(matrix))


def _by_action(transition: Any) -> tuple[list[Any], tuple[Any, ...] | None]:
    if isinstance(transition, Mapping) and transition and not _is_sparse(transition):
        actions = checks.labels("the actions of transition", transition, len(transition))
        return list(transition.values()), actions
    if _is_sparse(transition):
        return [transition], None
    if not (isinstance(transition, list | tuple) and any(map(_is_sparse, transition))):
        transition = checks.numbers_of("transition", transition, 2, 3)
        if transition.ndim == 2:
            return [transition], None
    return list(transition), tuple(range(len(transition)))


def _entries(name: str, matrix: Any, n_states: int) -> tuple[Ints, Ints, Floats]:
    """The rows, columns and values of a matrix's non-zeros, in row-major order."""
    if not _is_sparse(matrix):
        matrix = checks.numbers_of(name, matrix, 2)
    if matrix.shape != (n_states, n_states):
        raise ModelError(f"{name} has shape {matrix.shape}, but initial has {n_states} states")
    if not _is_sparse(matrix):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    compressed = matrix.tocsr().astype(np.float64)
    compressed.sum_duplicates()
    compressed.eliminate_zeros()
    entries = compressed.tocoo()
    for row in entries.row[~np.isfinite(entries.data)][:1]:
        raise ModelError(f"{name} row {row} holds a value that is not finite")
    return entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data
