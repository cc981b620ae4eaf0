"""Rough searches that settle the family, and how much each row counts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.emissions.base import select_rows
from latens.hdp import variational
from latens.hdp.problem import Problem
from latens.hdp.search import Search
from latens.hdp.variational import Estimate
from latens.parallel import thread_map

_STRETCHES, _STRETCH_ROWS = 80, 250
_MOST_STATES, _MOST_TURNS = 32, 6
_LEAST_MEMORY = 0.1
_LEAST_WEIGHT = 0.01


class Choice(NamedTuple):
    problem: int
    """Its place among those offered."""
    weight: float
    memory: float
    """The correlation of neighbouring rows within a state, if it was measured."""


def choose(
    problems: list[Problem],
    weight: float | None,
    rng: np.random.Generator,
    deadline: float,
    report: Callable[[Estimate], None],
) -> Choice:
    if len(problems) == 1 and weight is not None:
        return Choice(0, weight, math.nan)
    samples = [_sample(problem) for problem in problems]

    def explore(problem: Problem, rng: np.random.Generator, start: Estimate | None) -> Estimate:
        return Search(problem, rng, _MOST_STATES, deadline, start).complete(report, is_rough=True)

    pairs = list(zip(samples, rng.spawn(len(samples)), strict=True))
    found = thread_map(lambda own: explore(own[0].weighed(weight or 1), own[1], None), pairs)
    chosen = int(np.argmax([own.bound for own in found]))
    if weight is not None:
        return Choice(chosen, weight, math.nan)
    # Spare states hide some of the correlation. As they go, more of it shows.
    sample, best, weight = samples[chosen], found[chosen], 1.0
    for _ in range(_MOST_TURNS):
        memory = _memory(sample, best, rng)
        before, weight = weight, _worth(memory, len(sample))
        if abs(math.log(weight / before)) < 0.05:
            break
        best = explore(sample.weighed(weight), rng, best)
    return Choice(chosen, weight, memory)


def _sample(problem: Problem) -> Problem:
    if len(problem) <= _STRETCHES * _STRETCH_ROWS:
        return problem
    firsts = np.linspace(0, len(problem) - _STRETCH_ROWS, _STRETCHES).astype(np.int64)
    rows = (firsts[:, None] + np.arange(_STRETCH_ROWS)).ravel()
    offsets = np.union1d(
        np.arange(_STRETCHES + 1) * _STRETCH_ROWS, rows.searchsorted(problem.offsets)
    )
    return Problem(problem.family, select_rows(problem.rows, rows), offsets)


def _worth(memory: float, n_rows: int) -> float:
    """The effective sample size, for each row, of an autoregression with this correlation."""
    if memory < max(_LEAST_MEMORY, 4 / math.sqrt(n_rows)):
        return 1.0
    return max(round((1 - memory) / (1 + memory), 2), _LEAST_WEIGHT)


def _memory(problem: Problem, estimate: Estimate, rng: np.random.Generator) -> float:
    """The correlation of each row's misses with the next row's in the same stay."""
    whole, drawn = variational.draw(problem, estimate, rng)
    misses = problem.family.misses(whole.rows, drawn.path, drawn.sums).copy()
    for state in range(drawn.n_states):
        misses[drawn.path == state] = _standard(misses[drawn.path == state])
    stays = np.diff(drawn.path) == 0
    stays[problem.offsets[1:-1] - 1] = False
    # One row of a pair is not enough, and a wild one must not outweigh the rest.
    first, second = misses[:-1][stays].clip(-4, 4), misses[1:][stays].clip(-4, 4)
    squares = np.nansum(first**2 + second**2) / 2
    return float(np.nansum(first * second) / squares) if squares else 0.0


def _standard(values: Floats) -> Floats:
    counts = np.maximum((values == values).sum(0), 1)
    centred = values - np.nansum(values, axis=0) / counts
    sizes = np.sqrt(np.nansum(centred**2, axis=0) / counts)
    varies = sizes > 1e-9 * np.nansum(abs(values), axis=0) / counts
    return np.asarray(centred / np.where(varies, sizes, np.inf))
