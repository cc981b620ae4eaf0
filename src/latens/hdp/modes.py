"""Independent searches, and the optima among theirs that deserve a share of the posterior."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latens.hdp import variational
from latens.hdp.problem import Problem
from latens.hdp.search import Search
from latens.hdp.variational import Estimate
from latens.learn import starts
from latens.parallel import thread_map

SEARCHES = 4
_MOST_BATCHES, _MOST_REPEATED_WORK = 2, 2e6
_FEWEST_CLUSTERS = 10
_CLOSE = 3.0
"""Bounds that differ by less count as equally good."""


class Modes(NamedTuple):
    leaders: list[Search]
    """The best search, and those that came close."""
    n_searches: int
    is_cut_short: bool
    bounds: dict[int, float]
    """The best that any search reached with each number of states."""

    @property
    def outcome(self) -> list[int]:
        """What the notes report, as a checkpoint can hold it."""
        return [len(self.leaders), self.n_searches, int(self.is_cut_short)]


def find_modes(
    problem: Problem,
    likely_states: int,
    most_states: int,
    rng: np.random.Generator,
    deadline: float,
    report: Callable[[Estimate], None],
) -> Modes:
    """Half of the searches grow from one state, and half begin with too many."""

    def search(numbered: tuple[int, np.random.Generator]) -> Search:
        number, own = numbered
        size = min(max(likely_states + 3, _FEWEST_CLUSTERS), most_states, len(problem))
        start = _clustered(problem.sample(), size, number // 2, own) if number % 2 else None
        searching = Search(problem, own, most_states, deadline, start)
        searching.complete(report)
        return searching

    found: list[Search] = []
    for _ in range(_MOST_BATCHES if problem.work < _MOST_REPEATED_WORK else 1):
        found += thread_map(
            search, list(enumerate(rng.spawn(SEARCHES), len(found))), problem.most_threads
        )
        found.sort(key=lambda own: -own.best.bound)
        least = found[0].best.bound - _CLOSE - 20 * found[0].tolerance
        leaders = [own for own in found if own.best.bound > least]
        if len(leaders) > 1 or time.monotonic() > deadline:
            break
    reached = sorted(pair for own in found for pair in own.bounds.items())
    return Modes(leaders, len(found), found[0].is_cut_short, dict(reached))


def _clustered(sample: Problem, n_states: int, variant: int, rng: np.random.Generator) -> Estimate:
    contexts = sample.family.contexts(sample.rows) if variant != 2 else None
    features = sample.family.features(sample.rows) if contexts is None else contexts
    features = starts.standardised(features)
    clusterings = starts.clusterings(features, n_states, 1, 4, rng)
    labels = next(itertools.islice(clusterings, variant % 4, None)).weights.argmax(1)
    return variational.from_path(variational.filled(sample, rng), labels)
