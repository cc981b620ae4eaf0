"""Moves into the kernels' layouts, and their expected numbers from the messages."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.hmm.kernels.rings import END, START, STOP, SparseSum, width_of
from latens.hmm.kernels.sparse import fetch, slots_of
from latens.jit import inlined, kernel
from latens.simd import (
    TILE,
    Vector,
    group_of,
    item,
    load,
    load_like,
    multiply_add,
    power_of_two,
    store,
    tile_of,
)

STRIP_ROWS = 64
"""Steps summed in registers at a time; their strip of backward messages stays in the L1 cache."""


@kernel
def place(blank: Floats, cells: Ints, values: Floats, out: Floats) -> None:
    for n in range(len(values)):
        for cell in range(0, blank.shape[1], GROUP):
            store(out, n, cell, load(blank, 0, cell))
        for move in range(len(cells)):
            out[n, np.uint64(cells[move])] = item(values, n, move)


@inlined
def _add_strip(
    alpha: Floats,
    later: Floats,
    first: int,
    last: int,
    j: int,
    like: Vector,
    strip: Floats,
    sums: Floats,
    top: int,
) -> None:
    for t in range(first, last):
        store(strip, t - first, 0, load_like(like, later, t + 1, j))
    for i in range(0, alpha.shape[1], 4):
        row = top + i
        a, b = load_like(like, sums, row, j), load_like(like, sums, row + 1, j)
        c, d = load_like(like, sums, row + 2, j), load_like(like, sums, row + 3, j)
        for t in range(first, last):
            arrivals = load_like(like, strip, t - first, 0)
            a = multiply_add(item(alpha, t, i), arrivals, a)
            b = multiply_add(item(alpha, t, i + 1), arrivals, b)
            c = multiply_add(item(alpha, t, i + 2), arrivals, c)
            d = multiply_add(item(alpha, t, i + 3), arrivals, d)
        store(sums, row, j, a)
        store(sums, row + 1, j, b)
        store(sums, row + 2, j, c)
        store(sums, row + 3, j, d)


@kernel
def count_dense(
    windows: Ints, actions: Ints, alpha: Floats, later: Floats, strip: Floats, sums: Floats
) -> None:
    """Add alpha[t, i] later[t + 1, j] to `sums[action * width + i, j]`."""
    width = alpha.shape[1]
    for w in range(len(windows)):
        first, stop = windows[w, START], min(windows[w, STOP], windows[w, END] - 1)
        while first < stop:
            last, top = min(first + STRIP_ROWS, stop), 0
            if len(actions):
                last, top = first + 1, actions[first + 1] * width
            for j in range(0, width & -TILE, TILE):
                _add_strip(alpha, later, first, last, j, tile_of(0.0), strip, sums, top)
            for j in range(width & -TILE, width, GROUP):
                _add_strip(alpha, later, first, last, j, group_of(0.0), strip, sums, top)
            first = last


@kernel
def count_sparse(
    ring: SparseSum, windows: Ints, actions: Ints, alpha: Floats, later: Floats, counts: Floats
) -> None:
    """Add the probability of each move to its slot of `counts`."""
    width = width_of(ring)
    for w in range(len(windows)):
        for t in range(windows[w, START], min(windows[w, STOP], windows[w, END] - 1)):
            action = actions[t + 1] if len(actions) else 0
            for own in range(width // GROUP):
                j = own * GROUP
                first, last = slots_of(ring, action, own)
                mantissa, power = load(later, t + 1, j), load(later, t + 1, width + j)
                move, gap = load(alpha, t, j) * mantissa, load(alpha, t, width + j) + power
                _count(ring, first, move, gap, counts)
                for slot in range(first + 1, last):
                    move = fetch(ring, slot, alpha, t, 0) * mantissa
                    _count(ring, slot, move, fetch(ring, slot, alpha, t, width) + power, counts)


@inlined
def _count(ring: SparseSum, slot: int, mantissa: Vector, power: Vector, counts: Floats) -> None:
    mantissa = mantissa * load(ring.weights, slot, 0)
    scale = power_of_two(power + load(ring.weights, slot, GROUP))
    store(counts, slot, 0, multiply_add(mantissa, scale, load(counts, slot, 0)))
