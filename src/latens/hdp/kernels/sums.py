"""Each state's sums over the rows that a path gives it, as the emissions' kernels lay them out."""

import math

import numpy as np

from latens.arrays import Floats, Ints
from latens.jit import kernel
from latens.simd import item, keep_loops_rolled


@kernel
def add_moments(y: Floats, path: Ints, sums: Floats) -> None:
    """Each column's count, sum and sum of squares: (K, 3 D)."""
    keep_loops_rolled()
    n_dims, first = y.shape[1], 0
    while first < len(y):
        state, stop = path[first], first + 1
        while stop < min(len(y), first + 256) and path[np.uint64(stop)] == state:
            stop += 1
        for d in range(n_dims):
            count = total = squares = 0.0
            for t in range(first, stop):
                value = item(y, t, d)
                if not math.isnan(value):
                    count, total, squares = count + 1, total + value, squares + value * value
            sums[state, d] += count
            sums[state, n_dims + d] += total
            sums[state, 2 * n_dims + d] += squares
        first = stop


@kernel
def add_products(y: Floats, path: Ints, sums: Floats) -> None:
    """The count, the sums and the lower triangle of the products. Rows with gaps are skipped."""
    keep_loops_rolled()
    n_dims = y.shape[1]
    for t in range(len(y)):
        row, own, probe = y[t], sums[path[t]], 0.0
        for d in range(n_dims):
            probe += row[d]
        if math.isnan(probe):
            continue
        own[0] += 1
        at = 1 + n_dims
        for d in range(n_dims):
            value = row[d]
            own[1 + d] += value
            for e in range(d + 1):
                own[np.uint64(at + e)] += value * row[e]
            at += d + 1


@kernel
def add_codes(codes: Ints, path: Ints, sums: Floats) -> None:
    for t in range(len(codes)):
        sums[np.uint64(path[t]), np.uint64(codes[t])] += 1


@kernel
def add_overlaps(path: np.ndarray, other: np.ndarray, overlaps: Floats) -> None:
    for t in range(len(path)):
        overlaps[path[t], other[t]] += 1


@kernel
def add_votes(path: np.ndarray, renamed: Ints, votes: Floats) -> None:
    """A vote at each step for the path's state under its new name, unless that is -1."""
    for t in range(len(path)):
        if renamed[path[t]] >= 0:
            votes[t, renamed[path[t]]] += 1
