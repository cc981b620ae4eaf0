"""Rough searches that settle the family, and how much each row counts."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.hdp import variational
from latens.hdp.conjugate import Conjugate
from latens.hdp.problem import Problem
from latens.hdp.search import Search
from latens.hdp.variational import Estimate
from latens.parallel import thread_map

_MOST_STATES, _MOST_TURNS = 40, 6
_LEAST_MEMORY = 0.1
_LEAST_WEIGHT = 0.28
"""Less would let true states go, whose loss would raise the correlation further."""


class Choice(NamedTuple):
    place: int
    """Among the problems that were offered."""
    problem: Problem
    """With its prior tuned, and its rows weighed."""
    n_states: int
    weight: float
    memory: float
    """The correlation of neighbouring rows within a state, if that set the weight."""


def choose(
    problems: list[Problem],
    given_weight: float | None,
    rng: np.random.Generator,
    deadline: float,
    report: Callable[[Estimate], None],
) -> Choice:
    samples, weight, memory = [problem.sample() for problem in problems], given_weight or 1.0, 0.0

    def explore(problem: Problem, rng: np.random.Generator, start: Estimate | None) -> Estimate:
        search = Search(problem.weighed(weight), rng, _MOST_STATES, deadline, start)
        return search.complete(report, is_rough=True)

    pairs = list(zip(samples, rng.spawn(len(samples)), strict=True))
    found = thread_map(lambda pair: explore(*pair, None), pairs, samples[0].most_threads)
    place = int(np.argmax([own.bound for own in found]))
    sample, best = samples[place], found[place]
    # Spare states hide some of the correlation. As they go, more of it shows.
    for _ in range(0 if given_weight else _MOST_TURNS):
        if time.monotonic() > deadline:
            # States that were not found yet would pass for correlation.
            break
        memory = _memory(sample, best, rng)
        before, weight = weight, _worth(memory, len(sample))
        if abs(math.log(weight / before)) < 0.03:
            break
        best = explore(sample, rng, best)
    tuned = Problem(_tuned(sample, best, weight), problems[place].rows, problems[place].offsets)
    return Choice(place, tuned.weighed(weight), best.n_states, weight, memory * (weight < 1))


def _tuned(sample: Problem, best: Estimate, weight: float) -> Conjugate:
    """A prior makes the sums that favour it, so those of the likeliest states get a trial too."""
    weighed = sample.weighed(weight)
    likeliest = weighed.smooth(*variational.expected(weighed, best)).argmax(1)
    trials = []
    for start in (best, variational.from_path(weighed, likeliest, best.settings)):
        family = sample.family.tuned(weight * start.sums)
        trial = Problem(family, sample.rows, sample.offsets).weighed(weight)
        trials.append((variational.climb(trial, start, 10, 0.1).bound, family))
    return max(trials, key=lambda own: own[0])[1]


def _worth(memory: float, n_rows: int) -> float:
    """A little under (1 - r) / (1 + r), the worth of an autoregression's row, since fitted states
    hide some of the correlation r."""
    if memory < max(_LEAST_MEMORY, 4 / math.sqrt(n_rows)):
        return 1.0
    return max(round((1 - memory) ** 2, 2), _LEAST_WEIGHT)


def _memory(problem: Problem, estimate: Estimate, rng: np.random.Generator) -> float:
    """The correlation of each row's misses with the next row's in the same stay."""
    whole, drawn = variational.draw(problem, estimate, rng)
    misses = problem.family.misses(whole.rows, drawn.path, drawn.sums).copy()
    for state in range(drawn.n_states):
        misses[drawn.path == state] = _standard(misses[drawn.path == state])
    stays = np.diff(drawn.path) == 0
    stays[problem.offsets[1:-1] - 1] = False
    # A wild row must not outweigh the rest.
    first, second = misses[:-1].clip(-4, 4), misses[1:].clip(-4, 4)
    squares = np.nansum(first**2 + second**2) / 2
    return float(np.nansum(first[stays] * second[stays]) / squares) if squares else 0.0


def _standard(values: Floats) -> Floats:
    counts = np.maximum((values == values).sum(0), 1)
    centred = values - np.nansum(values, axis=0) / counts
    sizes = np.sqrt(np.nansum(centred**2, axis=0) / counts)
    varies = sizes > 1e-9 * np.nansum(abs(values), axis=0) / counts
    return np.asarray(centred / np.where(varies, sizes, np.inf))
