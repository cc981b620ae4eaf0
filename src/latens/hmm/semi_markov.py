"""Explicit durations. Each state is cut into stages, one for each step of a stay."""

from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, log, pad_columns
from latens.emissions import Categorical, Emission
from latens.emissions.base import Statistics
from latens.emissions.proportions import updated_rows
from latens.errors import ModelError
from latens.hmm.chain import Chain, Form, Transition
from latens.hmm.kernels.stays import FLOOR, Laws
from latens.hmm.pattern import Pattern
from latens.parameters import NOTHING, Known, Parameter, prefixed, unprefixed
from latens.sequences import as_sequences, visits

MOST_STAGES = 50_000

_TAIL = 1e-10
"""A law without a longest stay is followed until only this share of the stays is left."""

_LEAST_HAZARD, _STEEPEST_TAIL = 1e-70, 50.0
"""These bound how unlikely a length can be, which keeps long laws within `StagedChain.laws`."""


class Stays(NamedTuple):
    """One state's stages: the chances to reach each, to leave from it, and to go on."""

    reached: Floats
    leaving: Floats
    staying: Floats


class SemiMarkov(Transition):
    """A state lasts for a random time, and then `jumps[i, j]` picks the next one.

    `durations` is a table (K, M) of the chances that a stay lasts 1, 2, ... M steps, or a count
    family such as `Poisson` or `NegativeBinomial` for the number of steps after the first.
    The diagonal of `jumps` is zero, or one for a state that is never left. A sequence starts
    with a fresh stay, and may end in the middle of one. A step costs O(K^2 M).

    >>> from latens import Poisson
    >>> SemiMarkov([[0, 1], [1, 0]], Poisson([4, 19])).mean_durations.round(3)
    array([ 5., 20.])
    """

    jumps: Floats
    durations: Floats | Emission
    _stays: list[Stays]

    def __init__(self, jumps: ArrayLike, durations: ArrayLike | Emission) -> None:
        matrix = checks.distributions("jumps", jumps, 2)
        if matrix.shape[0] != matrix.shape[1]:
            raise ModelError(f"jumps has shape {matrix.shape}, but must be (states, states)")
        rule = "durations set how long a state lasts; it must be 0, or 1 for a final state"
        checks.require("diag(jumps)", matrix.diagonal(), matrix.diagonal() % 1 == 0, rule)
        if not isinstance(durations, Emission):
            durations = checks.distributions("durations", durations, 2)
        elif not _is_count_family(durations):
            raise ModelError(
                f"durations must be a table, or a count family of one column, not {durations!r}"
            )
        n_states = durations.n_states if isinstance(durations, Emission) else len(durations)
        if n_states != len(matrix):
            raise ModelError(f"durations has {n_states} states, but jumps has {len(matrix)}")
        stays = [_FINAL if matrix[k, k] else _stays(durations, k) for k in range(n_states)]
        if sum(len(own.reached) for own in stays) > MOST_STAGES:
            raise _too_long()
        vars(self).update(jumps=matrix, durations=durations, n_states=n_states, _stays=stays)

    @property
    def mean_durations(self) -> Floats:
        """In steps, (K,); infinite for a state that is never left."""
        means = [own.reached[:-1].sum() + own.reached[-1] / own.leaving[-1] for own in self._stays]
        return np.where(self.jumps.diagonal() > 0, np.inf, means)

    def duration_probs(self, longest: int) -> Floats:
        """The chances that a stay lasts 1, 2, ... `longest` steps, (K, longest)."""
        ages = np.arange(checks.whole_number("longest", longest, 1))
        rows = []
        for reached, leaving, staying in self._stays:
            stage = np.minimum(ages, len(reached) - 1)
            rows.append(reached[stage] * staying[-1] ** (ages - stage) * leaving[stage])
        return np.where(self.jumps.diagonal()[:, None] > 0, 0.0, rows)

    def chain(self, initial: Floats) -> "StagedChain":
        return StagedChain(initial, self)

    def parameters(self) -> dict[str, Any]:
        return {"jumps": self.jumps, "durations": self.durations}

    def learnable(self) -> dict[str, Parameter]:
        jumps = {"jumps": Parameter(self.jumps, "simplex")}
        if isinstance(self.durations, Emission):
            return jumps | prefixed("durations.", self.durations.learnable())
        return jumps | {"durations": Parameter(self.durations, "simplex")}

    def replace(self, changes: Mapping[str, Any]) -> Self:
        durations = changes.get("durations", self.durations)
        if inner := unprefixed("durations.", changes):
            durations = durations.replace(inner)
        return type(self)(changes.get("jumps", self.jumps), durations)

    def reordered(self, order: Ints) -> Self:
        own = self.durations
        durations = own.take(order) if isinstance(own, Emission) else own[order]
        return type(self)(self.jumps[order][:, order], durations)

    def __repr__(self) -> str:
        law = type(self.durations).__name__ if isinstance(self.durations, Emission) else "tabled"
        return f"SemiMarkov({self.n_states} states, {law} durations)"


_NO_STAYS = np.zeros(0, np.int64), np.zeros(0)
_FINAL = Stays(np.ones(1), np.ones(1), np.zeros(1))


def _is_count_family(emission: Emission) -> bool:
    is_plain = not (emission.is_conditional or isinstance(emission, Categorical))
    return emission.is_discrete and emission.n_dims == 1 and is_plain


def _too_long() -> ModelError:
    return ModelError(
        f"the longest stays of all states add up to over {MOST_STAGES:,} steps, which is the "
        "limit for explicit durations; use coarser steps, or no durations"
    )


def _stays(durations: Floats | Emission, state: int) -> Stays:
    if not isinstance(durations, Emission):
        chances = np.trim_zeros(durations[state], "b")
        reached = chances[::-1].cumsum()[::-1]
        return Stays(reached, chances / reached, np.append(reached[1:], 0) / reached)
    law, size = durations.take(np.array([state])), 128
    most = getattr(law, "n_trials", 4 * MOST_STAGES) + 1
    while True:
        chances = np.exp(law.log_density(np.arange(min(size, most)))[:, 0])
        if size >= most or (chances[size // 2 :].sum() < _TAIL and chances.sum() > 0.5):
            break
        size *= 2
    if chances.sum() < 1 - 1e-6:
        raise _too_long()
    reached = np.append(chances[::-1].cumsum()[::-1], 0)
    last = max(1, int(np.count_nonzero(reached > _TAIL)))
    if reached[last] == 0:
        return _stays(chances[None], 0)
    leaving = np.maximum(chances[: last + 1] / reached[: last + 1], _LEAST_HAZARD)
    staying = reached[1 : last + 2] / reached[: last + 1]
    # The last stage repeats, at the rate that keeps the mean, or else a slower one.
    leaving[last] = min(reached[last] / reached[last:].sum(), _STEEPEST_TAIL / last, 1 - 1e-9)
    staying[last] = 1 - leaving[last]
    return Stays(reached[: last + 1], leaving, staying)


class StagedChain(Chain):
    is_plain = False
    owners: Ints

    def __init__(
        self, opening: Floats, transition: SemiMarkov, like: Pattern | None = None
    ) -> None:
        n, stays = transition.n_states, transition._stays
        bounds = n + np.cumsum([0, *(len(own.reached) - 1 for own in stays)])
        self._stages = [np.append(k, np.arange(bounds[k], bounds[k + 1])) for k in range(n)]
        n_stages = int(bounds[-1])
        self.owners = np.empty(n_stages, np.int64)
        # A column for the jump to each state, and a last one for going on.
        chances, targets = np.empty((n_stages, n + 1)), np.tile(np.arange(n + 1), (n_stages, 1))
        for k, (stages, own) in enumerate(zip(self._stages, stays, strict=True)):
            self.owners[stages], targets[stages, n] = k, np.append(stages[1:], stages[-1])
            chances[stages, :n] = own.leaving[:, None] * transition.jumps[k]
            chances[stages, n] = own.staying
        self._cells, self._transition, self._bounds = chances > 0, transition, bounds
        rows, ends = np.nonzero(self._cells)[0].copy(), targets[self._cells]
        if like is None or not (np.array_equal(like.rows, rows) and (like.targets == ends).all()):
            like = Pattern(1, n_stages, rows, ends)
        initial = np.append(opening, np.zeros(n_stages - n))
        super().__init__(initial, like, chances[self._cells], Form(is_sparse=True))

    @property
    def opening(self) -> Floats:
        return self.initial[: self._transition.n_states]

    @property
    def transition(self) -> SemiMarkov:
        return self._transition

    def fold(self, values: Floats) -> Floats:
        n = self._transition.n_states
        folded = values[..., :n].copy()
        for k in range(n):
            folded[..., k] += values[..., self._bounds[k] : self._bounds[k + 1]].sum(-1)
        return folded

    def stages_along(self, path: Ints, offsets: Ints) -> Ints:
        starts, lengths = visits(path, offsets)
        ages = np.arange(len(path)) - starts.repeat(lengths)
        stages = np.empty_like(path)
        for k, own in enumerate(self._stages):
            stages[path == k] = own[np.minimum(ages[path == k], len(own) - 1)]
        return stages

    @cached_property
    def _stage_of_age(self) -> Ints:
        """(M, K), for the most ages that a state has."""
        ages = np.arange(max(2, *map(len, self._stages)))
        return np.column_stack([own[np.minimum(ages, len(own) - 1)] for own in self._stages])

    def by_stage(self, by_age: Floats) -> Floats:
        stages = self._stage_of_age
        sums = np.bincount(stages.ravel(), by_age[:, : stages.shape[1]].ravel(), self.n_states)
        return sums.astype(np.float64)

    @cached_property
    def laws(self) -> Laws | None:
        """The chain by ages, if an age under `FLOOR` of its state's best can never matter.

        From every age, each time of leaving must have at least the chance `FLOOR` / 1e-20 of
        what it has from any other. Then no later evidence can make up for the difference.
        """
        stays, is_final = self._transition._stays, self._transition.jumps.diagonal() > 0
        for own in compress(stays, ~is_final):
            rarest = log(np.array([own.leaving.min(), own.reached[-1], own.staying[-1]]))
            if rarest @ [1, 1, len(own.reached)] < np.log(1e20 * FLOOR):
                return None
        chances = np.empty((2, self.n_states))
        for stages, own, final in zip(self._stages, stays, is_final, strict=True):
            chances[:, stages] = [[0], [1]] if final else (own.leaving, own.staying)
        leaving, staying = (pad_columns(own[self._stage_of_age], 0.5) for own in chances)
        jumps = log(self._transition.jumps * ~is_final[:, None])
        logarithms = (
            pad_columns(own, -np.inf) for own in (jumps, jumps.T, log(self.opening[None]))
        )
        return Laws(leaving, staying, *logarithms)

    def statistics(self, made: Floats, steps: Chain, drivers: Array) -> Statistics:
        """The jumps (K, K), and for each stage the numbers that left and that stayed."""
        table = np.zeros(self._cells.shape)
        table[self._cells] = made
        return self.fold(table[:, :-1].T).T, table[:, :-1].sum(1), table[:, -1]

    def maximize(
        self, first_states: Floats, moves: Statistics, strength: float, known: Known = NOTHING
    ) -> "StagedChain":
        old, n, own = self._transition, self._transition.n_states, known.within("transition.")
        jumped, left, stayed = moves
        jumps = updated_rows("jumps", jumped, old.jumps, strength, own)
        opened = first_states[:n] + jumped.sum(0)
        lengths = [
            _lengths(old._stays[k], opened[k], left[stages], stayed[stages])
            if old.jumps[k, k] == 0
            else _NO_STAYS
            for k, stages in enumerate(self._stages)
        ]
        durations = _updated_durations(old.durations, lengths, strength, own)
        try:
            new = SemiMarkov(jumps, durations)
        except ModelError:
            # The durations have reached their limit.
            new = SemiMarkov(jumps, old.durations)
        return StagedChain(self._updated_opening(first_states, strength, known), new, self.pattern)


def _lengths(stays: Stays, opened: float, left: Floats, stayed: Floats) -> tuple[Ints, Floats]:
    """Numbers of steps after the first, and how many stays are expected to have had each.

    A stay that a sequence's end cut short is shared among the lengths that it could have had.
    """
    last, onward = len(left) - 1, np.append(stayed[:-1], 0)
    cut_short = np.maximum(np.append(opened, stayed[:-1]) - left - onward, 0)
    # Where no stay is seen to end, the law would grow without bound for next to no gain.
    if left.sum() < 0.01 and cut_short @ np.log(stays.reached) > -0.01:
        return _NO_STAYS
    unseen = stays.reached * (cut_short / stays.reached).cumsum()
    counts, ages = left + unseen * stays.leaving, np.arange(last + 1)
    if stays.staying[last] == 0:
        return ages, counts
    counts[last], repeats = 0, stays.staying[last] / stays.leaving[last]
    in_tail = left[last] + unseen[last]
    excess, share = divmod((stayed[last] + unseen[last] * repeats) / max(in_tail, 1e-290), 1)
    ends = last + int(excess) + np.arange(2)
    return np.append(ages, ends), np.append(counts, in_tail * np.array([1 - share, share]))


def _updated_durations(
    old: Floats | Emission, lengths: list[tuple[Ints, Floats]], strength: float, known: Known
) -> Floats | Emission:
    size = 1 + max(own.max(initial=0) for own, _ in lengths)
    size = size if isinstance(old, Emission) else old.shape[1]
    counts = np.array([np.bincount(*pair, minlength=size) for pair in lengths], np.float64)
    if not isinstance(old, Emission):
        return updated_rows("durations", counts, old, strength, known)
    rows = old.read(as_sequences(np.arange(size)))
    statistics = old.statistics(rows, pad_columns(counts.T, 0.0))
    return old.maximize(statistics, old.prior(rows, strength), known.within("durations."))
