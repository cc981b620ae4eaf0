"""The grid robot's recursions, on tiles of 4 x 4 cells.

After any action a state has two sources at most: itself, and one other. Those of four cells in a
row are also in a row, so a step needs no gathering. `belief_kernels` describes the numbers.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.jit import generic, inlined, kernel, version
from latens.robot.belief_kernels import (
    BLOCK,
    END,
    FIRST,
    HOME,
    MASS,
    ONE,
    PEAK,
    SCORE,
    STRIP,
    Report,
    describe,
    place_of,
    plain,
)
from latens.simd import (
    WHOLE,
    Vector,
    fold_larger,
    group_of,
    item,
    join,
    larger,
    largest,
    load,
    load_like,
    multiply_add,
    store,
    to_fixed,
    where_positive,
)

Four: TypeAlias = tuple[int, int, int, int]

STAY, GAP = 0, 80
"""The action that moves nothing, and the reading in which all four sensors are silent."""

_ROUNDER = 1.5 * WHOLE
_FAR = 256.0
_OTHER_MASK, _OWN_MASK = GROUP, 2 * GROUP
_LOG_2 = math.log(2)


class Links(NamedTuple):
    """Where each cell's probability comes from, by action."""

    sources: Array
    """(actions, strips, 4): the place of the other sources of each four cells."""
    kinds: Array
    """(actions, strips, 4): where their `weights` begin."""
    partners: Array
    """(actions, blocks, 2): the range of the blocks that hold a block's sources."""
    reach: int
    """No partner is further from its block."""


class Sums(NamedTuple):
    weights: Floats
    """(1, 12 x kinds): for four cells, the chance of staying over that of a move; -inf where there
    is no other source; and -inf where that chance is zero."""
    looks: Array
    """(strips, 4): each four cells' column of `evidence`."""
    evidence: Floats
    """(readings, 4 x looks), times the chance of a move."""
    never_slips: bool
    never_errs: bool


class Maxima(NamedTuple):
    """`Sums`, as logarithms."""

    weights: Floats
    looks: Array
    evidence: Floats


@inlined
def _lift(x: Vector) -> Vector:
    """The whole number that, added to x, makes it stand for about 1 in fixed point."""
    return (_ROUNDER + ONE) - (x + _ROUNDER)


@inlined
def _four(table: Array, strip: int) -> Four:
    # Unsigned indices spare Numba's test for negative ones.
    own = table[np.uint64(strip)]
    return int(own[0]), int(own[1]), int(own[2]), int(own[3])


@inlined
def _gather(array: Floats, row: int, at: Four, offset: int) -> Vector:
    upper = join(load(array, row, at[0] + offset), load(array, row, at[1] + offset))
    return join(upper, join(load(array, row, at[2] + offset), load(array, row, at[3] + offset)))


@inlined
def _strip_of(value: float) -> Vector:
    half = join(group_of(value), group_of(value))
    return join(half, half)


@generic
def _blend(ring: Any, kinds: Four, own: Vector, other: Vector, reading: int, looks: Four) -> Vector:
    if ring.never_slips:
        own = own + _gather(ring.weights, 0, kinds, _OWN_MASK)
    other = other + _gather(ring.weights, 0, kinds, _OTHER_MASK)
    lift, weight = _lift(larger(own, other)), _gather(ring.weights, 0, kinds, 0)
    chance = multiply_add(plain(own + lift), weight, plain(other + lift))
    chance = chance * _gather(ring.evidence, reading, looks, 0)
    # Where both sources are -inf, so is this.
    value = to_fixed(chance) - lift
    return where_positive(chance, value, -np.inf) if ring.never_errs else value


@version(_blend, Maxima)
def _blend_best(
    ring: Any, kinds: Four, own: Vector, other: Vector, reading: int, looks: Four
) -> Vector:
    stayed = own + _gather(ring.weights, 0, kinds, 0)
    best = larger(stayed, other + _gather(ring.weights, 0, kinds, _OTHER_MASK))
    return best + _gather(ring.evidence, reading, looks, 0)


@inlined
def _level(beliefs: Floats, t: int) -> float:
    """What the next step takes out of all values, to keep their digits. Mostly it is nothing."""
    return float(np.floor(beliefs[t, PEAK])) if abs(beliefs[t, PEAK]) > _FAR else 0.0


@inlined
def _kill(beliefs: Floats, t: int, block: int, n_blocks: int) -> None:
    if item(beliefs, t, BLOCK * n_blocks + block) > -np.inf:
        for k in range(GROUP):
            store(beliefs, t, place_of(block, k, n_blocks), _strip_of(-np.inf))
        beliefs[t, BLOCK * n_blocks + block] = -np.inf


@inlined
def _is_cut_off(partners: Array, block: int, old: Floats, s: int) -> bool:
    tops = BLOCK * len(partners)
    if item(old, s, tops + block) > -np.inf:
        return False
    partner, end = int(partners[block, 0]), int(partners[block, 1])
    while partner < end and item(old, s, tops + partner) == -np.inf:
        partner += 1
    return partner >= end


@inlined
def _take_stock(beliefs: Floats, t: int, tops: int, lowest: int, highest: int) -> None:
    """Fill in the footer, but for the mass, from some blocks' largest values."""
    peak, home, first, end = -np.inf, 0, highest, 0
    for block in range(lowest, highest):
        top = item(beliefs, t, tops + block)
        if top > -np.inf:
            first, end = min(first, block), block + 1
        if top > peak:
            peak, home = top, block
    beliefs[t, PEAK], beliefs[t, HOME], beliefs[t, FIRST], beliefs[t, END] = peak, home, first, end


@kernel
def _step(
    ring: Any, links: Links, action: int, reading: int, old: Floats, s: int, new: Floats, t: int
) -> None:
    """From `old[s]` to `new[t]`."""
    sources, kinds, partners = links.sources[action], links.kinds[action], links.partners[action]
    n_blocks, level = len(partners), _level(old, s)
    tops = new[t, BLOCK * n_blocks :]
    lowest = max(0, min(int(old[s, FIRST]) - links.reach, int(new[t, FIRST])))
    highest = min(n_blocks, max(int(old[s, END]) + links.reach, int(new[t, END])))
    for block in range(lowest, highest):
        if _is_cut_off(partners, block, old, s):
            _kill(new, t, block, n_blocks)
            continue
        top = group_of(-np.inf)
        for k in range(GROUP):
            place, strip = place_of(block, k, n_blocks), GROUP * block + k
            other = _gather(old, s, _four(sources, strip), 0)
            own, looks = load_like(other, old, s, place), _four(ring.looks, strip)
            value = _blend(ring, _four(kinds, strip), own, other, reading, looks)
            store(new, t, place, value)
            top = larger(fold_larger(value), top)
        tops[np.uint64(block)] = largest(top)
    for block in range(lowest, highest if level else 0):
        tops[block] -= level
        for k in range(GROUP):
            place = place_of(block, k, n_blocks)
            store(new, t, place, load_like(_strip_of(0.0), new, t, place) - level)
    _take_stock(new, t, BLOCK * n_blocks, lowest, highest)


@kernel
def advance(
    ring: Any, links: Links, log: Ints, start: Floats, memory: Floats, levels: Floats
) -> int:
    """Take the steps of `log`, (action, reading), through the rows of `memory` and round again.

    Adds what the beliefs are divided by to `levels[0]`. Returns how many steps were possible.
    """
    old, s = start, 0
    for step in range(len(log)):
        t = step % len(memory)
        levels[0] += _level(old, s)
        _step(ring, links, log[step, 0], log[step, 1], old, s, memory, t)
        if memory[t, PEAK] == -np.inf:
            return step
        old, s = memory, t
    return len(log)


@inlined
def follow_one(
    ring: Sums,
    links: Links,
    log: Ints,
    step: int,
    old: Floats,
    s: int,
    new: Floats,
    t: int,
    report: Report,
) -> bool:
    """Take a step and report it, if it is possible."""
    _step(ring, links, log[step, 0], log[step, 1], old, s, new, t)
    if new[t, PEAK] == -np.inf:
        return False
    describe(report, step, new, t)
    powers = np.floor(new[t, PEAK]) + _level(old, s) - np.floor(old[s, PEAK])
    score = math.log(new[t, MASS] / old[s, MASS]) + _LOG_2 * powers
    report.summaries[step, SCORE] = 0.0 if log[step, 1] == GAP else score
    return True


@kernel
def follow(
    ring: Sums, links: Links, log: Ints, start: Floats, memory: Floats, report: Report
) -> int:
    """As `advance`, reporting each step."""
    old, s = start, 0
    for step in range(len(log)):
        if not follow_one(ring, links, log, step, old, s, memory, step % len(memory), report):
            return step
        old, s = memory, step % len(memory)
    return len(log)


@inlined
def _multiply(ring: Sums, reading: int, filtered: Floats, s: int, work: Floats, t: int) -> None:
    """Put the posterior in `work[2]`. Both of its factors hold the reading, so one gives it up."""
    n_blocks = len(ring.looks) // GROUP
    tops, first, end = BLOCK * n_blocks, int(work[t, FIRST]), int(work[t, END])
    for block in range(first, end):
        # Where the robot cannot have been, the later readings do not matter.
        if item(filtered, s, tops + block) == -np.inf:
            _kill(work, t, block, n_blocks)
        top = group_of(-np.inf)
        for k in range(GROUP if item(work, t, tops + block) > -np.inf else 0):
            place = place_of(block, k, n_blocks)
            evidence = _gather(ring.evidence, reading, _four(ring.looks, GROUP * block + k), 0)
            a, b = load_like(evidence, filtered, s, place), load_like(evidence, work, t, place)
            lift_a, lift_b = _lift(a), _lift(b)
            chance = plain(a + lift_a) * plain(b + lift_b) / evidence
            value = where_positive(chance, to_fixed(chance) - (lift_a + lift_b - ONE), -np.inf)
            store(work, 2, place, value)
            top = larger(fold_larger(value), top)
        work[2, tops + block] = largest(top)
    _take_stock(work, t, tops, first, end)
    _take_stock(work, 2, tops, first, end)


@kernel
def look_back(
    ring: Sums, links: Links, log: Ints, filtered: Floats, work: Floats, later: Ints, report: Report
) -> None:
    """Report the posteriors of some steps, given their `filtered` beliefs and reversed `links`.

    `later` holds the row of `work` with the next step's backward message, and that step's action.
    """
    for step in range(len(log) - 1, -1, -1):
        s, reading = later[0], log[step, 1]
        _step(ring, links, later[1], reading, work, s, work, 1 - s)
        later[0], later[1] = 1 - s, log[step, 0]
        _multiply(ring, reading, filtered, step, work, 1 - s)
        describe(report, step, work, 2)


@kernel
def trace_back(
    ring: Maxima, links: Links, log: Ints, scores: Floats, later: Ints, places: Ints
) -> None:
    """The best path through some steps. `later` holds the next step's place, and its action."""
    n_blocks = len(ring.looks) // GROUP
    for step in range(len(log) - 1, -1, -1):
        place, action = later[0], later[1]
        strip = GROUP * (place // STRIP % n_blocks) + place // (STRIP * n_blocks)
        four, lane = place % STRIP // GROUP, place % GROUP
        weights = ring.weights[0, links.kinds[action, strip, four] :]
        source = int(links.sources[action, strip, four]) + lane
        if scores[step, source] + weights[_OTHER_MASK + lane] > scores[step, place] + weights[lane]:
            place = source
        places[step], later[0], later[1] = place, place, log[step, 0]


@kernel
def drive(targets: Array, walls: Array, plans: Array, luck: Array, log: Ints, states: Ints) -> None:
    """Simulate from `states[0]`. A reading is four bits.

    `luck[step]` is whether the wheels slip, the bits that are read wrongly, and a whim. An action
    of -1 becomes `plans[whim, the last action, the last reading]`.
    """
    state = states[0]
    for step in range(len(log)):
        if log[step, 0] < 0:
            log[step, 0] = plans[luck[step, 2], log[step - 1, 0], log[step - 1, 1]]
        if not luck[step, 0]:
            state = targets[log[step, 0], state]
        states[step], log[step, 1] = state, walls[state] ^ luck[step, 1]
