"""The means of many stretches of data that walk the same nodes, one stretch in each vector lane."""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels.backward import couple
from latens.kalman.kernels.forward import (
    ENTRY,
    EXIT,
    IS_ROOT,
    LOOK,
    MOVE,
    PULLED,
    Nodes,
    Output,
    Steps,
)
from latens.kalman.kernels.system import (
    COUPLING,
    TRANSITION,
    TRANSPOSED,
    System,
    Work,
    clear,
    load_move,
    load_sensors,
)
from latens.simd import (
    LANES,
    Vector,
    group,
    item,
    lanes_of,
    load_like,
    multiply_add,
    store,
)

FIRST, START, STOP = range(3)
BATCH = 32


class Leader(NamedTuple):
    """What the filter found for the first stretch."""

    path: Ints
    sources: Ints
    is_edge: Ints
    """For each step and one more, whether some stretch's wanted steps start or stop there."""


class Lanes(NamedTuple):
    spans: Ints
    """For each stretch its FIRST row, and the steps from START to STOP whose results are wanted."""
    joins: Floats
    """As `Output.joins` for each stretch, but only the last rows; or empty."""
    state: Floats
    """(2 n + 1, LANES): means or pulls, spare rows, and scores."""
    history: Floats
    """(steps (n + p), LANES), the means and errors of all steps, if they are to be smoothed."""
    coming: Floats
    """(BATCH p, LANES), the next values."""
    waiting: Floats
    """(BATCH n, LANES), results that are yet to be written."""
    gains: Floats


@inlined
def _row(array: Floats, row: int) -> Vector:
    return load_like(lanes_of(0.0), array, row, 0)


@inlined
def _weighed(sums: Vector, weights: Floats, row: int, state: Floats, n: int) -> Vector:
    for k in range(n):
        sums = multiply_add(item(weights, row, k), _row(state, k), sums)
    return sums


@inlined
def _add_outer(
    state: Floats, weights: Floats, row: int, first: int, values: Vector, n: int
) -> None:
    for k in range(n):
        store(state, k, 0, multiply_add(item(weights, row, first + k), values, _row(state, k)))


@inlined
def _transform(matrix: Floats, is_transposed: bool, state: Floats, n: int, keeps: bool) -> None:
    """Multiply the first n rows by a matrix. If it `keeps` them, the result is in the next n."""
    for i in range(n):
        sums = lanes_of(0.0)
        for k in range(n):
            weight = item(matrix, k, i) if is_transposed else item(matrix, i, k)
            sums = multiply_add(weight, _row(state, k), sums)
        store(state, n + i, 0, sums)
    for i in range(0 if keeps else n):
        store(state, i, 0, _row(state, n + i))


@inlined
def _note(lanes: Lanes, block: int, count: int, t: int, first: int, second: int, n: int) -> None:
    """Keep the state of the stretches whose wanted steps start or stop at t."""
    for lane in range(count if len(lanes.joins) else 0):
        for edge, join in ((START, first), (STOP, second)):
            for k in range(n if lanes.spans[block + lane, edge] == t else 0):
                lanes.joins[block + lane, join, k] = item(lanes.state, k, lane)


@kernel
def _write(spans: Ints, first: int, stop: int, waiting: Floats, means: Floats) -> None:
    """Move the means of the steps from `first` to `stop` out of their lanes, where wanted."""
    n, flat = means.shape[1], means.reshape(1, means.size)
    for lane in range(len(spans)):
        start = (spans[lane, FIRST] + first) * n
        at, end = (
            (max(first, spans[lane, START]) - first) * n,
            (min(stop, spans[lane, STOP]) - first) * n,
        )
        while at + GROUP <= end:
            a, b = item(waiting, at, lane), item(waiting, at + 1, lane)
            store(
                flat,
                0,
                start + at,
                group(a, b, item(waiting, at + 2, lane), item(waiting, at + 3, lane)),
            )
            at += GROUP
        for rest in range(at, end):
            flat[0, start + rest] = item(waiting, rest, lane)


@kernel
def _read(spans: Ints, first: int, stop: int, y: Floats, coming: Floats) -> None:
    """Move some steps' values into their lanes. Those past the last stretch repeat it."""
    p, flat, last = y.shape[1], y.reshape(1, y.size), len(spans) - 1
    for lane in range(0, LANES, GROUP):
        a, b = spans[min(lane, last), FIRST] * p, spans[min(lane + 1, last), FIRST] * p
        c, d = spans[min(lane + 2, last), FIRST] * p, spans[min(lane + 3, last), FIRST] * p
        for at in range(first * p, stop * p):
            one, two = item(flat, 0, a + at), item(flat, 0, b + at)
            store(
                coming,
                at - first * p,
                lane,
                group(one, two, item(flat, 0, c + at), item(flat, 0, d + at)),
            )


@inlined
def _filter(
    system: System,
    steps: Steps,
    work: Work,
    nodes: Nodes,
    leader: Leader,
    lanes: Lanes,
    block: int,
    out: Output,
) -> None:
    y, spans, state, history = steps.y, lanes.spans, lanes.state, lanes.history
    n, p, size = len(system.floors), y.shape[1], work.vectors.shape[1]
    count, scores, coming = min(LANES, len(spans) - block), 2 * n, lanes.coming
    for t in range(len(leader.path) + 1):
        if leader.is_edge[t]:
            _note(lanes, block, count, t, ENTRY, EXIT, n)
            for lane in range(count):
                if spans[block + lane, START] == t:
                    state[scores, lane] = 0.0
                if spans[block + lane, STOP] == t:
                    out.scores[block + lane] = item(state, scores, lane)
        if t == len(leader.path):
            return
        node = leader.path[t]
        values = t % BATCH * p
        if values == 0:
            _read(spans[block : block + count], t, min(t + BATCH, len(leader.path)), y, coming)
        if t:
            load_move(system, work, nodes.links[node, MOVE])
            _transform(work.squares[TRANSITION], False, state, n, False)
            for lane in range(count if len(steps.drives) else 0):
                for k in range(n):
                    state[k, lane] += item(steps.drives, spans[block + lane, FIRST] + t, k)
        sensors = work.sensors[load_sensors(system, work, nodes.links[node, LOOK], y, t)]
        score = _row(state, scores) + item(nodes.precisions, node, p)
        for i in range(p):
            error = lanes_of(0.0)
            if not math.isnan(item(y, t, i)):
                error = _row(coming, values + i)
                for j in range(i if system.is_correlated else 0):
                    if item(sensors, i, size + j):
                        error = multiply_add(
                            item(sensors, i, size + j), _row(coming, values + j), error
                        )
                error = error - _weighed(lanes_of(0.0), sensors, i, state, n)
                _add_outer(state, nodes.gains[node], i, 0, error, n)
                score = multiply_add(error * (-0.5 * item(nodes.precisions, node, i)), error, score)
            if len(history):
                store(history, t * (n + p) + n + i, 0, error)
        store(state, scores, 0, score)
        for k in range(n if len(history) else 0):
            store(history, t * (n + p) + k, 0, _row(state, k))
        if len(out.means) and not len(history):
            for k in range(n):
                store(lanes.waiting, t % BATCH * n + k, 0, _row(state, k))
            if (t + 1) % BATCH == 0 or t + 1 == len(leader.path):
                _write(spans[block : block + count], t - t % BATCH, t + 1, lanes.waiting, out.means)


@kernel
def filter_lanes(
    system: System,
    start: Floats,
    steps: Steps,
    work: Work,
    nodes: Nodes,
    leader: Leader,
    lanes: Lanes,
    first: int,
    stop: int,
    out: Output,
) -> None:
    """Some of the stretches. The leader is the one at row 0."""
    n, state, spans = len(system.floors), lanes.state, lanes.spans
    clear(work, n)
    for block in range(first, stop, LANES):
        for k in range(len(state)):
            store(state, k, 0, lanes_of(start[start.shape[1] + 1, k] if k < n else 0.0))
        _filter(system, steps, work, nodes, leader, lanes, block, out)
    for lane in range(first, stop if len(out.means) else first):
        sources = out.sources[spans[lane, FIRST] :]
        for t in range(max(spans[lane, START], 0), spans[lane, STOP]):
            sources[t] = leader.sources[t]


@inlined
def _smooth(
    system: System,
    y: Floats,
    work: Work,
    nodes: Nodes,
    leader: Leader,
    lanes: Lanes,
    block: int,
    out: Output,
) -> None:
    state, history, path, links = lanes.state, lanes.history, leader.path, nodes.links
    n, p, size = len(system.floors), y.shape[1], work.vectors.shape[1]
    count, in_roots = min(LANES, len(lanes.spans) - block), False
    for k in range(n):
        store(state, k, 0, lanes_of(0.0))
    for t in range(len(path) - 1, -1, -1):
        node, errors = path[t], t * (n + p) + n
        if leader.is_edge[t + 1]:
            _note(lanes, block, count, t + 1, PULLED + EXIT, PULLED + ENTRY, n)
        if links[node, IS_ROOT] and not in_roots:
            in_roots = True
            _transform(nodes.spreads[node], False, state, n, False)
        _transform(nodes.spreads[node], True, state, n, True)
        for k in range(n):
            mean = _row(state, n + k) + _row(history, t * (n + p) + k)
            store(lanes.waiting, t % BATCH * n + k, 0, mean)
        if t % BATCH == 0:
            _write(lanes.spans[block : block + count], t, t + BATCH, lanes.waiting, out.means)
        if t == 0:
            return
        load_move(system, work, links[node, MOVE])
        slot = load_sensors(system, work, links[node, LOOK], y, t)
        if in_roots:
            if not (t + 1 < len(path) and path[t + 1] == node == path[t - 1]):
                couple(work, nodes.spreads[path[t - 1]], slot, y, t, lanes.gains, n)
            _transform(work.squares[COUPLING], True, state, n, False)
            for i in range(p):
                _add_outer(state, lanes.gains, i, size, _row(history, errors + i), n)
            continue
        for i in range(p - 1, -1, -1):
            precision = item(nodes.precisions, node, i)
            if precision != 0.0:
                pulled = _weighed(lanes_of(0.0), nodes.gains[node], i, state, n)
                _add_outer(
                    state,
                    work.sensors[slot],
                    i,
                    0,
                    precision * _row(history, errors + i) - pulled,
                    n,
                )
        _transform(work.squares[TRANSPOSED], False, state, n, False)


@kernel
def smooth_lanes(
    system: System,
    start: Floats,
    steps: Steps,
    work: Work,
    nodes: Nodes,
    leader: Leader,
    lanes: Lanes,
    first: int,
    stop: int,
    out: Output,
) -> None:
    for block in range(first, stop, LANES):
        end = min(block + LANES, stop)
        filter_lanes(system, start, steps, work, nodes, leader, lanes, block, end, out)
        _smooth(system, steps.y, work, nodes, leader, lanes, block, out)


@kernel
def repeats(y: Floats, period: int) -> bool:
    """Whether every row has the same gaps as the one `period` rows before it."""
    flat, differs = y.reshape(y.size), False
    later = flat[period * y.shape[1] :]
    for first in range(0, len(later), 1024):
        own, earlier = later[first : first + 1024], flat[first:]
        for at in range(len(own)):
            differs |= math.isnan(own[at]) != math.isnan(earlier[at])
        if differs:
            return False
    return True
