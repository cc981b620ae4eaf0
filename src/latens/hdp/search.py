"""Births, merges and deletions, each kept only if it raises the variational bound."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.hdp import moves, twins, variational
from latens.hdp.links import links
from latens.hdp.partition import Summary
from latens.hdp.problem import Problem
from latens.hdp.variational import Estimate, climb
from latens.learn import starts
from latens.sequences import visits

_MOST_ROUNDS, _PATIENCE = 40, 2
_LEAST_GAIN, _ROUGH_SHARE = 1.0, 0.02
_SAMPLE_STRETCHES, _STRETCH_ROWS = 16, 250
_MOST_STAYS = 200
_MOST_DELETIONS, _MOST_ORIGINS = 3, 2
_LEAST_SURPRISE = 20.0


class Search:
    """From `start`, or from one state. It ends early once `time.monotonic()` passes `deadline`."""

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        most_states: int,
        deadline: float = math.inf,
        start: Summary | None = None,
    ) -> None:
        self.problem, self.rng, self.most_states = problem, rng, most_states
        self.deadline, self.tolerance = deadline, 0.05 + 1e-6 * len(problem)
        start = start or variational.from_path(problem, np.zeros(len(problem), np.int64))
        self.best = climb(problem, start, 10, self.tolerance)
        self.is_cut_short = False
        self.history = [self.best.bound]
        self.bounds = {self.best.n_states: self.best.bound}
        """The best that was reached with each number of states."""

    def complete(self, report: Callable[[Estimate], None], is_rough: bool = False) -> Estimate:
        """A rough search stops at the first round that adds little to what the others gained."""
        idle = 0
        for _ in range(_MOST_ROUNDS):
            if idle == (1 if is_rough else _PATIENCE) or time.monotonic() > self.deadline:
                break
            before = self.best.bound
            self._give_birth(is_thorough=idle > 0)
            self._split_by_origin()
            self._move_stays()
            self._merge()
            self._delete()
            self._offer(self.best, 20)
            report(self.best)
            least = _LEAST_GAIN + 20 * self.tolerance
            least += is_rough * _ROUGH_SHARE * (before - self.history[0])
            idle = idle + 1 if self.best.bound < before + least else 0
        self.is_cut_short = time.monotonic() > self.deadline
        return self.best

    def _offer(self, start: Summary, most_steps: int) -> bool:
        if time.monotonic() > self.deadline:
            return False
        reached = climb(self.problem, start, most_steps, self.tolerance, self.best.bound)
        self.bounds[reached.n_states] = max(
            self.bounds.get(reached.n_states, -np.inf), reached.bound
        )
        if not reached.bound > self.best.bound:
            return False
        self.best = reached
        self.history.append(reached.bound)
        return True

    def _give_birth(self, is_thorough: bool) -> None:
        """Split every state that gains by itself; failing that, try the likeliest ones singly."""
        whole, drawn = variational.draw(self.problem, self.best, self.rng)
        by_state = np.split(
            drawn.path.argsort(kind="stable"), drawn.sizes.cumsum()[:-1].astype(int)
        )
        splits = [self._split(whole, rows, drawn.settings) for rows in by_state if len(rows) > 1]
        splits = sorted((own for own in splits if own[1].size), key=lambda own: -own[0])
        splits = splits[: self.most_states - drawn.n_states]
        gaining = [own for own in splits if own[0] > 0]
        singles = splits[: len(splits) if is_thorough else min(3, len(gaining))]
        for chosen in [gaining] * (len(gaining) > 1) + [[own] for own in singles]:
            path = drawn.path.copy()
            for state, (_, leaving) in enumerate(chosen, drawn.n_states):
                path[leaving] = state
            before = self.best.n_states
            start = variational.from_path(whole, path, drawn.settings)
            if self._offer(start, 6 if chosen[0][0] > 0 else 15) and self.best.n_states > before:
                return

    def _split(self, whole: Problem, rows: Ints, settings: Floats) -> tuple[float, Ints]:
        """The best division found of one state's rows: its gain, and the rows that leave."""
        part, tolerance = whole.part(rows), self.tolerance
        sample = (
            part.part(self._sample(part)) if len(rows) > _SAMPLE_STRETCHES * _STRETCH_ROWS else part
        )
        trials = [
            climb(sample, variational.from_path(sample, sides.astype(np.int64), settings), 2, 0.0)
            for sides in self._divisions(sample)
            if sides.any() and not sides.all()
        ]
        if not (trials := [trial for trial in trials if trial.n_states == 2]):
            return -np.inf, rows[:0]
        alone = variational.from_path(part, np.zeros(len(rows), np.int64), settings).bound
        best = climb(part, max(trials, key=lambda trial: trial.bound), 6, tolerance, alone)
        sides = variational.draw(part, best, self.rng)[1].path
        return best.bound - alone, rows[sides == 1]

    def _sample(self, part: Problem) -> Ints:
        """Stretches at random, and the one that the state explains worst."""
        worst = self._worst(part, 4) - _STRETCH_ROWS // 2
        firsts = np.append(self.rng.integers(len(part), size=_SAMPLE_STRETCHES - 1), worst)
        return np.unique((firsts[:, None] + np.arange(_STRETCH_ROWS)).clip(0, len(part) - 1))

    def _worst(self, part: Problem, reach: int) -> int:
        sums = part.family.sums(part.rows, np.zeros(len(part), np.int64), 1)
        densities = np.empty((len(part), 4))
        part.family.evidence(sums, None).write_log_density(part.rows, densities)
        return int(starts.smoothed(densities[:, 0], reach).argmin())

    def _divisions(self, part: Problem) -> Iterator[Array]:
        n_rows, rng = len(part), self.rng
        yield from starts.divisions(part.family.features(part.rows), rng)
        if (contexts := part.family.contexts(part.rows)) is not None:
            yield from starts.divisions(contexts, rng)
            yield contexts[:, 0] > 0
        for is_random in (True, False):
            reach = int(math.exp(rng.uniform(0, math.log(n_rows / 4 + 2)))) - (not is_random)
            centre = rng.integers(n_rows) if is_random else self._worst(part, reach)
            yield abs(np.arange(n_rows) - centre) <= reach

    def _split_by_origin(self) -> None:
        """Two states that look alike show in that the way out of them depends on the way in."""
        whole, drawn = variational.draw(self.problem, self.best, self.rng)
        firsts, lengths = visits(drawn.path, whole.offsets)
        visited, opens = drawn.path[firsts], np.isin(firsts, whole.offsets)
        inner = np.flatnonzero(~(opens | np.roll(opens, -1)))
        found = []
        for state in range(drawn.n_states if drawn.n_states < self.most_states else 0):
            own = inner[visited[inner] == state]
            excess, origins, _ = links(visited[own - 1], visited[own + 1])
            found += [(excess[0], own[origins[:, 0] > 0])] if len(excess) else []
        for surprise, stays in sorted(found, key=lambda own: -own[0])[:_MOST_ORIGINS]:
            if surprise > _LEAST_SURPRISE:
                leaves = np.repeat(np.isin(np.arange(len(firsts)), stays), lengths)
                path = np.where(leaves, drawn.n_states, drawn.path)
                if self._offer(variational.from_path(whole, path, drawn.settings), 15):
                    return

    def _move_stays(self) -> None:
        """That matters only where a stay is a fair share of its state's rows."""
        whole, drawn = variational.draw(self.problem, self.best, self.rng)
        before = drawn.path.copy()
        firsts, lengths = visits(before, whole.offsets)
        shares = lengths / drawn.sizes[before[firsts]]
        chosen = np.flatnonzero(shares * math.sqrt(whole.family.size) > 0.2)
        for row in self.rng.permutation(firsts[chosen])[:_MOST_STAYS].tolist():
            drawn = moves.move_stay(whole, drawn, row, self.rng, self.most_states)
        if (drawn.path != before).any():
            self._offer(drawn, 6)

    def _merge(self) -> None:
        names, refused = list(range(self.best.n_states)), set[tuple[int, int]]()
        while len(refused) <= 2 + len(names) // 2:
            pairs = (p for p in self._likely_merges() if (names[p[0]], names[p[1]]) not in refused)
            if (pair := next(pairs, None)) is None:
                return
            if not self._offer(self.best.merged(*pair), 3):
                refused.add((names[pair[0]], names[pair[1]]))
            elif self.best.n_states == len(names) - 1:
                del names[pair[1]]
            else:
                names = list(range(self.best.n_states))
                refused.clear()

    def _likely_merges(self) -> Iterator[tuple[int, int]]:
        """Those that would gain if the entropy did not fall, best first."""
        best = self.best
        kept, gone = twins.pairs_of(best.n_states)
        gains = twins.merge_gains(self.problem.family, best.sums)
        level, likeliest = best.log_prior(), np.argsort(-gains)[: 3 * best.n_states]
        pairs = list(zip(kept[likeliest].tolist(), gone[likeliest].tolist(), strict=True))
        gains = gains[likeliest] + [best.merged(*pair).log_prior() - level for pair in pairs]
        return (pairs[n] for n in np.argsort(-gains) if gains[n] > -3)

    def _delete(self) -> None:
        """The smallest states, and one at random, may be shared out among the others."""
        failures = 0
        while self.best.n_states > 1 and failures < min(_MOST_DELETIONS, self.best.n_states):
            order = self.best.sizes.argsort()
            is_last = failures == _MOST_DELETIONS - 1
            state = self.rng.choice(order[failures:]) if is_last else order[failures]
            kept = np.arange(len(order)) != state
            failures += not self._offer(self.best.only(kept), 4)
