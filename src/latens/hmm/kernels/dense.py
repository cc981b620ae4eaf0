"""Steps of the recursion for dense transition matrices.

`panels[action]` holds the padded matrix as strips of columns, each stored row by row, so that
a product streams through memory. Strips are a tile wide while that fits, then a group wide.
"""

import math
from typing import TypeAlias

import numpy as np

from latens.arrays import GROUP, Floats
from latens.hmm.kernels import rings
from latens.hmm.kernels.rings import (
    DenseMax,
    DenseSum,
    Pass,
    centre,
    has_drifted,
    width_of,
)
from latens.jit import generic, inlined, version
from latens.math_kernels import Exp, transform_all
from latens.simd import (
    TILE,
    Vector,
    any_above,
    any_below,
    fill,
    fold_larger,
    group_of,
    item,
    larger,
    largest,
    load,
    load_like,
    multiply_add,
    smaller,
    store,
    tile_of,
    total,
)

Dense: TypeAlias = DenseSum | DenseMax

# Evidence below 1e-200 of its row's best becomes zero, which also keeps slow subnormal
# numbers away. That drops at most 1e-120 of a message, and so at most 1e-40 of any predicted
# probability, provided that none of those is under SAFE. If one is, the pass is not exact.
SAFE = 1e-80
RESCALE_BELOW = 1e-20
_L1_ELEMENTS = 2048


@generic
def _constants(ring: Dense) -> tuple[float, float, float]:
    """The ring's zero and one, and the least prediction that is safe."""
    return 0.0, 1.0, SAFE


@version(_constants, DenseMax)
def _max_constants(ring: Dense) -> tuple[float, float, float]:
    return -np.inf, 0.0, -np.inf


@generic
def _plus(ring: Dense, a: Vector, b: Vector) -> Vector:
    return a + b


@version(_plus, DenseMax)
def _max_plus(ring: Dense, a: Vector, b: Vector) -> Vector:
    return larger(a, b)


@generic
def _accumulate(ring: Dense, sums: Vector, scalar: float, moves: Vector) -> Vector:
    return multiply_add(scalar, moves, sums)


@version(_accumulate, DenseMax)
def _max_accumulate(ring: Dense, sums: Vector, scalar: float, moves: Vector) -> Vector:
    return larger(moves + scalar, sums)


@generic
def _observe(ring: Dense, p: Pass, t: int, j: int, predicted: Vector) -> Vector:
    """Store part of a message, and return a group that holds its largest value."""
    message = predicted * load_like(predicted, p.evidence, t, j)
    store(p.messages, t, j, message)
    if p.backward:
        store(p.joint, t, j, predicted * load_like(predicted, p.alpha, t, j))
    return fold_larger(message)


@version(_observe, DenseMax)
def _max_observe(ring: Dense, p: Pass, t: int, j: int, predicted: Vector) -> Vector:
    message = predicted + load_like(predicted, p.evidence, t, j)
    store(p.messages, t, j, message)
    return fold_larger(message)


@generic
def _keep_in_range(ring: Dense, p: Pass, t: int, top: Vector) -> bool:
    if any_above(top, RESCALE_BELOW):
        return True
    peak = largest(top)
    rings.divide(ring, p.messages, t, 1.0 / peak, 0.0)
    p.shift[t] += math.log(peak)
    return peak >= SAFE


@version(_keep_in_range, DenseMax)
def _max_keep_in_range(ring: Dense, p: Pass, t: int, top: Vector) -> bool:
    if has_drifted(top):
        p.shift[t] += centre(p.messages, t, 0, width_of(ring))
    return True


@version(rings.begin, DenseSum, DenseMax)
def _begin(ring: Dense, p: Pass, t: int, from_initial: bool) -> bool:
    zero, one, _ = _constants(ring)
    top = group_of(zero)
    for j in range(0, width_of(ring), GROUP):
        predicted = load(ring.initial, 0, j) if from_initial else group_of(one)
        top = larger(_observe(ring, p, t, j, predicted), top)
    return _keep_in_range(ring, p, t, top)


@inlined
def _strip(
    ring: Dense, messages: Floats, action: int, row: int, j: int, like: Vector, size: int
) -> Vector:
    """One message times one strip, in four independent sums."""
    a = b = c = d = fill(like, _constants(ring)[0])
    width, panels = width_of(ring), ring.panels
    at = j * width
    for i in range(0, width, 4):
        a = _accumulate(ring, a, item(messages, row, i), load_like(a, panels, action, at))
        at += size
        b = _accumulate(ring, b, item(messages, row, i + 1), load_like(a, panels, action, at))
        at += size
        c = _accumulate(ring, c, item(messages, row, i + 2), load_like(a, panels, action, at))
        at += size
        d = _accumulate(ring, d, item(messages, row, i + 3), load_like(a, panels, action, at))
        at += size
    return _plus(ring, _plus(ring, a, b), _plus(ring, c, d))


@version(rings.advance, DenseSum, DenseMax)
def _advance(ring: Dense, p: Pass, action: int, previous: int, t: int) -> bool:
    zero, _, safe = _constants(ring)
    width = width_of(ring)
    top, lost = group_of(zero), False
    for j in range(0, width & -TILE, TILE):
        tile = _strip(ring, p.messages, action, previous, j, tile_of(zero), TILE)
        lost |= any_below(tile, safe)
        top = larger(_observe(ring, p, t, j, tile), top)
    for j in range(width & -TILE, width, GROUP):
        group = _strip(ring, p.messages, action, previous, j, top, GROUP)
        lost |= any_below(group, safe)
        top = larger(_observe(ring, p, t, j, group), top)
    return _keep_in_range(ring, p, t, top) & (not lost)


_Tops: TypeAlias = tuple[Vector, Vector, Vector, Vector]
_Rows: TypeAlias = tuple[int, int, int, int]


@inlined
def _strip_of_four(
    ring: Dense, p: Pass, step: int, rows: _Rows, j: int, like: Vector, size: int, tops: _Tops
) -> tuple[_Tops, bool]:
    """Four messages times one strip, which is read once for all of them."""
    zero, _, safe = _constants(ring)
    t0, t1, t2, t3 = rows
    a = b = c = d = fill(like, zero)
    at = j * width_of(ring)
    for i in range(ring.n_states):
        moves = load_like(like, ring.panels, 0, at + i * size)
        a = _accumulate(ring, a, item(p.messages, t0 - step, i), moves)
        b = _accumulate(ring, b, item(p.messages, t1 - step, i), moves)
        c = _accumulate(ring, c, item(p.messages, t2 - step, i), moves)
        d = _accumulate(ring, d, item(p.messages, t3 - step, i), moves)
    tops = (
        larger(_observe(ring, p, t0, j, a), tops[0]),
        larger(_observe(ring, p, t1, j, b), tops[1]),
        larger(_observe(ring, p, t2, j, c), tops[2]),
        larger(_observe(ring, p, t3, j, d), tops[3]),
    )
    return tops, any_below(smaller(smaller(a, b), smaller(c, d)), safe)


@version(rings.advance_four, DenseSum, DenseMax)
def _advance_four(ring: Dense, p: Pass, step: int, t0: int, t1: int, t2: int, t3: int) -> bool:
    zero = group_of(_constants(ring)[0])
    width, rows = width_of(ring), (t0, t1, t2, t3)
    tops, exact = (zero, zero, zero, zero), True
    for j in range(0, width & -TILE, TILE):
        tops, lost = _strip_of_four(ring, p, step, rows, j, tile_of(0.0), TILE, tops)
        exact &= not lost
    for j in range(width & -TILE, width, GROUP):
        tops, lost = _strip_of_four(ring, p, step, rows, j, zero, GROUP, tops)
        exact &= not lost
    exact &= _keep_in_range(ring, p, t0, tops[0]) & _keep_in_range(ring, p, t1, tops[1])
    return exact & _keep_in_range(ring, p, t2, tops[2]) & _keep_in_range(ring, p, t3, tops[3])


@version(rings.absorb, DenseSum)
def _absorb(ring: Dense, evidence: Floats, shift: Floats) -> None:
    n_rows, width = evidence.shape
    chunk = max(1, _L1_ELEMENTS // width)
    for first in range(0, n_rows, chunk):
        last = min(first + chunk, n_rows)
        for t in range(first, last):
            shift[t] = centre(evidence, t, 0, width)
        transform_all(Exp(0), evidence, first, last)


@version(rings.log_total, DenseSum)
def _log_total(ring: Dense, messages: Floats, t: int) -> float:
    sums = group_of(0.0)
    for j in range(0, width_of(ring), GROUP):
        sums = sums + load(messages, t, j)
    return math.log(total(sums))


@version(rings.log_entry, DenseSum)
def _log_entry(ring: Dense, messages: Floats, t: int, state: int) -> float:
    return math.log(messages[t, state]) if messages[t, state] > 0 else -np.inf


@version(rings.divide, DenseSum)
def _divide(ring: Dense, messages: Floats, t: int, reciprocal: float, power: float) -> None:
    for j in range(0, width_of(ring), GROUP):
        store(messages, t, j, load(messages, t, j) * reciprocal)


@version(rings.predecessor, DenseMax)
def _predecessor(ring: DenseMax, messages: Floats, t: int, action: int, state: int) -> int:
    row = action * ring.n_states + state
    top = group_of(-np.inf)
    for i in range(0, width_of(ring), GROUP):
        top = larger(load(messages, t, i) + load(ring.arrivals, row, i), top)
    # Most steps stay, and a predicted branch lets the next step start early.
    if not any_above(top, item(messages, t, state) + item(ring.arrivals, row, state)):
        return state
    best = largest(top)
    for i in range(ring.n_states - 1, -1, -1):
        state = i if item(messages, t, i) + item(ring.arrivals, row, i) == best else state
    return state
