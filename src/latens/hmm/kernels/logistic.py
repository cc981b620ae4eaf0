"""Transitions that are a softmax of linear predictors, one row of moves for each step."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.emissions.regression_kernels import predictor
from latens.jit import kernel
from latens.simd import flushed_exp, item, keep_loops_rolled, larger, load, store

_LEAST_LOGIT = -400.0
"""An allowed move never becomes impossible."""


@kernel
def write_moves(table: Floats, row_starts: Ints, x: Floats, work: Floats, out: Floats) -> None:
    """`table` is (1 + P, padded moves), and `work` some rows as wide."""
    for first in range(0, len(x), len(work)):
        n_rows = min(len(work), len(x) - first)
        for t in range(n_rows):
            for j in range(0, work.shape[1], GROUP):
                store(work, t, j, predictor(table, 0, x, first + t, j))
        for row in range(len(row_starts) - 1):
            start, stop = np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])
            for t in range(n_rows):
                top = -np.inf
                for move in range(start, stop):
                    top = max(top, work[t, move])
                for move in range(start, stop):
                    work[t, move] -= top
        for t in range(n_rows):
            for j in range(0, work.shape[1], GROUP):
                store(work, t, j, flushed_exp(larger(load(work, t, j), _LEAST_LOGIT)))
        for row in range(len(row_starts) - 1):
            start, stop = np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])
            for t in range(n_rows):
                mass = 0.0
                for move in range(start, stop):
                    mass += work[t, move]
                share = 1 / mass
                for move in range(start, stop):
                    out[np.uint64(first + t), move] = work[t, move] * share


@kernel
def derivatives(
    row_starts: Ints,
    references: Ints,
    moves: Floats,
    made: Floats,
    slopes: Floats,
    bends: Floats,
    counts: Floats,
) -> None:
    """Write what `newton.gather` asks for: for each move but the `references`, and for the lower
    triangle of such moves out of one state. Add up the steps from each state in `counts`."""
    keep_loops_rolled()
    for t in range(len(moves)):
        slope = bend = np.uint64(0)
        for row in range(len(references)):
            start, stop, reference = row_starts[row], row_starts[row + 1], references[row]
            leaving = 0.0
            for a in range(start, stop):
                leaving += item(made, t, a)
            counts[row] += leaving
            for a in range(start, stop):
                if a != reference:
                    expected = leaving * item(moves, t, a)
                    slopes[t, slope] = item(made, t, a) - expected
                    slope += np.uint64(1)
                    for b in range(start, a + 1):
                        if b != reference:
                            bends[t, bend] = expected * ((a == b) - item(moves, t, b))
                            bend += np.uint64(1)
        for rest in range(np.int64(slope), slopes.shape[1]):
            slopes[t, rest] = 0.0
        for rest in range(np.int64(bend), bends.shape[1]):
            bends[t, rest] = 0.0
