"""One segmentation that stands for many draws, whose states are numbered in no common order."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from latens.arrays import Array, Floats, Ints
from latens.hdp.kernels import sums as hard

_MOST_CANDIDATES, _MOST_JUDGES, _MOST_ROWS = 16, 32, 20_000


def match(path: Array, reference: Array) -> tuple[Ints, int]:
    """The reference's name for each of the path's states, or -1; and the steps that then agree."""
    overlaps = np.zeros((int(path.max()) + 1, int(reference.max()) + 1))
    hard.add_overlaps(path, reference, overlaps)
    mine, theirs = linear_sum_assignment(overlaps, maximize=True)
    renamed = np.full(len(overlaps), -1)
    renamed[mine] = np.where(overlaps[mine, theirs] > 0, theirs, -1)
    return renamed, int(overlaps[mine, theirs].sum())


def spread_out(values: Array, most: int) -> Array:
    return values.take(np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int))


def medoid(paths: Array, candidates: Ints) -> int:
    """The candidate that differs least from the draws (n, T)."""
    every = 1 + paths.shape[1] // _MOST_ROWS
    judges = [paths[n, ::every].copy() for n in spread_out(np.arange(len(paths)), _MOST_JUDGES)]

    def agreement(candidate: int) -> int:
        own = paths[candidate, ::every].copy()
        return sum(match(judge, own)[1] for judge in judges)

    return int(max(spread_out(candidates, _MOST_CANDIDATES).tolist(), key=agreement))


def shares(paths: Array, reference: Array) -> Floats:
    """The share of the draws (n, T) that give each step to each of the reference's states.

    What a row lacks of 1 went to states that match none of them.
    """
    votes = np.zeros((paths.shape[1], int(reference.max()) + 1))
    for path in paths:
        hard.add_votes(path, match(path, reference)[0], votes)
    votes /= len(paths)
    return votes
