"""A grid robot's belief as the kernels hold it, and what is reported of it.

The probability (1 + f) 2^n is kept as the one number n + f. Like a logarithm, that never
underflows, but it turns into a plain number and back by a shift of its bits. 41 bits are kept.
The best-path recursion keeps true logarithms.

A belief is a row of an array: the first rows of all tiles, the second, third and fourth ones, each
block's largest value, and a footer. A block is four tiles, and a strip one of its rows. Blocks
that the robot cannot be in are passed over.
"""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.jit import inlined, kernel
from latens.simd import (
    BIAS,
    FIXED_ZERO,
    Vector,
    from_fixed,
    group,
    group_of,
    item,
    larger,
    largest,
    load,
    multiply_add,
    total,
)

STRIP, BLOCK = GROUP**2, GROUP**3
# The footer: the largest value, the first block that has it, the sum of all probabilities in units
# of 2^floor(peak), the range of the live blocks, and 0 unless `swarm_kernels` has made it a list.
PEAK, HOME, MASS, FIRST, END, LISTED = range(-6, 0)
# What is reported of each step.
STATE, CHANCE, ROW, COLUMN, SPREAD, SCORE = range(6)

ONE = FIXED_ZERO + BIAS
_NEGLIGIBLE = 64.0


class Report(NamedTuple):
    """What to write down of each step, and where."""

    corners: Floats
    """(tiles, 2): each tile's first row and column."""
    lowest: Array
    """The lowest state in each block, or in any after it."""
    states: Array
    """The state at each place."""
    summaries: Floats
    """(steps, 6), or empty."""
    rows: Ints
    """Each step's row of `out`, or -1; or empty."""
    bins: Array
    """The column of `out` to which each place adds its probability."""
    out: Floats
    marks: Ints
    """For lists: where each place was last listed, counting through all steps; and that count."""


@inlined
def plain(lifted: Vector) -> Vector:
    return from_fixed(larger(lifted, FIXED_ZERO))


@inlined
def place_of(block: int, k: int, n_blocks: int) -> int:
    return STRIP * (k * n_blocks + block)


@inlined
def _likeliest(report: Report, beliefs: Floats, t: int) -> int:
    """The place of the lowest state at the peak."""
    states, n_blocks, peak = report.states, len(report.lowest), beliefs[t, PEAK]
    best, best_place = len(states), 0
    for block in range(int(beliefs[t, HOME]), int(beliefs[t, END])):
        if report.lowest[block] >= best:
            break
        for k in range(GROUP if item(beliefs, t, BLOCK * n_blocks + block) == peak else 0):
            for place in range(place_of(block, k, n_blocks), place_of(block + 1, k, n_blocks)):
                if item(beliefs, t, place) == peak and states[place] < best:
                    best, best_place = int(states[place]), place
    return best_place


@inlined
def summarise(
    summary: Floats, state: int, share: float, row: float, column: float, moments: tuple[float, ...]
) -> None:
    """From the likeliest state, and the sums of 1, y, x and squared distances about it."""
    mass, y, x = moments[0], moments[1] / moments[0], moments[2] / moments[0]
    summary[STATE], summary[CHANCE] = state, share / mass
    summary[ROW], summary[COLUMN] = row + y, column + x
    summary[SPREAD] = math.sqrt(max(0.0, moments[3] / mass - y * y - x * x))


@kernel
def describe(report: Report, step: int, beliefs: Floats, t: int) -> None:
    """Find a belief's mass, and write down what is wanted of it."""
    corners, n_tiles, peak = report.corners, len(report.corners), beliefs[t, PEAK]
    best = _likeliest(report, beliefs, t)
    home = best // GROUP % n_tiles
    # Moments about the peak lose no digits when the belief is narrow.
    row, column = corners[home, 0] + best // (GROUP * n_tiles), corners[home, 1] + best % GROUP
    lift, lanes = ONE - np.floor(peak), group(0.0, 1.0, 2.0, 3.0) - column
    mass = down = across = square = group_of(0.0)
    for block in range(int(beliefs[t, FIRST]), int(beliefs[t, END])):
        if item(beliefs, t, STRIP * n_tiles + block) < peak - _NEGLIGIBLE:
            continue
        for tile in range(GROUP * block, GROUP * block + GROUP):
            a = plain(load(beliefs, t, GROUP * tile) + lift)
            b = plain(load(beliefs, t, GROUP * (n_tiles + tile)) + lift)
            c = plain(load(beliefs, t, GROUP * (2 * n_tiles + tile)) + lift)
            d = plain(load(beliefs, t, GROUP * (3 * n_tiles + tile)) + lift)
            # Rows count from the tile's second.
            dy, dx = group_of(item(corners, tile, 0) + (1 - row)), lanes + item(corners, tile, 1)
            own, lower = (a + c) + (b + d), multiply_add(d, 2.0, c - a)
            own_down, own_across = multiply_add(own, dy, lower), own * dx
            own_square = multiply_add(own_down + lower, dy, multiply_add(d, 4.0, a + c))
            mass, down, across = mass + own, down + own_down, across + own_across
            square = square + multiply_add(own_across, dx, own_square)
    beliefs[t, MASS] = total(mass)
    if len(report.summaries):
        moments = (total(mass), total(down), total(across), total(square))
        share = 1 + peak - np.floor(peak)
        summarise(report.summaries[step], report.states[best], share, row, column, moments)
    if len(report.rows) and report.rows[step] >= 0:
        add_to_bins(beliefs, t, report.bins, report.out[report.rows[step]])


@kernel
def add_to_bins(beliefs: Floats, t: int, bins: Array, out: Floats) -> None:
    n_blocks, level, mass = len(bins) // BLOCK, np.floor(beliefs[t, PEAK]), beliefs[t, MASS]
    for block in range(int(beliefs[t, FIRST]), int(beliefs[t, END])):
        for k in range(GROUP if item(beliefs, t, BLOCK * n_blocks + block) > level - BIAS else 0):
            for place in range(place_of(block, k, n_blocks), place_of(block + 1, k, n_blocks)):
                lifted = group_of(item(beliefs, t, place) + (ONE - level))
                out[bins[place]] += largest(plain(lifted)) / mass
