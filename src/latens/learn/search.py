"""The search for the best model of each size: races between starts, and moves between sizes."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, pad_columns, read_only
from latens.emissions import Categorical, Emission
from latens.hmm.chain import Chain, Form
from latens.hmm.em import Climb
from latens.hmm.passes import run
from latens.hmm.pattern import Pattern
from latens.hmm.tasks import Smooth
from latens.hmm.trellis import Job
from latens.learn import starts
from latens.learn.families import Families, Family
from latens.learn.starts import Start
from latens.parallel import thread_map
from latens.progress import Progress

# In each heat, so many of the best go so many iterations further.
_HEATS = ((8, 3), (4, 6), (2, 15), (1, 60))
_WORTH_THREADS_NS = 50_000
_CHEAP_NS = 200_000
"""Where a forward pass takes less, heats are longer: weak signals show late."""

_COMMON_MOVES, _RARE_MOVE_CHARGE = 3, 3.0
_BLUR = 0.1
_REVIVAL = 1e-3
"""The probability spread over all moves at a start, since EM is slow to revive a dead one."""


class Settings(NamedTuple):
    restarts: int
    max_iter: int
    rng: np.random.Generator
    executor: Executor | None
    progress: Progress


@dataclass(eq=False)
class Entry:
    """The best run so far for one family and size."""

    family: Family
    climb: Climb
    n_sequences: int

    @property
    def n_states(self) -> int:
        return self.climb.job.chain.n_states

    @property
    def n_parameters(self) -> int:
        job, k = self.climb.job, self.n_states
        return job.emission.n_parameters + job.chain.pattern.n_actions * k * (k - 1) + k - 1

    @property
    def bic(self) -> float:
        """BIC, with less charged for parameters that little data informs: the initial
        distribution, and the many rare moves of a large chain."""
        k, job = self.n_states, self.climb.job
        rare = job.chain.pattern.n_actions * k * max(0, k - 1 - _COMMON_MOVES)
        charge = (self.n_parameters - (k - 1) - rare) * math.log(len(job.rows))
        charge += rare * _RARE_MOVE_CHARGE + (k - 1) * math.log(self.n_sequences)
        return charge - 2 * self.climb.log_likelihood


def _advance(climb: Climb, n_iterations: int, tolerance: float, max_iter: int) -> Climb:
    return climb.advance(min(n_iterations, max_iter - len(climb.history)), tolerance)


class Search:
    def __init__(
        self, families: Families, actions: Ints, offsets: Ints, form: Form, settings: Settings
    ) -> None:
        self.families, self.settings = families, settings
        self._actions, self._offsets, self._form = actions, offsets, form
        self._n_actions, self.n_steps = len(form.actions or [None]), int(offsets[-1])
        self._tolerance = max(0.02, 2e-5 * self.n_steps)
        self._patterns: dict[int, Pattern] = {}
        self._features: dict[Family, Floats] = {}
        self.entries: dict[tuple[int, Family], Entry] = {}

    def best(self, n_states: int | None = None) -> Entry:
        entries = [e for e in self.entries.values() if n_states in (None, e.n_states)]
        return min(entries, key=lambda entry: entry.bic)

    def sizes(self) -> list[int]:
        return sorted({n_states for n_states, _ in self.entries})

    def on_rows(self, stretches: Ints) -> "Search":
        """A new search on some stretches of the data, one in each row of `stretches`."""
        rows = stretches.ravel()
        firsts = np.isin(rows, self._offsets)
        firsts[:: stretches.shape[1]] = True
        offsets = np.append(np.flatnonzero(firsts), len(rows))
        actions = read_only(self._actions[rows]) if len(self._actions) else self._actions
        return Search(self.families.on_rows(rows), actions, offsets, self._form, self.settings)

    def start_afresh(self, n_states: int, restarts: int) -> None:
        for family in self.families.plain():
            self._race(family, self._clusterings(family, n_states, restarts))
        self._share(n_states)

    def grow(self, n_states: int, restarts: int) -> None:
        """Look for models with one state more than `n_states`."""
        for entry in self._contenders(n_states):
            family, (weights, transitions) = entry.family, self._as_start(entry)
            splits = starts.splits(
                self._features_of(family), weights, transitions, self.settings.rng
            )
            # A clustering starts lower than a split of a fitted model, and needs time to catch up.
            self._race(family, self._clusterings(family, n_states + 1, restarts), splits)
        self._share(n_states + 1)

    def shrink(self, n_states: int) -> None:
        """Look for models with one state fewer than `n_states`."""
        for entry in self._contenders(n_states):
            log_densities = entry.climb.job.emission.log_density_of_rows(entry.family.rows)
            self._race(entry.family, (), starts.merges(*self._as_start(entry), log_densities))
        self._share(n_states - 1)

    def split_and_merge(self, n_states: int, most_rounds: int) -> None:
        """Move a state from where it is least needed to where it is most, while that helps."""
        for _ in range(most_rounds if 1 < n_states < self.n_steps else 0):
            before = self.best(n_states).bic
            self.grow(n_states, restarts=0)
            if n_states + 1 in self.sizes():
                self.shrink(n_states + 1)
            if self.best(n_states).bic > before - 20 * self._tolerance:
                break

    def adopt(self, entry: Entry, n_iterations: int) -> None:
        """Take up a model that was learned on a part of the data."""
        family, job = self.families.get(entry.family.choice), entry.climb.job
        climb = self._climb(family, job.chain, job.emission)
        self._record(family, self._advance_all([climb], n_iterations)[0])

    def _contenders(self, n_states: int) -> list[Entry]:
        """The leading family, and a close runner-up."""
        ranked = sorted((e for e in self.entries.values() if e.n_states == n_states), key=_bic)
        return [entry for entry in ranked[:2] if entry.bic < ranked[0].bic + 30]

    def _share(self, n_states: int) -> None:
        """Let every family try the states that the leading one has found."""
        if n_states not in self.sizes():
            return
        leader = self.best(n_states)
        start = self._as_start(leader)
        rivals = [*self.families.plain(), *self._best_by_column(start.weights)]
        for family in dict.fromkeys(rivals):
            if family is not leader.family:
                climb = self._advance_all([self._begin(family, start)], 4)[0]
                entry = Entry(family, climb, len(self._offsets) - 1)
                # Only one that might overtake is worth taking to the end.
                if entry.bic - 2 * 20 * climb.last_gain < leader.bic + 30:
                    climb = self._advance_all([climb], _HEATS[-1][1])[0]
                self._record(family, climb)

    def _best_by_column(self, weights: Floats) -> list[Family]:
        """The families that let each column have its own favourite, given the states."""
        if sum(len(options) > 1 for options in self.families.options) < 2:
            return []

        def bic(column: int, name: str) -> float:
            family = self.families.single(column, name)
            emission = self._fit_emission(family, weights)
            fit = float(
                (weights * np.maximum(emission.log_density_of_rows(family.rows), -1e100)).sum()
            )
            return emission.n_parameters * math.log(self.n_steps) - 2 * fit

        favourites = tuple(
            min(options, key=partial(bic, d)) if len(options) > 1 else options[0]
            for d, options in enumerate(self.families.options)
        )
        return self.families.with_covariances(favourites)

    def _race(self, family: Family, cold: Iterable[Start], warm: Iterable[Start] = ()) -> None:
        """Give many starts a few iterations, and ever fewer ever more."""
        climbs = self._advance_all([self._begin(family, start) for start in cold], 3)
        climbs += [self._begin(family, start) for start in warm]
        if not climbs:
            return
        n_states = climbs[0].job.chain.n_states
        effort = 2 if self._cost(climbs[0]) < _CHEAP_NS else 1
        for survivors, n_iterations in _HEATS:
            self.settings.progress.update("trying {} states, {}", n_states, family.name)
            climbs.sort(key=lambda climb: -climb.log_likelihood)
            climbs = self._advance_all(climbs[: effort * survivors], effort * n_iterations)
        self._record(family, max(climbs, key=lambda climb: climb.log_likelihood))

    def _cost(self, climb: Climb) -> float:
        return climb.job.chain.pattern.step_cost * self.n_steps

    def _advance_all(self, climbs: list[Climb], n_iterations: int) -> list[Climb]:
        advance = partial(
            _advance,
            n_iterations=n_iterations,
            tolerance=self._tolerance,
            max_iter=self.settings.max_iter,
        )
        if self.settings.executor is not None and len(climbs) > 1:
            return list(self.settings.executor.map(advance, climbs))
        # Threads gain nothing while Python's share of an iteration is the larger.
        is_heavy = climbs and self._cost(climbs[0]) > _WORTH_THREADS_NS
        return thread_map(advance, climbs, None if is_heavy else 1)

    def _record(self, family: Family, climb: Climb) -> None:
        key = (climb.job.chain.n_states, family)
        if key not in self.entries or climb.log_likelihood > self.entries[key].climb.log_likelihood:
            self.entries[key] = Entry(family, climb, len(self._offsets) - 1)

    def _features_of(self, family: Family) -> Floats:
        if family not in self._features:
            self._features[family] = starts.standardised(family.template.features(family.rows))
        return self._features[family]

    def _clusterings(self, family: Family, n_states: int, count: int) -> Iterable[Start]:
        features = self._features_of(family)
        return starts.clusterings(features, n_states, self._n_actions, count, self.settings.rng)

    def _as_start(self, entry: Entry) -> Start:
        weights = np.empty((self.n_steps, entry.n_states))
        run(entry.climb.job, Smooth(weights))
        return Start(weights, entry.climb.job.chain.matrices)

    def _fit_emission(self, family: Family, weights: Floats, blur: float = 0.0) -> Emission:
        if isinstance(family.template, Categorical):
            # Every state needs a share of every symbol, or EM could never move one.
            weights = weights + blur * weights.mean(0)
        blank = family.template.take(np.zeros(weights.shape[1], np.int64))
        return blank.maximize(
            blank.statistics(family.rows, pad_columns(weights, 0.0)), family.prior
        )

    def _begin(self, family: Family, start: Start) -> Climb:
        k = start.weights.shape[1]
        if k not in self._patterns:
            rows, targets = np.divmod(np.arange(self._n_actions * k * k), k)
            self._patterns[k] = Pattern(self._n_actions, k, rows, targets)
        moves = (1 - _REVIVAL) * start.transitions.ravel() + _REVIVAL / k
        chain = Chain(np.full(k, 1 / k), self._patterns[k], moves, self._form)
        return self._climb(family, chain, self._fit_emission(family, start.weights, _BLUR))

    def _climb(self, family: Family, chain: Chain, emission: Emission) -> Climb:
        job = Job(chain, emission, family.rows, self._actions, self._offsets)
        return Climb(job, self.families.strength, family.prior)


def _bic(entry: Entry) -> float:
    return entry.bic
