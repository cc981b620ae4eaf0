"""The filter of a grid robot whose wheels never slip.

Each state then has one successor, and walls sweep states together, so ever fewer are possible.
Once few are, a belief's row becomes a list: logarithms, and from its middle the places that they
belong to, as 32-bit numbers. `PEAK` is then a logarithm too.
"""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.jit import inlined, kernel
from latens.math_kernels import flushed_exp
from latens.robot.belief_kernels import LISTED, MASS, PEAK, SCORE, Report, summarise
from latens.robot.grid_kernels import GAP, Links, Sums, follow_one
from latens.simd import (
    any_above,
    group,
    group_of,
    item,
    larger,
    largest,
    load,
    multiply_add,
    total,
    where_positive,
)

WALL_BITS = 4

# A listed state costs about as much as this many places in tiles.
_COST = 3
_COUNT_EVERY = 8
_NEGLIGIBLE = 44.0


class Swarm(NamedTuple):
    arrivals: Array
    """(actions, places): where each leads, with the walls there in the low bits."""
    evidence: Floats
    """(readings, walls): logarithms."""
    cells: Floats
    """(places, 2): row and column."""


@inlined
def _close(beliefs: Floats, t: int, n_places: int, count: int) -> None:
    places, beliefs[t, LISTED] = beliefs[t].view(np.uint32)[n_places:], count
    for spare in range(count, count + GROUP):
        beliefs[t, spare], places[spare] = -np.inf, 0


@inlined
def _list_if_few(beliefs: Floats, t: int, marks: Ints) -> None:
    n_places, possible = len(marks) - 1, group_of(0.0)
    for place in range(0, n_places, GROUP):
        possible = possible + where_positive(load(beliefs, t, place) + 1e300, group_of(1.0), 0.0)
    if _COST * total(possible) > n_places:
        return
    row, count, level = beliefs[t], 0, np.floor(beliefs[t, PEAK])
    for place in range(n_places):
        value = row[count] = row[place]
        marks[count] = place
        count += value > -np.inf
    places = beliefs[t].view(np.uint32)[n_places:]
    for i in range(count):
        whole = np.floor(row[i])
        row[i] = math.log(2) * (whole - level) + math.log(1 + (row[i] - whole))
        places[i], marks[i] = marks[i], 0
    row[PEAK] = marks[count] = 0
    _close(beliefs, t, n_places, count)


@kernel
def _step(
    arrivals: Array, evidence: Floats, marks: Ints, old: Floats, s: int, new: Floats, t: int
) -> None:
    """From `old[s]` to `new[t]`."""
    places = old[s].view(np.uint32)[len(arrivals) :]
    new_places = new[t].view(np.uint32)[len(arrivals) :]
    logs, new_logs, level = old[s], new[t], old[s, PEAK] + math.log(old[s, MASS])
    # Unsigned indices spare Numba's test for negative ones.
    base, count = marks[-1] + 1, np.uint64(0)
    for i in range(np.uint64(old[s, LISTED])):
        arrival = np.uint64(arrivals[places[i]])
        place = arrival >> np.uint64(WALL_BITS)
        value = (logs[i] - level) + evidence[arrival & np.uint64(2**WALL_BITS - 1)]
        if marks[place] >= base:
            at = marks[place] - base
            new_logs[at] = np.logaddexp(value, new_logs[at])
        elif value > -np.inf:
            new_logs[count], new_places[count], marks[place] = value, place, base + np.int64(count)
            count += np.uint64(1)
    marks[-1] = base + np.int64(count)
    _close(new, t, len(arrivals), int(np.int64(count)))


@inlined
def _likeliest(beliefs: Floats, t: int, places: Array, states: Array) -> int:
    """Find the peak, and the place of the lowest state there."""
    count, top = int(beliefs[t, LISTED]), group_of(-np.inf)
    for i in range(0, count, GROUP):
        top = larger(load(beliefs, t, i), top)
    beliefs[t, PEAK] = peak = largest(top)
    best = 0
    for i in range(0, count, GROUP):
        if any_above(load(beliefs, t, i) - peak, -1e-300):
            for j in range(i, i + GROUP):
                if item(beliefs, t, j) == peak and states[places[j]] < states[best]:
                    best = int(places[j])
    return best


@kernel
def _describe(cells: Floats, report: Report, step: int, beliefs: Floats, t: int) -> None:
    places = beliefs[t].view(np.uint32)[len(cells) :]
    best = _likeliest(beliefs, t, places, report.states)
    peak, row, column = beliefs[t, PEAK], cells[best, 0], cells[best, 1]
    mass = down = across = square = group_of(0.0)
    for i in range(0, int(beliefs[t, LISTED]), GROUP):
        gaps = load(beliefs, t, i) - peak
        if any_above(gaps, -_NEGLIGIBLE):
            four, chance = places[np.uint64(i) :], flushed_exp(gaps)
            a, b, c, d = four[0], four[1], four[2], four[3]
            y = group(item(cells, a, 0), item(cells, b, 0), item(cells, c, 0), item(cells, d, 0))
            x = group(item(cells, a, 1), item(cells, b, 1), item(cells, c, 1), item(cells, d, 1))
            y, x, mass = y - row, x - column, mass + chance
            down, across = multiply_add(chance, y, down), multiply_add(chance, x, across)
            square = multiply_add(chance, multiply_add(x, x, y * y), square)
    beliefs[t, MASS] = total(mass)
    moments = (total(mass), total(down), total(across), total(square))
    summarise(report.summaries[step], report.states[best], 1.0, row, column, moments)
    if len(report.rows) and report.rows[step] >= 0:
        add_to_bins(beliefs, t, report.bins, report.out[report.rows[step]])


@kernel
def add_to_bins(beliefs: Floats, t: int, bins: Array, out: Floats) -> None:
    places = beliefs[t].view(np.uint32)[len(bins) :]
    for i in range(int(beliefs[t, LISTED])):
        out[bins[places[i]]] += math.exp(beliefs[t, i] - beliefs[t, PEAK]) / beliefs[t, MASS]


@kernel
def follow(
    ring: Sums, links: Links, swarm: Swarm, log: Ints, start: Floats, memory: Floats, report: Report
) -> int:
    """As `grid_kernels.follow`, but the beliefs may become lists."""
    old, s, marks = start, 0, report.marks
    for step in range(len(log)):
        t, action, reading = step % len(memory), log[step, 0], log[step, 1]
        if old[s, LISTED]:
            _step(swarm.arrivals[action], swarm.evidence[reading], marks, old, s, memory, t)
            if not memory[t, LISTED]:
                return step
            _describe(swarm.cells, report, step, memory, t)
            score = memory[t, PEAK] + math.log(memory[t, MASS])
            report.summaries[step, SCORE] = 0.0 if reading == GAP else score
        elif not follow_one(ring, links, log, step, old, s, memory, t, report):
            return step
        else:
            marks[-1] += 1
            if marks[-1] % _COUNT_EVERY == 0:
                _list_if_few(memory, t, marks)
        old, s = memory, t
    return len(log)
