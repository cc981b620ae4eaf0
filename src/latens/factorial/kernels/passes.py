"""Forward, backward and Viterbi over a stretch of steps.

Messages are probabilities that sum to about 1, and evidence under 1e-200 of its row's best is
dropped. Any result under `SAFE` might have needed what was dropped, so that step is redone in
logarithms, and its message stays in logarithms.
"""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Array, Floats, Ints
from latens.factorial.kernels.moves import (
    Moves,
    Sum,
    axis_of,
    move_logs,
    spread,
    spread_logs,
    ways_into,
)
from latens.jit import inlined, kernel
from latens.math_kernels import Exp, flushed_exp, logarithm, transform_all
from latens.simd import (
    LANES,
    any_below,
    group_of,
    item,
    lanes_of,
    larger,
    largest,
    load,
    load_like,
    multiply_add,
    smaller,
    store,
    total,
    where_positive,
)

SAFE = 1e-180
ALIVE, LOG_INITIAL = range(2)


class Stretch(NamedTuple):
    """Rows for some steps, and for the one after them."""

    logs: Floats
    """The evidence, less each row's largest."""
    evidence: Floats
    messages: Floats
    """What the steps before say of each step."""
    in_logs: Array
    opens: Array
    """Whether each step is the first of a sequence, or past the end of the data."""


@kernel
def absorb(logs: Floats, fixed: Floats, evidence: Floats, peaks: Floats, scaled: bool) -> None:
    for t in range(len(logs)):
        most = group_of(-math.inf)
        for at in range(0, logs.shape[1], GROUP):
            own = where_positive(load(fixed, ALIVE, at), load(logs, t, at), -math.inf)
            store(logs, t, at, own)
            most = larger(own, most)
        peaks[t] = peak = largest(most)
        for at in range(0, logs.shape[1], GROUP):
            own = larger(load(logs, t, at) - peak, -math.inf)
            store(logs, t, at, own)
            if scaled:
                store(evidence, t, at, own)
    if scaled:
        transform_all(Exp(0), evidence, 0, len(logs))


@kernel
def _add_logs(a: Floats, i: int, in_logs: bool, b: Floats, j: int, out: Floats, row: int) -> float:
    """A message times a row of logarithms, in logarithms less their largest, which is returned."""
    most = group_of(-math.inf)
    for at in range(0, out.shape[1], GROUP):
        own = (load(a, i, at) if in_logs else logarithm(load(a, i, at))) + load(b, j, at)
        store(out, row, at, own)
        most = larger(own, most)
    peak = largest(most)
    for at in range(0, out.shape[1], GROUP):
        store(out, row, at, larger(load(out, row, at) - peak, -math.inf))
    return peak


@kernel
def _exponentiate(work: Floats, source: int, target: int) -> float:
    sums = group_of(0.0)
    for at in range(0, work.shape[1], GROUP):
        own = flushed_exp(load(work, source, at))
        store(work, target, at, own)
        sums = sums + own
    return total(sums)


@inlined
def _multiply(a: Floats, i: int, b: Floats, j: int, out: Floats, row: int) -> float:
    wide, sums, cut = lanes_of(0.0), group_of(0.0), out.shape[1] & -LANES
    for at in range(0, cut, LANES):
        own = load_like(wide, a, i, at) * load_like(wide, b, j, at)
        store(out, row, at, own)
        wide = wide + own
    for at in range(cut, out.shape[1], GROUP):
        rest = load(a, i, at) * load(b, j, at)
        store(out, row, at, rest)
        sums = sums + rest
    return total(sums) + total(wide) if cut else total(sums)


@inlined
def _scale(source: Floats, i: int, factor: float, out: Floats, row: int) -> None:
    for at in range(0, out.shape[1], GROUP):
        store(out, row, at, load(source, i, at) * factor)


@inlined
def _weigh(
    messages: Floats, i: int, in_logs: bool, stretch: Stretch, t: int, work: Floats, row: int
) -> tuple[float, float]:
    """A message times step t's evidence. Returns its sum and the logarithm of its scale."""
    if in_logs:
        peak = _add_logs(messages, i, True, stretch.logs, t, work, row)
        return _exponentiate(work, row, row), peak
    return _multiply(messages, i, stretch.evidence, t, work, row), 0.0


@inlined
def _advance(
    moves: Moves,
    fixed: Floats,
    stretch: Stretch,
    t: int,
    messages: Floats,
    rows: tuple[int, int],
    in_logs: bool,
    work: Floats,
) -> tuple[float, float, bool]:
    """Weigh a message by step t's evidence and move it into a second row.

    Returns the evidence's probability, as a factor and a logarithm, and the new `in_logs`.
    """
    weight, peak = _weigh(messages, rows[0], in_logs, stretch, t, work, 0)
    for axis in range(len(moves.axes)):
        spread(Sum(0), moves.axes, moves.table, axis, work, (axis & 1, 1 - (axis & 1)))
    least, factor, moved = group_of(1.0), 1 / weight, len(moves.axes) & 1
    for at in range(0, work.shape[1], GROUP):
        own = load(work, moved, at)
        least = smaller(where_positive(load(fixed, ALIVE, at), own, 1.0), least)
        store(messages, rows[1], at, own * factor)
    if not any_below(least, SAFE):
        return weight, peak, False
    peak = _add_logs(messages, rows[0], in_logs, stretch.logs, t, work, 0)
    weight = _exponentiate(work, 0, 1)
    moved, shift = move_logs(moves, work, True), math.log(max(weight, 1.0))
    for at in range(0, work.shape[1], GROUP):
        store(messages, rows[1], at, load(work, moved, at) - shift)
    return weight, peak, True


@kernel
def forward(
    moves: Moves, fixed: Floats, stretch: Stretch, n: int, scores: Floats, work: Floats
) -> None:
    """Fill in the messages after the first, and add log p(step | earlier ones) to `scores`."""
    messages, in_logs = stretch.messages, stretch.in_logs
    for t in range(n):
        if stretch.opens[t]:
            _scale(fixed, LOG_INITIAL, 1.0, messages, t)
            in_logs[t] = True
        weight, peak, in_logs[t + 1] = _advance(
            moves, fixed, stretch, t, messages, (t, t + 1), in_logs[t], work
        )
        scores[t] += math.log(weight) + peak


@kernel
def _combine_logs(
    stretch: Stretch, t: int, later: Floats, row: int, in_logs: bool, work: Floats
) -> float:
    """Step t's message, evidence and a message from the future, into row 0. Returns the sum."""
    _add_logs(stretch.messages, t, stretch.in_logs[t], stretch.logs, t, work, 0)
    _add_logs(later, row, in_logs, work, 0, work, 0)
    return _exponentiate(work, 0, 0)


@kernel
def _count_in_logs(moves: Moves, back: Moves, work: Floats, counts: Floats) -> None:
    n_axes = len(moves.axes)
    for axis in range(n_axes - 1):
        spread_logs(moves, axis, work, (axis, axis + 1), True)
        later = 2 * n_axes - 1 - axis
        spread_logs(back, n_axes - 1 - axis, work, (later, later - 1), True)
    spread_logs(back, 0, work, (n_axes, 2 * n_axes), True)
    peak = _add_logs(work, 0, True, work, 2 * n_axes, work, 2 * n_axes)
    weight = _exponentiate(work, 2 * n_axes, 2 * n_axes)
    for axis in range(n_axes):
        size, stride, period, top = axis_of(moves.axes, axis)
        for source in range(work.shape[1]):
            i = source % period // stride
            for j in range(size if i < size else 0):
                after = work[n_axes + axis, source + (j - i) * stride]
                term = work[axis, source] + moves.logs[top + i, j] + after - peak
                counts[top + i, j] += math.exp(min(term, 0.0)) / weight


@inlined
def _count(moves: Moves, back: Moves, work: Floats, counts: Floats) -> bool:
    """Add a step's expected moves, unless that needs logarithms.

    Row `axis` of `work` comes to hold the past, moved along the axes before that one, and row
    n_axes + `axis` the future, moved back along the axes after it.
    """
    n_axes, width = len(moves.axes), work.shape[1]
    for stage in range(2 * n_axes - 2):
        is_past = stage < n_axes - 1
        axis = stage if is_past else 2 * n_axes - 2 - stage
        rows = (axis, axis + 1) if is_past else (n_axes + axis, n_axes + axis - 1)
        spread(Sum(0), moves.axes, moves.table if is_past else back.table, axis, work, rows)
    size, _, period, _ = axis_of(moves.axes, 0)
    spare, sums = len(moves.table), group_of(0.0)
    for i in range(size):
        for at in range(0, period, GROUP):
            own, base = group_of(0.0), 0
            while base < width:
                own = multiply_add(load(work, n_axes, base + at), item(work, 0, base + i), own)
                base += period
            own = own * load(moves.table, i, at)
            store(counts, spare + i, at, own)
            sums = sums + own
    if not total(sums) >= SAFE:
        return False
    factor = 1 / total(sums)
    for i in range(size):
        for at in range(0, period, GROUP):
            added = multiply_add(load(counts, spare + i, at), factor, load(counts, i, at))
            store(counts, i, at, added)
    for axis in range(1, n_axes):
        size, stride, period, top = axis_of(moves.axes, axis)
        for i in range(size):
            for j in range(size):
                sums, base = group_of(0.0), 0
                while base < width:
                    for at in range(base, base + stride, GROUP):
                        after = load(work, n_axes + axis, at + j * stride)
                        sums = multiply_add(load(work, axis, at + i * stride), after, sums)
                    base += period
                counts[top + i, j] += total(sums) * moves.table[top + i, j] * factor
    return True


@kernel
def backward(
    moves: Moves,
    back: Moves,
    fixed: Floats,
    stretch: Stretch,
    n: int,
    later: Floats,
    in_logs: bool,
    counts: Floats | None,
    work: Floats,
) -> bool:
    """Turn the messages into posteriors, and add the expected moves to any `counts`.

    Row 0 of `later` carries the backward message between stretches; its `in_logs` is returned.
    """
    row, messages, last = 0, stretch.messages, 2 * len(moves.axes) - 1
    for t in range(n - 1, -1, -1):
        if stretch.opens[t + 1]:
            _scale(fixed, ALIVE, 1.0, later, row)
            in_logs = False
        else:
            if counts is not None:
                _weigh(messages, t, stretch.in_logs[t], stretch, t, work, 0)
                _weigh(later, row, in_logs, stretch, t + 1, work, last)
                if not _count(moves, back, work, counts):
                    _add_logs(messages, t, stretch.in_logs[t], stretch.logs, t, work, 0)
                    _add_logs(later, row, in_logs, stretch.logs, t + 1, work, last)
                    _count_in_logs(moves, back, work, counts)
            in_logs = _advance(back, fixed, stretch, t + 1, later, (row, 1 - row), in_logs, work)[2]
            row = 1 - row
        weight = 0.0
        if not in_logs:
            _weigh(messages, t, stretch.in_logs[t], stretch, t, work, 0)
            weight = _multiply(work, 0, later, row, work, 0)
        if not weight >= SAFE:
            weight = _combine_logs(stretch, t, later, row, in_logs, work)
        _scale(work, 0, 1 / weight, messages, t)
    _scale(later, row, 1.0, later, 0)
    return in_logs


@kernel
def draw_back(
    back: Moves, fixed: Floats, stretch: Stretch, uniforms: Floats, path: Ints, work: Floats
) -> None:
    """Draw a joint state for each of `uniforms`, given the next one in `path`."""
    for t in range(len(uniforms) - 1, -1, -1):
        weight, _ = _weigh(stretch.messages, t, stretch.in_logs[t], stretch, t, work, 0)
        if not stretch.opens[t + 1]:
            ways_into(back, path[t + 1], False, work, 1)
            weight = _multiply(work, 0, work, 1, work, 0)
        if not weight >= SAFE:
            if stretch.opens[t + 1]:
                _scale(fixed, ALIVE, 0.0, work, 1)
            else:
                ways_into(back, path[t + 1], True, work, 1)
            weight = _combine_logs(stretch, t, work, 1, True, work)
        left, chosen = uniforms[t] * weight, 0
        for state in range(work.shape[1]):
            own = item(work, 0, state)
            if own > 0:
                chosen, left = state, left - own
                if left < 0:
                    break
        path[t] = chosen


@kernel
def forward_best(
    moves: Moves, fixed: Floats, stretch: Stretch, n: int, scores: Floats, work: Floats
) -> None:
    """As `forward`, for the best path to each state."""
    messages = stretch.messages
    for t in range(n):
        if stretch.opens[t]:
            _scale(fixed, LOG_INITIAL, 1.0, messages, t)
        scores[t] += _add_logs(messages, t, True, stretch.logs, t, work, 0)
        _scale(work, move_logs(moves, work, False), 1.0, messages, t + 1)


@kernel
def best_back(back: Moves, stretch: Stretch, n: int, path: Ints, work: Floats) -> None:
    """No back-pointers are kept: each predecessor is found again along the one path."""
    for t in range(n - 1, -1, -1):
        is_last = stretch.opens[t + 1]
        if not is_last:
            ways_into(back, path[t + 1], True, work, 0)
        best, chosen = -math.inf, 0
        for at in range(0, work.shape[1], GROUP):
            own = load(stretch.messages, t, at) + load(stretch.logs, t, at)
            own = own if is_last else own + load(work, 0, at)
            if largest(own) > best:
                store(work, 1, 0, own)
                best, chosen = largest(own), at
        for lane in range(GROUP):
            if item(work, 1, lane) == best:
                chosen += lane
                break
        path[t] = chosen
