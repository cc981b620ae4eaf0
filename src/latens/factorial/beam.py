"""Filters that keep a short list of joint states: the beam, and Boyen and Koller's."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, log, pad_columns, padded
from latens.errors import ModelError
from latens.factorial.kernels import beam as kernels
from latens.factorial.kernels.pool import (
    KEY,
    PRECISION,
    READING,
    SEEN,
    SHARED,
    TRIAL,
    WEIGHT,
    Pool,
    Units,
)
from latens.factorial.lattice import Impossible
from latens.factorial.problem import Problem, Weighted
from latens.progress import Progress

WIDTH = 128
"""That of a stream, which has no length to go by."""
_BUDGET, _WIDTHS = 100_000_000, (32, 1024)
"""Width times steps times the chains' states."""
MOST_WIDTH = 1 << 16

_MOST_CANDIDATES = 1 << 24
_RECORD_NUMBERS = 1 << 20
_NEGLIGIBLE = math.log(1e-15)


def check_clusters(problem: Problem, clusters: Any) -> list[list[int]]:
    """Chains that are not listed are clusters by themselves."""
    if isinstance(clusters, str) or not (
        np.iterable(clusters)
        and all(np.iterable(own) and not isinstance(own, str) for own in clusters)
    ):
        raise ModelError(f"clusters must be a list of lists of chains, not {clusters!r}")
    groups = [[problem.model.chain_index(chain) for chain in own] for own in clusters]
    listed = [chain for own in groups for chain in own]
    for chain in (chain for chain in listed if listed.count(chain) > 1):
        raise ModelError(f"chain {problem.model.names[chain]!r} is in clusters twice")
    return [*filter(None, groups), *([m] for m in range(len(problem.sizes)) if m not in listed)]


def _doubts(problem: Problem) -> Floats:
    """Each chain's mean square change in units of the noise: at a move, and at a first step."""
    model, doubts = problem.model, []
    for levels, initial, moves in zip(
        problem.white_levels(), model.initial, model.transition, strict=True
    ):
        squares = ((levels[:, None] - levels) ** 2).mean(2)
        doubts.append([(moves * squares).sum(1).mean(), initial @ squares @ initial / 2])
    return np.array(doubts).T


class Beam:
    """With `clusters`, only their marginals go from step to step. Without, the list does.

    `width` is the most joint states kept. A step costs O(width sum(K) D). A beam that is not
    `summing` looks for the best path.
    """

    def __init__(
        self,
        problem: Problem,
        clusters: list[list[int]] | None = None,
        width: int | None = None,
        summing: bool = True,
    ) -> None:
        self.problem, self._projects = problem, clusters is not None
        groups, doubts = clusters or [[m] for m in range(len(problem.sizes))], _doubts(problem)
        self._clusters = sorted(groups, key=lambda own: -doubts[0, own].sum())
        to_come = np.cumsum([doubts[:, own].sum(1) for own in self._clusters[:0:-1]], 0)[::-1]
        self._doubt = np.ones((2, len(groups)))
        self._doubt[:, :-1] += to_come.T
        sizes = [math.prod(problem.sizes[m] for m in own) for own in self._clusters]
        if width is None:
            is_whole = self._projects and len(sizes) == 1
            affordable = _BUDGET // max(1, problem.n_steps * int(problem.firsts[-1]))
            width = problem.n_joint if is_whole else int(np.clip(affordable, *_WIDTHS))
        width = min(checks.whole_number("width", width, 2), problem.n_joint)
        n_candidates = min(width * max(sizes), problem.n_joint)
        if max(width, *sizes) > MOST_WIDTH or n_candidates > _MOST_CANDIDATES:
            raise ModelError(
                f"a width of {width:,} with {max(sizes):,} states in a cluster is too much: the "
                f"limits are {MOST_WIDTH:,} for each, and {_MOST_CANDIDATES:,} for their product"
            )
        self._room = 0 if width == problem.n_joint else width // 2
        self.is_exact = self._room == 0 and (len(sizes) == 1 or not self._projects)
        self._members = [
            np.indices([problem.sizes[m] for m in own]).reshape(len(own), -1).T
            for own in self._clusters
        ]
        self.units = self._stack(sizes, summing)
        self.pool, self.n_live = self._make_pool(width, max(sizes), n_candidates), 0

    def _stack(self, sizes: list[int], summing: bool) -> Units:
        problem, model = self.problem, self.problem.model
        terms, log_initial, axes, top = [], [], [], 0
        log_moves = np.zeros((problem.firsts[-1], max(problem.sizes)))
        for unit, (chains, states) in enumerate(zip(self._clusters, self._members, strict=True)):
            parts, stride = [problem.means_at(states, chains)], len(states)
            if problem.spreads is not None:
                own = sum(problem.spreads[m][k] for m, k in zip(chains, states.T, strict=True))
                parts.append(np.reshape(own, (len(states), -1)))
            terms.append(np.hstack([pad_columns(part, 0) for part in parts]))
            log_initial.append(
                sum(log(model.initial[m])[k] for m, k in zip(chains, states.T, strict=True))
            )
            for m in chains:
                size = problem.sizes[m]
                log_moves[top : top + size, :size] = log(model.transition[m])
                axes.append((unit, size, stride // size, top))
                stride, top = stride // size, top + size
        return Units(
            np.cumsum([0, *sizes]),
            np.vstack([*terms, np.zeros((len(sizes), terms[0].shape[1]))]),
            np.pad(np.random.default_rng(0).integers(1 << 63, size=sum(sizes)), (0, len(sizes))),
            np.hstack(log_initial),
            log_moves,
            np.array(axes),
            pad_columns(problem.noise.reshape(1, -1), 1),
            1 / self._doubt,
            padded(len(problem.noise)),
            problem.noise.ndim == 2,
            summing,
        )

    def _make_pool(self, width: int, most_states: int, n_candidates: int) -> Pool:
        units, n_dims = self.units, len(self.problem.noise)
        work = np.zeros((TRIAL + 1, units.terms.shape[1]))
        work[SEEN, :n_dims] = -1
        if self.problem.spreads is not None:
            work[READING, units.span :] = units.noise
        elif not units.is_full:
            work[PRECISION], work[SHARED] = (
                1 / units.noise,
                np.log(math.tau * units.noise),
            )
        return Pool(
            np.tile(np.arange(2 * width), (2, 1)),
            np.zeros((2 * width, len(self._clusters)), np.int64),
            np.zeros((2 * width, work.shape[1])),
            np.zeros((n_candidates + 2 * width, 4)),
            np.zeros((n_candidates + 2 * width, 4), np.int64),
            np.zeros(1 if self._projects else 16 + 4 * width * most_states, np.int64),
            np.zeros(1, np.int64),
            np.zeros((2, kernels.N_BINS)),
            work,
            np.zeros((n_dims + 2, n_dims) if units.is_full else (0, 0)),
            np.zeros((3, len(units.keys))),
        )

    def follow(self, rows: Floats, opens: Array) -> kernels.Records:
        """Go on over as many of these rows as one batch of records can hold."""
        n_slots, n_units = self.pool.states.shape
        size = max(n_slots, min(_RECORD_NUMBERS // n_units, (len(rows) + 1) * n_slots))
        room = kernels.Records(
            np.empty(len(rows), np.int64),
            np.empty(len(rows)),
            np.empty((size, n_units), np.int64),
            np.empty(size),
            np.empty(size, np.int64),
        )
        given = (self.n_live, rows, opens, self._room, self._projects, room)
        done, self.n_live = kernels.follow(self.units, self.pool, *given)
        used = room.ends[done - 1]
        room.scores[:done][np.isnan(rows[:done]).all(1)] = 0
        kept = room.states[:used], room.weights[:used], room.origins[:used]
        return kernels.Records(room.ends[:done], room.scores[:done], *kept)

    def _batches(self) -> Iterator[tuple[int, kernels.Records]]:
        problem, start = self.problem, 0
        with Progress() as progress:
            while start < problem.n_steps:
                records = self.follow(problem.rows[start:], problem.opens[start:])
                if records.scores.min() == -np.inf:
                    raise Impossible(start + int(records.scores.argmin()))
                yield start, records
                start += len(records.ends)
                progress.update("filtering: step {:,} of {:,}", start, problem.n_steps)

    def chain_states(self, unit_states: Ints) -> Ints:
        states = np.empty((len(unit_states), len(self.problem.sizes)), np.int64)
        for chains, members, own in zip(self._clusters, self._members, unit_states.T, strict=True):
            states[:, chains] = members[own]
        return states

    def step(self, before: Weighted | None, row: Floats, step: int) -> tuple[Weighted, float]:
        """For a stream without clusters: the list after one more row, and that row's score."""
        if before is not None:
            pool, self.n_live = self.pool, len(before.states)
            stacked = before.states[:, np.ravel(self._clusters)] + self.units.firsts[:-1]
            pool.age[0] = step - 1
            pool.slots[:], pool.states[: self.n_live] = np.arange(len(pool.states)), stacked
            pool.values[: self.n_live, WEIGHT] = before.logs
            pool.links[: self.n_live, KEY] = np.bitwise_xor.reduce(self.units.keys[stacked], 1)
        records = self.follow(row, np.array([before is None]))
        return Weighted(self.chain_states(records.states), records.weights), float(
            records.scores[0]
        )

    def lasts(self) -> list[Weighted]:
        """The filtered joint states at the end of each sequence that is not empty."""
        found = []
        for start, records in self._batches():
            bounds = np.append(0, records.ends)
            for t in np.flatnonzero(self.problem.opens[start + 1 :][: len(records.ends)]):
                own = slice(bounds[t], bounds[t + 1])
                found.append(
                    Weighted(self.chain_states(records.states[own]), records.weights[own].copy())
                )
        return found

    def log_likelihood(self) -> float:
        return sum((float(records.scores.sum()) for _, records in self._batches()), 0.0)

    def filter(self) -> tuple[Floats, Floats | None, float]:
        """As `Exact.filter`."""
        marginals, score = Marginals(self.problem), 0.0
        for start, records in self._batches():
            steps = start + np.repeat(
                np.arange(len(records.ends)), np.diff(records.ends, prepend=0)
            )
            kept = np.flatnonzero(records.weights > _NEGLIGIBLE)
            states = self.chain_states(records.states[kept])
            marginals.add(steps[kept], states, np.exp(records.weights[kept]))
            score += float(records.scores.sum())
        return marginals.probs, marginals.shares, score

    def search(self) -> tuple[Ints, float]:
        """A likely path (T, M), and the log-likelihood if the beam is `summing`."""
        problem, score = self.problem, 0.0
        path = np.empty((problem.n_steps, len(problem.sizes)), np.int64)
        open_batches: list[tuple[int, kernels.Records]] = []
        for start, records in self._batches():
            score += float(records.scores.sum())
            open_batches.append((start, records))
            n_last = len(records.weights) - (records.ends[-2] if len(records.ends) > 1 else 0)
            is_over = start + len(records.ends) == problem.n_steps
            lasts = np.array([-1]) if is_over else np.arange(n_last)
            open_batches = _settle(open_batches, lasts, problem.opens, path)
        return self.chain_states(path), score


def _settle(
    batches: Sequence[tuple[int, kernels.Records]], lasts: Ints, opens: Array, path: Ints
) -> list[tuple[int, kernels.Records]]:
    """Write the path where all the live states have one ancestor. Returns the other batches."""
    unsettled = []
    for start, records in reversed(batches):
        n_steps = len(records.ends)
        picks = np.empty((len(lasts), n_steps), np.int64)
        earlier = [
            kernels.trace_back(records, opens[start:], n_steps, last, own)
            for last, own in zip(lasts.tolist(), picks, strict=True)
        ]
        if len(lasts) == 1:
            path[start : start + n_steps] = records.states[picks[0]]
        else:
            unsettled.append((start, records))
        lasts = np.unique(earlier)
    return unsettled[::-1]


class Marginals:
    """The stacked probabilities (T, S) and any `Problem.shares`, from weighted joint states."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.probs = problem, np.zeros((problem.n_steps, problem.firsts[-1]))
        shape = problem.n_steps, len(problem.sizes), len(problem.noise)
        self.shares = None if problem.spreads is None else np.zeros(shape)

    def add(self, steps: Ints, states: Ints, weights: Floats) -> None:
        """`steps` must be in order."""
        if not len(steps):
            return
        problem, part = self._problem, self.probs[steps[0] : steps[-1] + 1]
        places = ((steps - steps[0]) * part.shape[1])[:, None] + (problem.firsts[:-1] + states)
        part += np.bincount(places.ravel(), weights.repeat(states.shape[1]), part.size).reshape(
            part.shape
        )
        if self.shares is not None:
            firsts = np.flatnonzero(np.diff(steps, prepend=-1))
            shares = problem.shares(steps, states) * weights[:, None, None]
            self.shares[steps[firsts]] += np.add.reduceat(shares, firsts)
