"""One chain's transitions, applied to a message along that chain's axis."""

import math
from typing import Any, NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import generic, inlined, kernel, version
from latens.math_kernels import flushed_exp, logarithm
from latens.simd import (
    LANES,
    Vector,
    fill,
    group_of,
    item,
    join,
    lanes_of,
    larger,
    load,
    load_like,
    multiply_add,
    store,
)

SIZE, STRIDE, PERIOD, TOP = range(4)


class Moves(NamedTuple):
    axes: Ints
    """A row for each axis, the inner group first: SIZE, STRIDE, PERIOD, and its matrix's TOP."""
    table: Floats
    """The axes' matrices, one under another."""
    logs: Floats


class Sum(NamedTuple):
    """Probabilities."""

    unused: int = 0


class Max(NamedTuple):
    """Logarithms under (max, +)."""

    unused: int = 0


class BelowMax(NamedTuple):
    """Turns the maxima that `Max` left in the target into logarithms of sums."""

    unused: int = 0


@generic
def _nothing(ring: Any, like: Vector) -> Vector:
    return fill(like, 0.0)


@version(_nothing, Max)
def _least(ring: Any, like: Vector) -> Vector:
    return fill(like, -math.inf)


@generic
def _gather(ring: Any, so_far: Vector, x: Vector, a: float, old: Vector) -> Vector:
    return multiply_add(x, a, so_far)


@version(_gather, Max)
def _gather_max(ring: Any, so_far: Vector, x: Vector, a: float, old: Vector) -> Vector:
    return larger(x + a, so_far)


@version(_gather, BelowMax)
def _gather_below(ring: Any, so_far: Vector, x: Vector, a: float, old: Vector) -> Vector:
    return so_far if a == -math.inf else so_far + flushed_exp(x + a - old)


@generic
def _result(ring: Any, gathered: Vector, old: Vector) -> Vector:
    return gathered


@version(_result, BelowMax)
def _result_below(ring: Any, gathered: Vector, old: Vector) -> Vector:
    return logarithm(gathered) + old


@inlined
def _inner(
    ring: Any, like: Vector, table: Floats, work: Floats, rows: Any, axis: Any, at: int
) -> None:
    size, period, base = axis[SIZE], axis[PERIOD], 0
    while base < work.shape[1]:
        old, gathered = load_like(like, work, rows[1], base + at), _nothing(ring, like)
        for i in range(size):
            moves = load_like(like, table, i, at)
            gathered = _gather(ring, gathered, moves, item(work, rows[0], base + i), old)
        store(work, rows[1], base + at, _result(ring, gathered, old))
        base += period


@inlined
def _outer(
    ring: Any, like: Vector, table: Floats, work: Floats, rows: Any, axis: Any, at: int
) -> None:
    size, stride, period, top = axis
    while at < work.shape[1]:
        for j in range(size):
            old, gathered = load_like(like, work, rows[1], at + j * stride), _nothing(ring, like)
            for i in range(size):
                x = load_like(like, work, rows[0], at + i * stride)
                gathered = _gather(ring, gathered, x, item(table, top + i, j), old)
            store(work, rows[1], at + j * stride, _result(ring, gathered, old))
        at += period


@inlined
def _strip(
    ring: Any, like: Vector, table: Floats, work: Floats, rows: Any, axis: Any, at: int
) -> None:
    if axis[STRIDE] == 1:
        _inner(ring, like, table, work, rows, axis, at)
    else:
        _outer(ring, like, table, work, rows, axis, at)


@inlined
def axis_of(axes: Ints, axis: int) -> tuple[int, int, int, int]:
    return axes[axis, SIZE], axes[axis, STRIDE], axes[axis, PERIOD], axes[axis, TOP]


@inlined
def spread(ring: Any, axes: Ints, table: Floats, axis: int, work: Floats, rows: Any) -> None:
    """Move along one axis, from the first of two `rows` of `work` into the second.

    Where a span is no multiple of the vectors' width, the last vector overlaps the one before.
    """
    own = axis_of(axes, axis)
    span, at = own[STRIDE] if axis else own[PERIOD], 0
    while at < span:
        if span - at >= LANES or (span > LANES and span - at > GROUP):
            _strip(ring, lanes_of(0.0), table, work, rows, own, min(at, span - LANES))
            at += LANES
        elif span - at >= 2 * GROUP:
            _strip(ring, join(group_of(0.0), group_of(0.0)), table, work, rows, own, at)
            at += 2 * GROUP
        else:
            _strip(ring, group_of(0.0), table, work, rows, own, at)
            at += GROUP


@kernel
def spread_logs(moves: Moves, axis: int, work: Floats, rows: Any, summing: bool) -> None:
    spread(Max(0), moves.axes, moves.logs, axis, work, rows)
    own = axis_of(moves.axes, axis)
    # Narrow vectors are enough here, and compile much sooner.
    for at in range(0, (own[STRIDE] if axis else own[PERIOD]) if summing else 0, GROUP):
        _strip(BelowMax(0), group_of(0.0), moves.logs, work, rows, own, at)


@kernel
def move_logs(moves: Moves, work: Floats, summing: bool) -> int:
    """Move row 0 of `work` along all axes. Returns the row that holds the result."""
    for axis in range(len(moves.axes)):
        spread_logs(moves, axis, work, (axis & 1, 1 - (axis & 1)), summing)
    return len(moves.axes) & 1


@inlined
def ways_into(back: Moves, state: int, in_logs: bool, out: Floats, row: int) -> None:
    """The probability of moving from each joint state into `state`."""
    table = back.logs if in_logs else back.table
    for axis in range(len(back.axes)):
        size, stride, period, top = axis_of(back.axes, axis)
        own = state if len(back.axes) == 1 else state % period // stride
        if axis == 0:
            for at in range(0, period, GROUP):
                store(out, row, at, load(table, own, at))
            continue
        for i in range(size - 1, -1, -1):
            a = item(table, top + own, i)
            for at in range(0, stride, GROUP):
                x = load(out, row, at)
                store(out, row, i * stride + at, x + a if in_logs else x * a)
