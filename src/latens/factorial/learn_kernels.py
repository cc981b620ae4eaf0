"""Cutting a signal into stretches of one level."""

import math

from latens.arrays import Floats, Ints
from latens.jit import kernel


@kernel
def cut_levels(sums: Floats, penalty: float, work: Floats, open_: Ints, previous: Ints) -> None:
    """Least squares with a `penalty` for each cut, by Killick and others' pruning.

    `sums` (T + 1, D) are running sums. `previous[t]` becomes the last cut of the best partition
    that ends at t. At most `len(open_)` cuts stay in question, which keeps the cost linear.
    """
    best, scores, n_open = work[0], work[1], 1
    best[0], open_[0] = 0.0, 0
    for t in range(1, len(sums)):
        most, least, worst = -math.inf, math.inf, 0
        for i in range(n_open):
            start, square = open_[i], 0.0
            for d in range(sums.shape[1]):
                square += (sums[t, d] - sums[start, d]) ** 2
            scores[i] = score = best[start] + square / (t - start)
            if score > most:
                most, previous[t] = score, start
            if score < least:
                least, worst = score, i
        best[t], kept = most - penalty, 0
        for i in range(n_open):
            if scores[i] > best[t] and (i != worst or n_open < len(open_)):
                open_[kept] = open_[i]
                kept += 1
        open_[kept], n_open = t, kept + 1
