"""Steps of the recursion for transition matrices in slots, at a cost that follows the non-zeros.

Sums use a mantissa and an exponent for every state. That is as exact as logarithms, and needs
no `exp` or `log` inside the recursion.
"""

import math
from typing import TypeAlias

import numpy as np

from latens.arrays import GROUP, Floats
from latens.hmm.kernels import rings
from latens.hmm.kernels.rings import (
    Pass,
    SparseMax,
    SparseSum,
    centre,
    has_drifted,
    row_max,
    width_of,
)
from latens.jit import inlined, version
from latens.math_kernels import split_exp
from latens.simd import (
    Vector,
    any_above,
    exponent,
    first_half,
    group,
    group_of,
    item,
    join,
    larger,
    load,
    multiply_add,
    power_of_two,
    second_half,
    store,
    total,
)

Sparse: TypeAlias = SparseSum | SparseMax

_LOG_2 = math.log(2)
# Mantissas grow by at most 4 K a step, so they stay far from overflow between two tidyings.
_TIDY_EVERY = 16
_FAR_EXPONENT = -4096.0


@inlined
def slots_of(ring: Sparse, action: int, own: int) -> tuple[int, int]:
    # Unsigned indices spare Numba's test for negative ones.
    starts, row = ring.starts, np.uint64(action)
    return int(starts[row, np.uint64(own)]), int(starts[row, np.uint64(own + 1)])


@inlined
def source_of(ring: Sparse, slot: int, lane: int) -> int:
    return int(np.int64(ring.sources[np.uint64(slot), np.uint64(lane)]))


@inlined
def fetch(ring: Sparse, slot: int, messages: Floats, t: int, offset: int) -> Vector:
    """What a message holds for the sources of a slot."""
    if ring.shared:
        return group_of(item(messages, t, offset + source_of(ring, slot, 0)))
    return group(
        item(messages, t, offset + source_of(ring, slot, 0)),
        item(messages, t, offset + source_of(ring, slot, 1)),
        item(messages, t, offset + source_of(ring, slot, 2)),
        item(messages, t, offset + source_of(ring, slot, 3)),
    )


@inlined
def _observe(p: Pass, t: int, j: int, width: int, mantissa: Vector, power: Vector) -> Vector:
    if p.backward:
        store(p.joint, t, j, mantissa * load(p.alpha, t, j))
        store(p.joint, t, width + j, power + load(p.alpha, t, width + j))
    power = power + load(p.evidence, t, width + j)
    store(p.messages, t, j, mantissa * load(p.evidence, t, j))
    store(p.messages, t, width + j, power)
    return power


@inlined
def _tidy(p: Pass, t: int, width: int) -> None:
    """Bring mantissas back to [1, 2), and the largest exponent to zero."""
    for j in range(0, width, GROUP):
        mantissa = load(p.messages, t, j)
        excess = exponent(mantissa)
        store(p.messages, t, j, mantissa * power_of_two(0.0 - excess))
        store(p.messages, t, width + j, load(p.messages, t, width + j) + excess)
    p.shift[t] += _LOG_2 * centre(p.messages, t, width, 2 * width)


@version(rings.begin, SparseSum)
def _begin(ring: Sparse, p: Pass, t: int, from_initial: bool) -> bool:
    width = width_of(ring)
    for j in range(0, width, GROUP):
        mantissa = load(ring.initial, 0, j) if from_initial else group_of(1.0)
        power = load(ring.initial, 0, width + j) if from_initial else group_of(0.0)
        _observe(p, t, j, width, mantissa, power)
    _tidy(p, t, width)
    return True


@version(rings.advance, SparseSum)
def _advance(ring: Sparse, p: Pass, action: int, previous: int, t: int) -> bool:
    width, messages = width_of(ring), p.messages
    top = group_of(-np.inf)
    for own in range(width // GROUP):
        j = own * GROUP
        first, last = slots_of(ring, action, own)
        mantissa = load(messages, previous, j) * load(ring.weights, first, 0)
        power = load(messages, previous, width + j) + load(ring.weights, first, GROUP)
        for slot in range(first + 1, last):
            term = fetch(ring, slot, messages, previous, 0) * load(ring.weights, slot, 0)
            other = fetch(ring, slot, messages, previous, width) + load(ring.weights, slot, GROUP)
            highest = larger(other, power)
            term = term * power_of_two(other - highest)
            mantissa, power = multiply_add(mantissa, power_of_two(power - highest), term), highest
        top = larger(_observe(p, t, j, width, mantissa, power), top)
    if t & (_TIDY_EVERY - 1) == 0 or not any_above(top, _FAR_EXPONENT):
        _tidy(p, t, width)
    return True


@version(rings.absorb, SparseSum)
def _absorb(ring: Sparse, evidence: Floats, shift: Floats) -> None:
    width = width_of(ring)
    for t in range(len(evidence)):
        shift[t] = centre(evidence, t, 0, width)
    last = len(evidence) - 1
    for t in range(0, len(evidence), 4):
        a, b, c, d = t, min(t + 1, last), min(t + 2, last), min(t + 3, last)
        for j in range(0, width, GROUP):
            # The polynomial is one long chain, so four rows go through it side by side.
            upper = join(load(evidence, a, j), load(evidence, b, j))
            lower = join(load(evidence, c, j), load(evidence, d, j))
            mantissas, powers = split_exp(join(upper, lower))
            _store_four(evidence, (a, b, c, d), j, mantissas)
            _store_four(evidence, (a, b, c, d), width + j, powers)


@inlined
def _store_four(rows: Floats, places: tuple[int, int, int, int], j: int, groups: Vector) -> None:
    store(rows, places[0], j, first_half(first_half(groups)))
    store(rows, places[1], j, second_half(first_half(groups)))
    store(rows, places[2], j, first_half(second_half(groups)))
    store(rows, places[3], j, second_half(second_half(groups)))


@version(rings.log_total, SparseSum)
def _log_total(ring: Sparse, messages: Floats, t: int) -> float:
    width = width_of(ring)
    top = row_max(messages, t, width, 2 * width)
    sums = group_of(0.0)
    for j in range(0, width, GROUP):
        scale = power_of_two(load(messages, t, width + j) - top)
        sums = multiply_add(load(messages, t, j), scale, sums)
    return math.log(total(sums)) + _LOG_2 * top if top > -np.inf else top


@version(rings.log_entry, SparseSum)
def _log_entry(ring: Sparse, messages: Floats, t: int, state: int) -> float:
    power = item(messages, t, width_of(ring) + state)
    return math.log(messages[t, state]) + _LOG_2 * power if power > -np.inf else power


@version(rings.flatten, SparseSum)
def _flatten(ring: Sparse, messages: Floats, t: int) -> float:
    width = width_of(ring)
    top = row_max(messages, t, width, 2 * width)
    for j in range(0, width, GROUP):
        gap = load(messages, t, width + j) - top
        store(messages, t, j, load(messages, t, j) * power_of_two(gap))
    return top


@version(rings.divide, SparseSum)
def _divide(ring: Sparse, messages: Floats, t: int, reciprocal: float, power: float) -> None:
    width = width_of(ring)
    for j in range(0, width, GROUP):
        store(messages, t, j, load(messages, t, j) * reciprocal)
        store(messages, t, width + j, load(messages, t, width + j) - power)


@version(rings.begin, SparseMax)
def _max_begin(ring: Sparse, p: Pass, t: int, from_initial: bool) -> bool:
    for j in range(0, width_of(ring), GROUP):
        predicted = load(ring.initial, 0, j) if from_initial else group_of(0.0)
        store(p.messages, t, j, predicted + load(p.evidence, t, j))
    p.shift[t] += centre(p.messages, t, 0, width_of(ring))
    return True


@version(rings.advance, SparseMax)
def _max_advance(ring: Sparse, p: Pass, action: int, previous: int, t: int) -> bool:
    width = width_of(ring)
    top = group_of(-np.inf)
    for own in range(width // GROUP):
        j = own * GROUP
        first, last = slots_of(ring, action, own)
        best = load(p.messages, previous, j) + load(ring.weights, first, 0)
        for slot in range(first + 1, last):
            arrival = fetch(ring, slot, p.messages, previous, 0) + load(ring.weights, slot, 0)
            best = larger(arrival, best)
        message = best + load(p.evidence, t, j)
        store(p.messages, t, j, message)
        top = larger(message, top)
    if has_drifted(top):
        p.shift[t] += centre(p.messages, t, 0, width)
    return True


@version(rings.predecessor, SparseMax)
def _predecessor(ring: Sparse, messages: Floats, t: int, action: int, state: int) -> int:
    own, lane = state // GROUP, state % GROUP
    first, last = slots_of(ring, action, own)
    best = item(messages, t, state) + item(ring.weights, first, lane)
    for slot in range(first + 1, last):
        source = source_of(ring, slot, lane)
        score = item(messages, t, source) + item(ring.weights, slot, lane)
        if score > best:
            best, state = score, source
    return state
