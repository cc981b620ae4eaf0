"""Starts for EM, and repairs of a fit in which it is stuck. Each returns a new `Climb`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from latens.arrays import Array, Floats
from latens.factorial import learn_jumps, learn_paths, learn_states
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import Climb, changed, floored, model_along, step_cost, whitener
from latens.factorial.learn_paths import Pool, closest_pairs, couplings
from latens.factorial.learn_states import one_hot
from latens.factorial.model import FactorialHMM
from latens.progress import Progress

MARGIN = 1.0
"""A score must rise by more than this to count, so that rounding decides nothing."""

_ALWAYS_EXACT, _MOST_EXACT = 64, 256
_PATIENT_STEPS = 30
_HOPEFUL_STEPS = 15
_MOST_TRIED = 16
_CHEAP_BEAM = 0.15


def best_of(climbs: Iterable[Climb]) -> Climb:
    first, *others = climbs
    for other in others:
        first = other if other.score > first.score + MARGIN / 100 else first
    return first


class Moves:
    """`work` counts what they have cost, in seconds of a notional machine."""

    def __init__(self, signal: Signal, rng: np.random.Generator, progress: Progress) -> None:
        self.signal, self.rng, self.progress = signal, rng, progress
        self.tol, self.work = 0.3 + 1e-4 * len(signal.y), 0.0

    def _is_exact(self, sizes: Sequence[int]) -> bool:
        return math.prod(sizes) <= (_MOST_EXACT if self.signal.is_crowded(sizes) else _ALWAYS_EXACT)

    @cached_property
    def jumps(self) -> learn_jumps.Jumps:
        return learn_jumps.find_jumps(self.signal)

    @property
    def is_restless(self) -> bool:
        """Whether the level changes too often for its jumps to tell much."""
        return len(self.jumps.steps) > 0.6 * len(self.signal.y)

    def _begun(self, model: FactorialHMM, start: Sequence[Floats] | None) -> Climb:
        is_exact = self._is_exact(model.n_states)
        if start is None and not is_exact:
            return best_of(self._begun(model, guess) for guess in self._guesses(model))
        self.work += step_cost(self.signal, model.n_states, is_exact)
        return Climb(self.signal, model, is_exact, start)

    def _guesses(self, model: FactorialHMM) -> Iterator[list[Floats]]:
        """At the states, for mean field, which cannot change several chains at once."""
        sizes, signal = model.n_states, self.signal
        is_roomy = signal.n_dims > 1.2 * len(sizes) or self.is_restless or max(sizes) > 2
        if is_roomy and not self.signal.is_crowded(sizes):
            self.work += step_cost(signal, sizes, False)
            yield learn_states.by_unmixing(signal, model)
        if max(sizes) == 2 and (self.signal.is_crowded(sizes) or not self.is_restless):
            yield learn_states.by_jumps(signal, model, self.jumps)
        cost = learn_states.beam_cost(signal, sizes)
        if self.signal.is_crowded(sizes) and (max(sizes) > 2 or cost < _CHEAP_BEAM):
            self.work += cost
            yield learn_states.by_beam(signal, model)

    def climb(
        self,
        model: FactorialHMM,
        start: Sequence[Floats] | None = None,
        rival: Climb | None = None,
        most: int | None = None,
    ) -> Climb:
        climb = self._begun(model, start)
        return self.settled(climb, rival) if most is None else self.further(climb, rival, most)

    def settled(self, climb: Climb, rival: Climb | None) -> Climb:
        """Mean field takes turns with fresh guesses at the states."""
        for _ in range(4 * (climb.method != "exact")):
            self.further(climb, None, 2)
            before, climb = climb.score, best_of([climb, self.restated(climb)])
            if climb.score < before + 10 * self.tol:
                break
        return self.further(climb, rival)

    def restated(self, climb: Climb) -> Climb:
        signal, model, paths = self.signal, climb.model, climb.paths
        self.work += 2 * step_cost(signal, model.n_states, False)
        if max(model.n_states) == 2:
            paths = learn_states.mended(signal, model, paths, self.jumps.noise)
        other = self._begun(model, learn_states.by_blocks(signal, model, paths, self.rng))
        if other.score > climb.score + 10 * self.tol or self.doubt(other) < 0:
            return other
        return best_of([other, self._begun(model, None)])

    def decoded(self, climb: Climb, most: int = 8) -> Climb:
        self.work += learn_states.beam_cost(self.signal, climb.model.n_states)
        return self.climb(climb.model, learn_states.by_beam(self.signal, climb.model), climb, most)

    def further(self, climb: Climb, rival: Climb | None, most: int = _PATIENT_STEPS) -> Climb:
        """EM, which gives up once it cannot hope to pass a `rival`."""
        for _ in range(most):
            self.progress.update(
                "searching {:,} steps: {} chains", len(self.signal.y), climb.model.n_chains
            )
            climb.step()
            self.work += climb.cost
            gain = climb.history[-1] - climb.history[-2]
            if gain < self.tol or (rival and climb.score + _HOPEFUL_STEPS * gain < rival.score):
                break
        return climb

    def race(
        self, models: Iterable[FactorialHMM], start: Sequence[Floats] | None, rival: Climb | None
    ) -> Climb:
        climbs = [self.climb(model, start, most=0) for model in models]
        climbs.sort(key=lambda climb: -round(climb.score, 2))
        leaders = [self.further(climb, None, 2) for climb in climbs[: 1 + len(climbs) // 4]]
        return self.settled(best_of(leaders), rival)

    def along(
        self,
        paths: Array,
        y: Floats,
        rival: Climb | None = None,
        sizes: Sequence[int] | None = None,
        most: int | None = None,
    ) -> Climb:
        probs = one_hot(paths, sizes)
        return self.climb(model_along(self.signal, y, probs), probs, rival, most)

    def pool(self, climb: Climb) -> Pool:
        """Of the binary chains' paths, which come first, their recodings, and leftovers."""
        paths, (y, residuals) = climb.paths > 0, climb.parts()
        pairs = closest_pairs(couplings(climb.paths, climb.model.n_states), min(len(paths) + 5, 20))
        guesses = [*learn_paths.recodings(paths, pairs), learn_paths.leftovers(residuals, self.rng)]
        self.work += 2e-6 * len(y)
        return Pool(self.signal, y, np.vstack([paths, *guesses]))

    def recoded(self, climb: Climb) -> Climb:
        """Binary chains give way to logical functions of two of them, or to leftovers."""
        for _ in range(10 * (max(climb.model.n_states) == 2)):
            pool, own = self.pool(climb), list(range(climb.model.n_chains))
            if (chosen := pool.swapped(own)) == own:
                break
            other = self.along(pool.paths[chosen], pool.y, climb)
            if other.score < climb.score + MARGIN:
                break
            climb = other
        return climb

    def resized(self, climb: Climb, size: int, rival: Climb | None = None) -> Climb:
        """More binary chains, from the residuals, or fewer."""
        if (n := climb.model.n_chains) > size:
            pool = self.pool(climb)
            chosen = pool.swapped(pool.pruned(pool.swapped(list(range(n))), size))
            return self.along(pool.paths[chosen], pool.y, rival)
        while (n := climb.model.n_chains) < size:
            pool = self.pool(climb)
            chosen = pool.filled_up(list(range(n)), min(size, n + 1 + n // 6))
            most = 6 if len(chosen) < size else None
            climb = self.along(pool.paths[chosen], pool.y, most=most)
        return climb

    def parted(self, climb: Climb) -> Climb:
        """One more binary chain, from the stays of a chain that may hold two similar sources."""
        (y, residuals), paths = climb.parts(), climb.paths > 0
        paths ^= paths.mean(1, keepdims=True) > 0.5
        white = residuals @ whitener(climb.model.noise)
        gains, halves = zip(*(learn_paths.halves(path, white) for path in paths), strict=True)
        others = []
        for m in np.argsort(np.negative(gains), kind="stable")[:2]:
            parts = np.vstack([paths, halves[m]])
            parts[m] &= ~halves[m]
            others.append(self.along(parts, y, most=2))
        return self.settled(best_of(others), None)

    def from_nothing(self, size: int) -> Climb:
        y = self.signal.filled
        pool = Pool(self.signal, y, learn_paths.leftovers(y, self.rng))
        return self.resized(self.along(pool.paths[pool.filled_up([], 1)], y, most=6), size)

    def from_mixtures(self, size: int) -> Climb:
        y = self.signal.filled
        white = learn_paths.slowest(learn_paths.principal(y, size))
        ways = learn_paths.thresholded(learn_paths.independent(white, len(white), self.rng))
        pool = Pool(self.signal, y, ways.reshape(-1, len(y)))
        return self.resized(self.along(pool.paths[pool.swapped([*range(len(white))])], y), size)

    def from_jumps(
        self, size: int, jumps: learn_jumps.Jumps, more: learn_jumps.Jumps | None = None
    ) -> Climb | None:
        """The levels may be taken from `more` jumps than this signal has."""
        more = more or jumps
        if len(atoms := learn_jumps.common_jumps(more, size, self.rng)) == 0:
            return None
        levels = atoms @ np.linalg.inv(whitener(more.noise))
        atoms = levels @ whitener(jumps.noise)
        y, paths = self.signal.filled, learn_jumps.switched_paths(self.signal, jumps, atoms)
        probs = one_hot(paths)
        fitted = model_along(self.signal, y, probs)
        # A missed jump spoils a regression, but leaves the levels and the commonest offset right.
        offsets = learn_jumps.commonest(y - paths.T @ levels, jumps.noise, 4, self.rng)
        means = [np.array([0 * level, level]) for level in levels]
        direct = [changed(fitted, means=means, offset=own, noise=jumps.noise) for own in offsets]
        first = self.race(direct[: 1 + 3 * self.signal.is_crowded(fitted.n_states)], probs, None)
        second = self.climb(fitted, probs, first, None if first.method == "exact" else 2)
        return self.resized(best_of([first, second]), size)

    def grouped(self, binary: Climb, sizes: Sequence[int], rival: Climb | None = None) -> Climb:
        """Chains of `sizes`, each from some binary chains that depend on one another."""
        paths, coupling = binary.paths, couplings(binary.paths, binary.model.n_states)
        levels = np.array([own[1] - own[0] for own in binary.model._means])
        free, states = list(range(len(paths))), {}
        for m in np.argsort(np.negative(sizes), kind="stable").tolist():
            group = [free.pop(int(coupling[np.ix_(free, free)].max(1).argmax()))]
            while len(group) < sizes[m] - 1:
                group.append(free.pop(int(coupling[np.ix_(group, free)].sum(0).argmax())))
            codes = (1 << np.arange(len(group))) @ paths[group]
            _, firsts, kinds, counts = np.unique(codes, True, True, True)
            places = paths[group][:, firsts].T @ levels[group]
            common = places[np.argsort(-counts, kind="stable")[: sizes[m]]]
            states[m] = ((places[:, None] - common) ** 2).sum(2).argmin(1)[kinds]
        ordered = np.array([states[m] for m in range(len(sizes))])
        return self.along(ordered, binary.parts()[0], rival, sizes)

    def ungrouped(self, climb: Climb) -> Climb:
        """A binary chain for each state but one."""
        paths = [
            path == state
            for path, k in zip(climb.paths, climb.model.n_states, strict=True)
            for state in self.rng.permutation(k)[1:]
        ]
        return self.along(np.array(paths), climb.parts()[0], most=6)

    def shaken(self, climb: Climb, n: int) -> Climb:
        """`n` chains start again at random; those that depend on one another go together."""
        model, (y, residuals) = climb.model, climb.parts()
        coupling = couplings(climb.paths, model.n_states).clip(1)
        chances = coupling.max(1) ** 0.5
        first = int(self.rng.choice(len(chances), p=chances / chances.sum()))
        closeness = np.log(coupling[first]) + self.rng.gumbel(size=len(chances))
        closeness[first] = np.inf
        chains = np.argsort(-closeness)[:n].tolist()
        means, moves, probs = list(model._means), list(model.transition), [*climb.expected.probs]
        left = residuals + sum(probs[m] @ means[m] for m in chains)
        stay = float(np.median([own.diagonal().mean() for own in model.transition]))
        for m in chains:
            k = model.n_states[m]
            rows = left[self.rng.integers(len(y), size=k)]
            means[m] = (rows - rows.mean(0)) / math.sqrt(len(chains)) + left.mean(0) / len(chains)
            moves[m] = np.where(np.eye(k), stay, (1 - stay) / (k - 1))
            probs[m] = np.full_like(probs[m], 1 / k)
        spread = np.diag(left.var(0)) if self.signal.is_full else left.var(0)
        noise = floored(model.noise / 2 + spread / 8, self.signal.floors)
        initial = [np.full(k, 1 / k) for k in model.n_states]
        model = changed(model, initial=initial, means=means, transition=moves, noise=noise)
        return self.settled(self.climb(model, probs, most=8), climb)

    def shifted(self, climb: Climb) -> Climb:
        """The contributions stay, but one chain's states stand a level higher or lower."""
        model, models = climb.model, []
        for m in self.rng.permutation(model.n_chains)[: _MOST_TRIED // 2]:
            a, b = model._means[m][self.rng.permutation(model.n_states[m])[:2]]
            models += [changed(model, offset=model.offset + step) for step in (a - b, b - a)]
        return self.race(models, climb.expected.probs, climb)

    def rebased(self, climb: Climb) -> Climb | None:
        """Where chains often switch together, one of them takes on their whole jump."""
        model, paths, seen = climb.model, climb.paths, Counter[tuple[tuple[int, ...], ...]]()
        # Noise smears a joint switch over a few steps.
        for lag in (1, 3):
            before, after = paths[:, :-lag].T, paths[:, lag:].T
            at = np.flatnonzero(np.count_nonzero(before != after, axis=1) > 1)[:2000]
            for old, new in zip(before[at].tolist(), after[at].tolist(), strict=True):
                moved = [(m, i, j) for m, (i, j) in enumerate(zip(old, new, strict=True)) if i != j]
                seen[min(tuple(moved), tuple((m, j, i) for m, i, j in moved))] += 4 - lag
        models = []
        ranked = sorted(seen, key=lambda own: -seen[own] * len(own) * self.rng.uniform(0.4, 1))
        for switches in ranked[:4]:
            jump = sum(model._means[m][j] - model._means[m][i] for m, i, j in switches)
            for m, i, j in switches:
                for kept, other, step in ((i, j, jump), (j, i, -jump)):
                    means = [np.array(own) for own in model._means]
                    means[m][other] = means[m][kept] + step
                    models.append(means)
        starts = [changed(model, means=means) for means in models[:_MOST_TRIED]]
        return self.race(starts, climb.expected.probs, climb) if starts else None

    def doubt(self, climb: Climb) -> float:
        """The evidence that the chains are not independent, or leave a source unexplained."""
        residuals, sizes = climb.parts()[1], climb.model.n_states
        # Each step's likeliest states switch together a little more often than the true ones.
        n_switches = np.count_nonzero(np.diff(climb.paths)) / len(sizes)
        coupling = couplings(climb.paths, sizes).max() - math.log(len(sizes)) - n_switches / 30
        pool = Pool(self.signal, residuals, learn_paths.leftovers(residuals, self.rng))
        left = pool.gains([]).max() - 1.5 * residuals.shape[1]
        if climb.method != "exact":
            # Mean field gets a few short stretches wrong, even with the true model.
            coupling, left = coupling - n_switches / 10, left - 0.003 * climb.paths.size
        return float(max(coupling, left))
