"""The hidden part of an HMM: the initial distribution and the transitions."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import GROUP, Array, Floats, Ints, log, pad_columns, read_only
from latens.covariates import Covariates
from latens.emissions.base import Statistics
from latens.emissions.count_kernels import update_rows
from latens.emissions.proportions import updated_rows
from latens.errors import ModelError
from latens.hmm.kernels import counts, sampling
from latens.hmm.kernels.rings import DenseMax, DenseSum, Ring, SparseMax, SparseSum
from latens.hmm.pattern import Pattern
from latens.hmm.steps import NONE, read_actions
from latens.parameters import NOTHING, Known, Parameter, prefixed, unprefixed
from latens.sequences import Sequences


class Form(NamedTuple):
    """How the user gave the transitions, and gets them back."""

    is_sparse: bool = False
    actions: tuple[Any, ...] | None = None


class Transition(checks.Frozen, ABC):
    """Transitions that are more than matrices."""

    n_states: int

    @abstractmethod
    def chain(self, initial: Floats) -> "Chain": ...

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @abstractmethod
    def learnable(self) -> dict[str, Parameter]: ...

    @abstractmethod
    def reordered(self, order: Ints) -> Self: ...

    def replace(self, changes: Mapping[str, Any]) -> Self:
        return type(self)(**{**self.parameters(), **changes})


class Chain:
    """A Markov chain, as the probabilities of the moves in a `Pattern`.

    `moves` is flat, or has a row for each of some steps. An "action" then counts those rows.
    """

    is_plain: ClassVar[bool] = True
    covariates: tuple[Covariates, ...] = ()
    owners: Ints | None = None
    """Where the model's states are cut into stages: the state of each. The first K open them."""

    def __init__(self, initial: Floats, pattern: Pattern, moves: Floats, form: Form) -> None:
        self.initial, self.pattern, self.moves, self.form = initial, pattern, moves, form
        self.n_states = pattern.n_states
        self._rings: dict[tuple[type, bool], Ring] = {}

    @classmethod
    def checked(cls, initial: ArrayLike, transition: Any) -> "Chain":
        start = checks.distributions("initial", initial, 1)
        n_states = len(start)
        if isinstance(transition, Transition):
            if transition.n_states != n_states:
                raise ModelError(
                    f"transition has {transition.n_states} states, but initial has {n_states}"
                )
            return transition.chain(start.copy())
        matrices, actions = _by_action(transition)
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
        return Chain(start.copy(), pattern, moves / divisors[rows], form)

    @property
    def opening(self) -> Floats:
        """The initial distribution over the model's states."""
        return self.initial

    @property
    def transition(self) -> Any:
        """As `HMM` takes it."""
        actions = self.form.actions
        return (
            self.matrices[0] if actions is None else dict(zip(actions, self.matrices, strict=True))
        )

    def learnable(self) -> dict[str, Parameter]:
        initial = {"initial": Parameter(read_only(self.opening), "simplex", None)}
        if not self.is_plain:
            return initial | prefixed("transition.", self.transition.learnable())
        by_action = self.form.actions is not None
        matrices = self.matrices if by_action else self.matrices[0]
        return initial | {"transition": Parameter(matrices, "simplex", int(by_action))}

    def replace(self, changes: Mapping[str, Floats]) -> "Chain":
        """The same, with other values for some of `learnable`, but the same zeros."""
        initial, pattern = np.array(changes.get("initial", self.opening)), self.pattern
        if not self.is_plain:
            transition: Transition = self.transition.replace(unprefixed("transition.", changes))
            return transition.chain(initial)
        moves = self.moves
        if "transition" in changes:
            moves = changes["transition"].reshape(-1, self.n_states)[pattern.rows, pattern.targets]
        return Chain(initial, pattern, moves, self.form)

    def read(self, data: Sequences, action: str, skip_first: bool = True) -> Array:
        """What drives the move into each step; nothing, for a single matrix."""
        actions = self.form.actions
        return NONE if actions is None else read_actions(data, actions, action, skip_first)

    def over(self, drivers: Array) -> tuple["Chain", Ints]:
        """A chain for some steps, and each one's action in it."""
        return self, drivers

    def columns(self, best_path: bool) -> int:
        """The numbers that a pass holds for each step."""
        return self.pattern.width * (1 if self.pattern.sums_densely or best_path else 2)

    @property
    def step_cost(self) -> float:
        return self.pattern.step_cost

    def fold(self, values: Floats) -> Floats:
        """Add up the stages of each state, along the last axis."""
        return values

    @property
    def table(self) -> tuple[Ints, Ints, Floats]:
        """The moves in compressed rows, as the kernels in `stepping` take them."""
        moves = self.moves.reshape(-1, len(self.pattern.targets))
        return self.pattern.row_starts, self.pattern.targets, moves

    def _placed(self, blank: Floats, cells: Ints, values: Floats) -> Floats:
        """Copies of `blank`, one after another, each with a row of `values` in its `cells`."""
        if values.ndim == 1:
            placed = blank.copy()
            placed.ravel()[cells] = values
            return placed
        placed = np.empty((len(values), blank.size))
        counts.place(blank.reshape(1, -1), cells, values, placed)
        return placed.reshape(-1, *blank.shape[1:])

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
        dense = np.zeros((*self.moves.shape[:-1], pattern.n_actions * n, n))
        dense[..., pattern.rows, pattern.targets] = self.moves
        return read_only(dense.reshape(-1, n, n))

    def ring(self, kind: type, backward: bool = False) -> Ring:
        ring = self._rings.get((kind, backward))
        if ring is None:
            build = self._dense_ring if kind in (DenseSum, DenseMax) else self._sparse_ring
            ring = self._rings[kind, backward] = build(kind, backward)
        return ring

    def _dense_ring(self, kind: type, backward: bool) -> Ring:
        pattern, n, cells = self.pattern, self.n_states, self.pattern.panel_cells(backward)
        initial = np.zeros((1, pattern.width))
        if not backward:
            initial[0, :n] = self.initial
        if kind is DenseSum:
            return DenseSum(self._placed(pattern.blank_panels, cells, self.moves), initial, n)
        panels = self._placed(log(pattern.blank_panels), cells, log(self.moves))
        return DenseMax(panels, log(initial), n, log(self.arrivals()))

    def arrivals(self) -> Floats:
        """Row `action * K + j` holds the probabilities of the moves into j, padded."""
        pattern = self.pattern
        nowhere = np.zeros((pattern.n_actions * self.n_states, pattern.width))
        return self._placed(nowhere, pattern.arrival_cells, self.moves)

    def _sparse_ring(self, kind: type, backward: bool) -> Ring:
        starts, sources, shared, slot, lane = self.pattern.slots(backward)
        weights = self._placed(np.zeros(sources.shape), slot * GROUP + lane, self.moves)
        if self.moves.ndim == 2:
            starts = starts + len(sources) * np.arange(len(self.moves))[:, None]
            sources = np.tile(sources, (len(self.moves), 1))
        initial = pad_columns(self.initial[None], 0.0)
        convert = log if kind is SparseMax else _split
        ring: Ring = kind(
            starts, sources, shared, convert(weights), convert(initial), self.n_states
        )
        return ring

    def count_moves(
        self, ring: Ring, windows: Ints, actions: Ints, alpha: Floats, later: Floats, strip: Floats
    ) -> Floats:
        """The expected number of times that each allowed move is made, shaped like `moves`."""
        pattern, copies = self.pattern, self.moves.shape[:-1]
        if isinstance(ring, SparseSum):
            slots, by_slot = pattern.slots(False), np.zeros(ring.sources.shape)
            counts.count_sparse(ring, windows, actions, alpha, later, by_slot)
            return by_slot.reshape(*copies, -1).take(slots.slot * GROUP + slots.lane, -1)
        sums = np.zeros((math.prod(copies) * pattern.n_actions * pattern.width, pattern.width))
        counts.count_dense(windows, actions, alpha, later, strip, sums)
        return sums.reshape(*copies, -1).take(pattern.count_cells, -1) * self.moves

    def attuned(self, drivers: Array) -> "Chain":
        """The same chain, ready to learn from these steps."""
        return self

    def statistics(self, made: Floats, steps: "Chain", drivers: Array) -> Statistics:
        """Additive statistics, from the moves that were `made` in a chain that `over` gave."""
        return made

    def maximize(
        self, first_states: Floats, moves: Statistics, strength: float, known: Known = NOTHING
    ) -> "Chain":
        """The M-step. Zeros stay zeros, and a row that nothing informs stays as it is."""
        pattern, updated = self.pattern, np.empty(len(self.moves))
        belief = known.get("transition")
        if belief is not None and belief.values is not None:
            values = belief.values.reshape(self.n_states, pattern.n_actions, -1)
            believed = values[pattern.sources, pattern.actions, pattern.targets]
            moves = moves + belief.weights[pattern.sources] * believed
        update_rows(moves, pattern.row_starts, strength / len(moves), self.moves, updated)
        if belief is not None:
            updated = np.where(belief.frozen[pattern.sources], self.moves, updated)
        return Chain(
            self._updated_opening(first_states, strength, known), pattern, updated, self.form
        )

    def _updated_opening(self, first_states: Floats, strength: float, known: Known) -> Floats:
        old = self.opening
        if "initial" in known:
            seen = first_states[None, : len(old)]
            return updated_rows("initial", seen, old[None], strength, known).ravel()
        new = np.empty(len(old))
        update_rows(first_states, _one_row(len(old)), strength / len(old), old, new)
        return new

    def step(self, probs: Floats, action: int) -> Floats:
        """Where the chain is one step after `probs`."""
        return np.asarray(probs @ self.matrices[action])

    def step_each(self, probs: Floats, actions: Ints) -> Floats:
        """As `step`, where each row of `probs` has its own action, if there are any."""
        if self.moves.ndim == 2:
            return np.asarray(np.einsum("ti,tij->tj", probs, self.matrices[actions]))
        moved = np.empty_like(probs)
        for action in range(self.pattern.n_actions):
            rows = actions == action if len(actions) else slice(None)
            moved[rows] = self.step(probs[rows], action)
        return moved

    def stages_along(self, path: Ints, offsets: Ints) -> Ints:
        """The stages that a path of states goes through."""
        return path

    def probability_of(self, actions: Ints | int, sources: Ints, targets: Ints) -> Floats:
        n, (copy, action) = self.n_states, np.divmod(actions, self.pattern.n_actions)
        allowed = self.pattern.rows * n + self.pattern.targets
        wanted = (action * n + sources) * n + targets
        places = np.minimum(np.searchsorted(allowed, wanted), len(allowed) - 1)
        return np.where(allowed[places] == wanted, self.table[2][copy, places], 0.0)

    def sample(self, n_steps: int, actions: Ints, rng: np.random.Generator) -> Ints:
        path = np.empty(n_steps, np.int64)
        path[:1] = rng.choice(self.n_states, p=self.initial)
        sampling.walk(*self.table, self.n_states, actions, rng.random(n_steps), path)
        return self.states_of(path)

    def states_of(self, stages: Ints) -> Ints:
        return stages if self.owners is None else self.owners[stages]


@cache
def _one_row(size: int) -> Ints:
    return np.array([0, size])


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
