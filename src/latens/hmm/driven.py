"""Transitions that covariates drive."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.covariates import Covariates, Scales
from latens.emissions import newton
from latens.emissions.base import Statistics
from latens.errors import ModelError
from latens.hmm.chain import Chain, Form, Transition
from latens.hmm.kernels import logistic
from latens.hmm.pattern import Pattern
from latens.parameters import NOTHING, Known, Parameter
from latens.sequences import Sequences, as_sequences, named_columns

MOST_STATES = 32
_BLOCK_ROWS = 32


class LogisticTransition(Transition):
    """The move from i to j has the log-odds `intercepts[i, j] + coefficients[i, j] x`.

    x is the row of the inputs at the step moved into. `coefficients` is (K, K) for one input, or
    (K, K, P), and `inputs` names the columns. Only differences within a row matter, so learning
    leaves the entries for staying as they are; zeros are usual. `allowed` (K, K) rules moves out.

    >>> weather = LogisticTransition([[0, -2], [-1, 0]], [[0, 2], [0, 0]])
    >>> weather.matrices([0.0, 1.0])[:, 0].round(2)
    array([[0.88, 0.12],
           [0.5 , 0.5 ]])
    """

    intercepts: Floats
    coefficients: Floats
    allowed: Array
    _inputs: Covariates
    _pattern: Pattern

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        inputs: Iterable[str] | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        levels = checks.numbers_of("intercepts", intercepts, 2)
        slopes, n = checks.numbers_of("coefficients", coefficients, 2, 3), len(levels)
        if levels.shape != (n, n) or slopes.shape[:2] != (n, n):
            raise ModelError(
                f"intercepts has shape {levels.shape} and coefficients {slopes.shape}; they must "
                "be (states, states), and the same or (states, states, inputs)"
            )
        if n > MOST_STATES:
            raise ModelError(f"covariates can drive at most {MOST_STATES} states, not {n}")
        mask = checks.allowed_moves("allowed", np.ones((n, n)) if allowed is None else allowed, n)
        vars(self).update(intercepts=levels, coefficients=slopes, allowed=mask, n_states=n)
        vars(self)["_inputs"] = Covariates.checked(slopes[0, 0].size, inputs)
        vars(self)["_pattern"] = Pattern(1, n, *map(np.ascontiguousarray, np.nonzero(mask)))

    @property
    def inputs(self) -> tuple[str, ...] | None:
        return self._inputs.names

    def matrices(self, inputs: Any) -> Floats:
        """The transition matrix for each row of `inputs`, (T, K, K)."""
        columns = named_columns(inputs)
        steps = as_sequences(np.empty((max(map(len, columns.values()), default=0), 0)), columns)
        chain = self.chain(np.empty(self.n_states))
        with steps.naming_rows():
            return np.array(chain.over(chain.read(steps, "", skip_first=False))[0].matrices)

    def chain(self, initial: Floats) -> "DrivenChain":
        return DrivenChain(initial, self)

    @cached_property
    def free(self) -> Array:
        """The moves whose odds are learned, against staying or else the first allowed move."""
        free, states = self.allowed.copy(), np.arange(self.n_states)
        free[states, np.where(free.diagonal(), states, free.argmax(1))] = False
        return read_only(free)

    def parameters(self) -> dict[str, Any]:
        line = {"intercepts": self.intercepts, "coefficients": self.coefficients}
        return {**line, "inputs": self.inputs, "allowed": self.allowed}

    def learnable(self) -> dict[str, Parameter]:
        free = self.free
        slopes = np.broadcast_to(free.T, self.coefficients.T.shape).T
        return {
            "intercepts": Parameter(self.intercepts, "real", free=free),
            "coefficients": Parameter(self.coefficients, "real", free=slopes),
        }

    def reordered(self, order: Ints) -> Self:
        names = ("intercepts", "coefficients", "allowed")
        return self.replace({name: vars(self)[name][order][:, order] for name in names})

    def __repr__(self) -> str:
        return f"LogisticTransition({self.n_states} states, on {', '.join(self._inputs.labels)})"


class DrivenChain(Chain):
    is_plain = False

    def __init__(
        self, initial: Floats, transition: LogisticTransition, scales: Scales | None = None
    ) -> None:
        super().__init__(initial, transition._pattern, np.empty(0), Form())
        self._transition, self._scales = transition, scales
        self.covariates = (transition._inputs,)
        slopes = transition.coefficients.reshape(self.n_states, 1, self.n_states, -1)
        self._line = newton.Line(transition.intercepts[:, None], slopes)

    @property
    def transition(self) -> LogisticTransition:
        return self._transition

    @cached_property
    def _factors(self) -> Floats:
        factors = self._line.centred(np.zeros(1))[self.pattern.sources, 0, self.pattern.targets]
        return np.ascontiguousarray(factors)

    def read(self, data: Sequences, action: str, skip_first: bool = True) -> Floats:
        return self.covariates[0].read(data, data.filled_offsets[:-1] if skip_first else None)

    def over(self, drivers: Array) -> tuple[Chain, Ints]:
        moves = np.empty((len(drivers), len(self.pattern.targets)))
        work = np.empty((sum(self._factors.shape) - 1, min(_BLOCK_ROWS, padded(len(moves) + 1))))
        logistic.write_moves(self._factors, self.pattern.row_starts, drivers, work, moves)
        return Chain(self.initial, self.pattern, moves, self.form), read_only(np.arange(len(moves)))

    def columns(self, best_path: bool) -> int:
        return 2 * self.pattern.width**2

    @property
    def step_cost(self) -> float:
        return 4 * self.pattern.width**2

    def attuned(self, drivers: Array) -> "DrivenChain":
        return DrivenChain(self.initial, self._transition, Scales(drivers))

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        """The state and the two targets of each entry of the curvature's lower triangles."""
        free = self._transition.free
        return np.nonzero(free[:, :, None] & free[:, None] & np.tri(self.n_states, dtype=bool))

    def statistics(self, made: Floats, steps: Chain, drivers: Array) -> Statistics:
        assert self._scales is not None
        pattern, free, counts = self.pattern, self._transition.free, np.zeros(self.n_states)
        places, (state, a, b) = (
            (self._transition.allowed.cumsum() - 1).reshape(free.shape),
            self._pairs,
        )
        entries = (
            pattern.row_starts,
            places[free],
            np.column_stack([places[state, a], places[state, b]]),
        )
        if not free.any():
            return (counts,)

        def write(block: slice, slopes: Floats, bends: Floats) -> None:
            arrays = (steps.moves[block], made[block], slopes, bends, counts)
            logistic.derivatives(*entries, *arrays)

        sizes = int(free.sum()), len(state)
        return counts, *newton.gather(drivers, self._scales.centres, sizes, write)

    def maximize(
        self, first_states: Floats, moves: Statistics, strength: float, known: Known = NOTHING
    ) -> "DrivenChain":
        initial, old = self._updated_opening(first_states, strength, known), self._transition
        if len(moves) == 1:
            return DrivenChain(initial, old, self._scales)
        line = self._improved(moves, strength, known.within("transition."))
        intercepts = np.where(old.free, line.intercepts[:, 0], old.intercepts)
        slopes = np.where(old.free[:, :, None], line.coefficients[:, 0], self._line[1][:, 0])
        changes = {"intercepts": intercepts, "coefficients": slopes.reshape(old.coefficients.shape)}
        fields = vars(old) | {name: read_only(values) for name, values in changes.items()}
        return DrivenChain(initial, old._trusted(**fields), self._scales)

    def _improved(self, statistics: Statistics, strength: float, known: Known) -> newton.Line:
        counts, slopes, bends = statistics
        scales, free, n = self._scales, self._transition.free, self.n_states
        assert scales is not None
        size, (state, a, b) = slopes.shape[1], self._pairs
        gradient, curvature = np.zeros((n, n, size)), np.zeros((n, n, size, n, size))
        gradient[free] = slopes
        curvature[state, a, :, b] = curvature[state, b, :, a] = newton.squares(bends, size - 1)
        problem = newton.Quadratic(
            self._line,
            gradient[:, None],
            curvature.reshape(n, 1, n * size, n * size),
            counts[:, None],
            scales.centres[None, None, None],
        )
        known = known.rearranged(known, lambda _, own: own[:, None] if own.ndim > 1 else own)
        used = (free & (counts > 0)[:, None])[:, None, :, None] * 1.0
        return problem.shrunk(strength, scales.sizes, used).ascend(scales, known)
