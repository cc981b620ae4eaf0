"""The grid robot's recursions, on tiles of 4 x 4 cells.

After any action a state has two sources at most: itself, and one other. Those of four cells in a
row are also in a row, so a step needs no gathering.

The probability (1 + f) 2^n is kept as the one number n + f. Like a logarithm, that never
underflows, but it turns into a plain number and back by a shift of its bits. 41 bits are kept.
The best-path recursion keeps true logarithms.

A belief is a row of an array: the first rows of all tiles, the second, third and fourth ones, each
tile's largest value, and a footer. Tiles that the robot cannot be in are passed over.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.jit import generic, inlined, kernel, version
from latens.simd import (
    BIAS,
    FIXED_ZERO,
    WHOLE,
    Vector,
    from_fixed,
    group,
    group_of,
    item,
    larger,
    largest,
    load,
    multiply_add,
    store,
    to_fixed,
    total,
    where_positive,
)

AREA = GROUP * GROUP
STAY, GAP = 0, 80
"""The action that moves nothing, and the reading in which all four sensors are silent."""

# The footer: the largest value, the sum of all beside 2^floor(that), and the live tiles' range.
PEAK, MASS, FIRST, END = range(-4, 0)
# What is reported of each step.
STATE, CHANCE, ROW, COLUMN, SPREAD, SCORE = range(6)

_ONE = FIXED_ZERO + BIAS
_ROUNDER = 1.5 * WHOLE
_NEGLIGIBLE = 80.0
_LOG_2 = math.log(2)


class Links(NamedTuple):
    """Where each tile's probability comes from, by action."""

    sources: Array
    """(actions, tiles, 4): the place of each row's other sources."""
    kinds: Array
    """(actions, tiles, 4): each row's row of `weights`."""
    partners: Array
    """(actions, tiles): the other tile that holds sources."""
    reach: int
    """No partner is further from its tile."""


class Sums(NamedTuple):
    weights: Floats
    """(kinds, 16): of the cells themselves and of their sources; then 0, or -inf for a zero."""
    looks: Array
    """(tiles, 4): each row's column of `evidence`."""
    evidence: Floats
    """(readings, 4 x looks)"""


class Maxima(NamedTuple):
    """The same, as logarithms."""

    weights: Floats
    looks: Array
    evidence: Floats


class Report(NamedTuple):
    """What to write down of each step, and where."""

    corners: Floats
    """(tiles, 3): each tile's first row, first column and lowest state."""
    states: Array
    """The state at each place."""
    summaries: Floats
    """(steps, 6), or empty."""
    rows: Ints
    """Each step's row of `out`, or -1; or empty."""
    bins: Array
    """The column of `out` to which each place adds its probability."""
    out: Floats


@inlined
def _lift(x: Vector) -> Vector:
    """The whole number that, added to x, makes it stand for about 1 in fixed point."""
    return (_ROUNDER + _ONE) - (x + _ROUNDER)


@inlined
def _plain(lifted: Vector) -> Vector:
    return from_fixed(larger(lifted, FIXED_ZERO))


@generic
def _blend(
    ring: Any, kind: int, own: Vector, other: Vector, evidence: Vector, level: float
) -> Vector:
    own, other = own + load(ring.weights, kind, 8), other + load(ring.weights, kind, 12)
    lift = _lift(larger(own, other))
    stayed = _plain(own + lift) * load(ring.weights, kind, 0)
    chance = multiply_add(_plain(other + lift), load(ring.weights, kind, 4), stayed) * evidence
    return where_positive(chance, to_fixed(chance) - (lift + level), -np.inf)


@version(_blend, Maxima)
def _blend_best(
    ring: Any, kind: int, own: Vector, other: Vector, evidence: Vector, level: float
) -> Vector:
    best = larger(own + load(ring.weights, kind, 0), other + load(ring.weights, kind, 4))
    return best + (evidence - level)


@inlined
def _at(table: Array, tile: int, k: int) -> int:
    # Unsigned indices spare Numba's test for negative ones.
    return int(np.int64(table[np.uint64(tile), np.uint64(k)]))


@inlined
def _kill(beliefs: Floats, t: int, tile: int, n_tiles: int) -> None:
    if item(beliefs, t, AREA * n_tiles + tile) > -np.inf:
        for k in range(GROUP):
            store(beliefs, t, GROUP * (k * n_tiles + tile), group_of(-np.inf))
        beliefs[t, AREA * n_tiles + tile] = -np.inf


@kernel
def _step(
    ring: Any, links: Links, action: int, reading: int, old: Floats, s: int, new: Floats, t: int
) -> None:
    """From `old[s]` to `new[t]`, which is divided by 2^floor(the old peak)."""
    sources, kinds, partners = links.sources[action], links.kinds[action], links.partners[action]
    n_tiles, level = len(partners), np.floor(old[s, PEAK])
    tops, new_tops = AREA * n_tiles, new[t, AREA * n_tiles :]
    peak, first, end = -np.inf, n_tiles, 0
    lowest = max(0, min(int(old[s, FIRST]) - links.reach, int(new[t, FIRST])))
    highest = min(n_tiles, max(int(old[s, END]) + links.reach, int(new[t, END])))
    for tile in range(lowest, highest):
        if item(old, s, tops + tile) == -np.inf and (
            item(old, s, tops + int(partners[np.uint64(tile)])) == -np.inf
        ):
            _kill(new, t, tile, n_tiles)
            continue
        top = group_of(-np.inf)
        for k in (0, 1, 2, 3):
            place = GROUP * (k * n_tiles + tile)
            own, other = load(old, s, place), load(old, s, _at(sources, tile, k))
            evidence = load(ring.evidence, reading, _at(ring.looks, tile, k))
            value = _blend(ring, _at(kinds, tile, k), own, other, evidence, level)
            store(new, t, place, value)
            top = larger(value, top)
        new_tops[np.uint64(tile)] = best = largest(top)
        if best > -np.inf:
            peak, first, end = max(peak, best), min(first, tile), tile + 1
    new[t, PEAK], new[t, FIRST], new[t, END] = peak, first, end


@inlined
def _likeliest(corners: Floats, states: Array, beliefs: Floats, t: int) -> tuple[int, int]:
    """The place and the tile of the lowest state at the peak."""
    n_tiles, peak = len(corners), beliefs[t, PEAK]
    best, best_place, best_tile = len(states), 0, 0
    for tile in range(int(beliefs[t, FIRST]), int(beliefs[t, END])):
        if item(beliefs, t, AREA * n_tiles + tile) == peak and item(corners, tile, 2) < best:
            for cell in range(AREA):
                place = GROUP * (cell // GROUP * n_tiles + tile) + cell % GROUP
                if beliefs[t, place] == peak and states[place] < best:
                    best, best_place, best_tile = int(states[place]), place, tile
    return best_place, best_tile


@kernel
def _describe(report: Report, step: int, beliefs: Floats, t: int) -> None:
    """Find a belief's mass, and write down what is wanted of it."""
    corners, n_tiles, peak = report.corners, len(report.corners), beliefs[t, PEAK]
    best, home = _likeliest(corners, report.states, beliefs, t)
    # Moments about the peak lose no digits when the belief is narrow.
    row, column = corners[home, 0] + best // (GROUP * n_tiles), corners[home, 1] + best % GROUP
    lift, lanes = _ONE - np.floor(peak), group(0.0, 1.0, 2.0, 3.0) - column
    mass = down = across = square = group_of(0.0)
    for tile in range(int(beliefs[t, FIRST]), int(beliefs[t, END])):
        if item(beliefs, t, AREA * n_tiles + tile) < peak - _NEGLIGIBLE:
            continue
        a = _plain(load(beliefs, t, GROUP * tile) + lift)
        b = _plain(load(beliefs, t, GROUP * (n_tiles + tile)) + lift)
        c = _plain(load(beliefs, t, GROUP * (2 * n_tiles + tile)) + lift)
        d = _plain(load(beliefs, t, GROUP * (3 * n_tiles + tile)) + lift)
        # Rows count from the tile's second.
        dy, dx = group_of(item(corners, tile, 0) + (1 - row)), lanes + item(corners, tile, 1)
        own, lower = (a + c) + (b + d), multiply_add(d, 2.0, c - a)
        own_down, own_across = multiply_add(own, dy, lower), own * dx
        own_square = multiply_add(own_down + lower, dy, multiply_add(d, 4.0, a + c))
        mass, down, across = mass + own, down + own_down, across + own_across
        square = square + multiply_add(own_across, dx, own_square)
    beliefs[t, MASS] = whole = total(mass)
    if len(report.summaries):
        summary, y, x = report.summaries[step], total(down) / whole, total(across) / whole
        summary[STATE], summary[CHANCE] = report.states[best], (1 + peak - np.floor(peak)) / whole
        summary[ROW], summary[COLUMN] = row + y, column + x
        summary[SPREAD] = math.sqrt(max(0.0, total(square) / whole - y * y - x * x))
    if len(report.rows) and report.rows[step] >= 0:
        add_to_bins(beliefs, t, report.bins, report.out[report.rows[step]])


@kernel
def add_to_bins(beliefs: Floats, t: int, bins: Array, out: Floats) -> None:
    n_tiles, level, mass = len(bins) // AREA, np.floor(beliefs[t, PEAK]), beliefs[t, MASS]
    for tile in range(int(beliefs[t, FIRST]), int(beliefs[t, END])):
        if item(beliefs, t, AREA * n_tiles + tile) <= level - BIAS:
            continue
        for cell in range(AREA):
            place = GROUP * (cell // GROUP * n_tiles + tile) + cell % GROUP
            lifted = group_of(item(beliefs, t, place) + (_ONE - level))
            out[bins[place]] += largest(_plain(lifted)) / mass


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
        levels[0] += np.floor(old[s, PEAK])
        _step(ring, links, log[step, 0], log[step, 1], old, s, memory, t)
        if memory[t, PEAK] == -np.inf:
            return step
        old, s = memory, t
    return len(log)


@kernel
def follow(
    ring: Sums, links: Links, log: Ints, start: Floats, memory: Floats, report: Report
) -> int:
    """As `advance`, reporting each step."""
    old, s = start, 0
    for step in range(len(log)):
        t = step % len(memory)
        _step(ring, links, log[step, 0], log[step, 1], old, s, memory, t)
        if memory[t, PEAK] == -np.inf:
            return step
        _describe(report, step, memory, t)
        score = math.log(memory[t, MASS] / old[s, MASS]) + _LOG_2 * np.floor(memory[t, PEAK])
        report.summaries[step, SCORE] = 0.0 if log[step, 1] == GAP else score
        old, s = memory, t
    return len(log)


@inlined
def _multiply(ring: Sums, reading: int, filtered: Floats, s: int, work: Floats, t: int) -> None:
    """Put the posterior in `work[2]`. Both of its factors hold the reading, so one gives it up."""
    n_tiles = len(ring.looks)
    tops, peak = AREA * n_tiles, -np.inf
    first, end = int(work[t, FIRST]), int(work[t, END])
    work[2, FIRST] = work[t, FIRST] = max(first, filtered[s, FIRST])
    work[2, END] = work[t, END] = min(end, filtered[s, END])
    for tile in range(first, end):
        # Where the robot cannot have been, the later readings do not matter.
        if item(filtered, s, tops + tile) == -np.inf:
            _kill(work, t, tile, n_tiles)
        if item(work, t, tops + tile) == -np.inf:
            work[2, tops + tile] = -np.inf
            continue
        top = group_of(-np.inf)
        for k in (0, 1, 2, 3):
            place = GROUP * (k * n_tiles + tile)
            a, b = load(filtered, s, place), load(work, t, place)
            lift_a, lift_b = _lift(a), _lift(b)
            evidence = load(ring.evidence, reading, _at(ring.looks, tile, k))
            chance = _plain(a + lift_a) * _plain(b + lift_b) / evidence
            value = where_positive(chance, to_fixed(chance) - (lift_a + lift_b - _ONE), -np.inf)
            store(work, 2, place, value)
            top = larger(value, top)
        work[2, tops + tile] = best = largest(top)
        peak = max(peak, best)
    work[2, PEAK] = peak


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
        _describe(report, step, work, 2)


@kernel
def trace_back(
    ring: Maxima, links: Links, log: Ints, scores: Floats, later: Ints, places: Ints
) -> None:
    """The best path through some steps. `later` holds the next step's place, and its action."""
    n_tiles = len(ring.looks)
    for step in range(len(log) - 1, -1, -1):
        place, action = later[0], later[1]
        k, tile, lane = place // (GROUP * n_tiles), place // GROUP % n_tiles, place % GROUP
        weights = ring.weights[links.kinds[action, tile, k]]
        source = int(links.sources[action, tile, k]) + lane
        if scores[step, source] + weights[GROUP + lane] > scores[step, place] + weights[lane]:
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
