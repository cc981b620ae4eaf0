"""The four arithmetics in which the one recursion runs, and the steps that each must supply.

A ring holds the transition matrices of one direction of time, and the initial distribution,
in its own number format. A message is one row of a matrix, in that format, padded with
impossible states.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.jit import generic, inlined, version
from latens.simd import Vector, any_above, group_of, larger, largest, load, store


class DenseSum(NamedTuple):
    """Plain probabilities, rescaled when needed. Fast, and reports when it may be inexact."""

    panels: Floats
    initial: Floats
    n_states: int


class DenseMax(NamedTuple):
    """Logarithms under (max, +)."""

    panels: Floats
    initial: Floats
    n_states: int
    arrivals: Floats
    """Row `action * K + j` holds the log-probabilities of the moves into j."""


class SparseSum(NamedTuple):
    """Probabilities m 2^e, each with an exponent of its own, which cannot underflow.

    A row holds all mantissas, then all exponents. A slot holds one move into each state of a
    group; those of group g are `starts[action, g] : starts[action, g + 1]`. In the first, the
    states stay. In the others, they come from `sources[slot]`: all the same one, if `shared`.
    """

    starts: Ints
    sources: Array
    shared: bool
    weights: Floats
    initial: Floats
    n_states: int


class SparseMax(NamedTuple):
    """Logarithms under (max, +), in the slots of `SparseSum`."""

    starts: Ints
    sources: Array
    shared: bool
    weights: Floats
    initial: Floats
    n_states: int


Ring: TypeAlias = DenseSum | DenseMax | SparseSum | SparseMax


class Pass(NamedTuple):
    """What one sweep reads and writes; all have a row for each step, and may be the same array.

    Forwards, `messages` receives alpha, and `shift` the logarithms of the factors divided out.
    Backwards, it receives evidence times beta, and `joint` receives `alpha` times beta.
    """

    evidence: Floats
    messages: Floats
    alpha: Floats
    joint: Floats
    shift: Floats
    backward: bool


# Columns of the table of windows: rows FIRST:END are swept, and rows START:STOP are wanted.
FIRST, START, STOP, END = range(4)

LOG_DRIFT = 256.0
"""Logarithmic messages are centred again before they grow large enough to lose digits."""


@generic
def absorb(ring: Ring, evidence: Floats, shift: Floats) -> None:
    """Turn log-densities into the ring's format in place, less a `shift` for each row."""
    shift[:] = 0.0


@generic
def begin(ring: Ring, p: Pass, t: int, from_initial: bool) -> bool:
    """Write a window's first message. This and both `advance`s return whether it is exact."""
    raise NotImplementedError


@generic
def advance(ring: Ring, p: Pass, action: int, previous: int, t: int) -> bool:
    """Write message `t` from message `previous`."""
    raise NotImplementedError


@generic
def advance_four(ring: Ring, p: Pass, step: int, t0: int, t1: int, t2: int, t3: int) -> bool:
    """Advance four windows at once, so that none waits for its own last result."""
    for t in (t0, t1, t2, t3):
        advance(ring, p, 0, t - step, t)
    return True


@generic
def log_total(ring: Ring, messages: Floats, t: int) -> float:
    """The logarithm of the ring's sum over a message."""
    raise NotImplementedError


@generic
def log_entry(ring: Ring, messages: Floats, t: int, state: int) -> float:
    return float(messages[t, state])


@generic
def flatten(ring: Ring, messages: Floats, t: int) -> float:
    """Make a message plain numbers, in place. Returns the power of two divided out."""
    return 0.0


@generic
def divide(ring: Ring, messages: Floats, t: int, reciprocal: float, power: float) -> None:
    """Multiply a message by `reciprocal` 2^-`power`."""
    raise NotImplementedError


@generic
def predecessor(ring: Ring, messages: Floats, t: int, action: int, state: int) -> int:
    """The state at `t` on the best path to `state` at the next step; itself, in a tie."""
    raise NotImplementedError


@inlined
def width_of(ring: Ring) -> int:
    return (ring.n_states + GROUP - 1) & -GROUP


@inlined
def row_max(rows: Floats, t: int, start: int, stop: int) -> float:
    top = group_of(-np.inf)
    for j in range(start, stop, GROUP):
        top = larger(load(rows, t, j), top)
    return largest(top)


@inlined
def centre(rows: Floats, t: int, start: int, stop: int) -> float:
    """Subtract their maximum from some logarithms, unless all are -inf, and return it."""
    top = row_max(rows, t, start, stop)
    finite = top if top > -np.inf else 0.0
    for j in range(start, stop, GROUP):
        store(rows, t, j, load(rows, t, j) - finite)
    return top


@inlined
def has_drifted(top: Vector) -> bool:
    return any_above(top, LOG_DRIFT) | (not any_above(top, -LOG_DRIFT))


@version(log_total, DenseMax, SparseMax)
def _best_score(ring: Ring, messages: Floats, t: int) -> float:
    return row_max(messages, t, 0, width_of(ring))
