"""States that the data cannot tell apart.

A Dirichlet process keeps giving a few stays to copies of a state, however long the data, so the
number that a draw visits is too high. Copies are therefore counted, and shown, as one state.
"""

import math
from functools import cache

import numpy as np

from latens.arrays import Floats, Ints
from latens.hdp.conjugate import Conjugate
from latens.hdp.partition import Summary

_BLOCK = 1 << 20


@cache
def pairs_of(n_states: int) -> tuple[Ints, Ints]:
    kept, gone = np.triu_indices(n_states, 1)
    return kept, gone


def merge_gains(family: Conjugate, sums: Floats) -> Floats:
    """For each of `pairs_of`, the log-odds that both states' rows have the same parameters."""
    (kept, gone), alone = pairs_of(len(sums)), family.log_marginals(sums)
    gains, size = -alone[kept] - alone[gone], 1 + _BLOCK // family.size
    for first in range(0, len(kept), size):
        block = slice(first, first + size)
        gains[block] += family.log_marginals(sums[kept[block]] + sums[gone[block]])
    return gains


def fold(family: Conjugate, summary: Summary) -> tuple[Summary, Ints]:
    """Merge the pairs whose emissions differ no more than chance can pick from so many rows,
    unless the path is then less probable. Also returns each state's new number."""
    names, chance = np.arange(summary.n_states), math.log(summary.counts.sum())
    while True:
        (kept, gone), gains = pairs_of(summary.n_states), merge_gains(family, summary.sums)
        alike = np.flatnonzero(gains > -chance)
        for pair in alike[np.argsort(-gains[alike])].tolist():
            merged = summary.merged(kept[pair], gone[pair])
            if gains[pair] + merged.log_prior() > summary.log_prior():
                summary, names = merged, after_merge(names, kept[pair], gone[pair])
                break
        else:
            return summary, names


def after_merge(states: Ints, kept: int, gone: int) -> Ints:
    """The numbers that `states` have after `Summary.merged`."""
    joined = np.where(states == gone, kept, states)
    return np.asarray(joined - (joined > gone))
