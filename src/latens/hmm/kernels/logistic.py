"""Transitions that are a softmax of linear predictors, one row of moves for each step."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.jit import kernel
from latens.math_kernels import Exp, transform_all
from latens.simd import group_of, item, keep_loops_rolled, larger, load, multiply_add, store

_LEAST_LOGIT = -400.0
"""An allowed move never becomes impossible."""


@kernel
def write_moves(factors: Floats, row_starts: Ints, x: Floats, work: Floats, out: Floats) -> None:
    """`factors` is (moves, 1 + P), and `work` (moves + P, some steps): vectors run along time."""
    n_moves, n_steps = len(factors), work.shape[1]
    for first in range(0, len(x), n_steps):
        for p in range(x.shape[1]):
            for t in range(n_steps):
                work[np.uint64(n_moves + p), t] = item(x, min(first + t, len(x) - 1), p)
        for row in range(len(row_starts) - 1):
            start, stop = row_starts[row], row_starts[row + 1]
            for t in range(0, n_steps, GROUP):
                top = group_of(-np.inf)
                for move in range(start, stop):
                    logit = group_of(item(factors, move, 0))
                    for p in range(x.shape[1]):
                        logit = multiply_add(
                            item(factors, move, 1 + p), load(work, n_moves + p, t), logit
                        )
                    store(work, move, t, logit)
                    top = larger(logit, top)
                for move in range(start, stop):
                    store(work, move, t, larger(load(work, move, t) - top, _LEAST_LOGIT))
            transform_all(Exp(0), work, start, stop)
            for t in range(0, n_steps, GROUP):
                mass = group_of(0.0)
                for move in range(start, stop):
                    mass = mass + load(work, move, t)
                share = 1.0 / mass
                for move in range(start, stop):
                    store(work, move, t, load(work, move, t) * share)
        for t in range(min(n_steps, len(x) - first)):
            for move in range(n_moves):
                out[np.uint64(first + t), move] = item(work, move, t)


@kernel
def derivatives(
    row_starts: Ints,
    free: Ints,
    pairs: Ints,
    moves: Floats,
    made: Floats,
    slopes: Floats,
    bends: Floats,
    counts: Floats,
) -> None:
    """Write what `newton.gather` asks for: for the `free` moves, and for `pairs` (n, 2) of them.

    `counts` adds up the steps from each state. `made` is overwritten with what was expected.
    """
    keep_loops_rolled()
    for t in range(len(moves)):
        for n in range(len(free)):
            slopes[t, n] = item(made, t, free[n])
        for row in range(len(counts)):
            leaving = 0.0
            for move in range(row_starts[row], row_starts[row + 1]):
                leaving += item(made, t, move)
            counts[row] += leaving
            for move in range(row_starts[row], row_starts[row + 1]):
                made[t, np.uint64(move)] = leaving * item(moves, t, move)
        for n in range(len(free)):
            slopes[t, n] -= item(made, t, free[n])
        for n in range(len(pairs)):
            a, b = pairs[n, 0], pairs[n, 1]
            bends[t, n] = item(made, t, a) * ((a == b) - item(moves, t, b))
