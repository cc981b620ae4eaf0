"""The search for the best model of each size: races between starts, and moves between sizes."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, pad_columns
from latens.coordinates import Coordinates
from latens.emissions import Categorical, Emission
from latens.hmm.chain import Chain
from latens.hmm.em import Climb
from latens.hmm.passes import run
from latens.hmm.tasks import Smooth
from latens.hmm.trellis import Job
from latens.learn import starts
from latens.learn.families import Families, Family
from latens.learn.starts import Start
from latens.learn.structure import Structure
from latens.parallel import thread_map
from latens.progress import Progress

# In each heat, so many of the best go so many iterations further.
_HEATS = ((8, 3), (4, 6), (2, 15), (1, 60))
_WORTH_THREADS_NS = 50_000
_CHEAP_NS = 200_000
"""Where a forward pass takes less, heats are longer: weak signals show late."""

_COMMON_MOVES, _RARE_MOVE_CHARGE = 3, 3.0
_BLUR = 0.1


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

    @property
    def n_states(self) -> int:
        return self.climb.job.emission.n_states

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        """The numbers of parameters: in all, in the initial distribution, and of rare moves."""
        job = self.climb.job
        chain, n_initial = job.chain, int(np.count_nonzero(job.chain.opening)) - 1
        if not chain.is_plain:
            return job.emission.n_parameters + len(Coordinates(chain.learnable())), n_initial, 0
        free = np.diff(chain.pattern.row_starts) - 1
        n_rare = int(np.maximum(free - _COMMON_MOVES, 0).sum())
        return job.emission.n_parameters + int(free.sum()) + n_initial, n_initial, n_rare

    @property
    def n_parameters(self) -> int:
        return self._sizes[0]

    @property
    def bic(self) -> float:
        """BIC, with less charged for parameters that little data informs: the initial
        distribution, and the many rare moves of a large chain."""
        (n_all, n_initial, n_rare), job = self._sizes, self.climb.job
        charge = (n_all - n_initial - n_rare) * math.log(len(job.rows))
        charge += n_rare * _RARE_MOVE_CHARGE + n_initial * math.log(len(job.offsets) - 1)
        return charge - 2 * self.climb.log_likelihood


def _advance(climb: Climb, n_iterations: int, tolerance: float, max_iter: int) -> Climb:
    if climb.log_likelihood == -np.inf:
        return climb
    return climb.advance(min(n_iterations, max_iter - len(climb.history)), tolerance)


class Search:
    def __init__(self, families: Families, structure: Structure, settings: Settings) -> None:
        self.families, self.structure, self.settings = families, structure, settings
        self.n_steps = structure.n_steps
        self._tolerance = max(0.02, 2e-5 * self.n_steps)
        self._features: dict[Family, Floats] = {}
        self.entries: dict[tuple[int, Family], Entry] = {}
        self.impossible: Job | None = None
        """A start that the labels and the allowed moves left no path in."""

    def best(self, n_states: int | None = None) -> Entry:
        entries = [e for e in self.entries.values() if n_states in (None, e.n_states)]
        return min(entries, key=lambda entry: entry.bic)

    def sizes(self) -> list[int]:
        return sorted({n_states for n_states, _ in self.entries})

    def on_rows(self, stretches: Ints) -> "Search":
        """A new search on some stretches of the data, one in each row of `stretches`."""
        families = self.families.on_rows(stretches.ravel())
        return Search(families, self.structure.on_rows(stretches), self.settings)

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

    def upgrade(self, change: Callable[[Job], Job], sizes: Iterable[int]) -> None:
        """Replace the entries by those of some sizes with a richer chain, from the smallest up."""
        plain, self.entries = [self._contenders(size) for size in sizes], {}
        for entry in (entry for contenders in plain for entry in contenders):
            self.settings.progress.update("refining {} states", entry.n_states)
            climb = Climb(change(entry.climb.job), self.families.strength, entry.family.prior)
            self._record(entry.family, self._advance_all([climb], _HEATS[-1][1])[0])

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
                entry = Entry(family, climb)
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
        return climb.job.chain.step_cost * self.n_steps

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
        key = (climb.job.emission.n_states, family)
        if climb.log_likelihood == -np.inf:
            self.impossible = climb.job
        elif (
            key not in self.entries or climb.log_likelihood > self.entries[key].climb.log_likelihood
        ):
            self.entries[key] = Entry(family, climb)

    def _features_of(self, family: Family) -> Floats:
        if family not in self._features:
            self._features[family] = starts.standardised(family.template.features(family.rows))
        return self._features[family]

    def _clusterings(self, family: Family, n_states: int, count: int) -> Iterable[Start]:
        features = self._features_of(family)
        own, rng, template = self.structure, self.settings.rng, family.template
        yield from own.cold_starts(features, n_states, count, rng)
        if (template.memory or template.covariates) and not own.is_settled and n_states > 1:
            yield from starts.scatterings(self.n_steps, n_states, own.n_actions, count, rng)

    def _as_start(self, entry: Entry) -> Start:
        weights = np.empty((self.n_steps, entry.n_states))
        run(entry.climb.job, Smooth(weights))
        return Start(weights, entry.climb.job.chain.matrices)

    def _fit_emission(self, family: Family, weights: Floats, blur: float = 0.0) -> Emission:
        if isinstance(family.template, Categorical):
            # Every state needs a share of every symbol, or EM could never move one.
            weights = weights + blur * weights.mean(0)
        padded = pad_columns(weights, 0.0)
        return family.template.start(family.rows, padded, family.prior, weights.shape[1])

    def _begin(self, family: Family, start: Start) -> Climb:
        weights, transitions = self.structure.arranged(start, self.settings.rng)
        emission = self._fit_emission(family, weights, _BLUR)
        return self._climb(family, self.structure.chain(transitions), emission)

    def _climb(self, family: Family, chain: Chain, emission: Emission) -> Climb:
        own = self.structure
        job = Job(chain, emission, family.rows, own.actions, own.offsets, own.labels)
        return Climb(job, self.families.strength, family.prior)


def _bic(entry: Entry) -> float:
    return entry.bic
