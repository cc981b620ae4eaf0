"""Moves that leave the posterior as it is, with the parameters integrated out.

Given their parameters, states hold on to the rows that those were fitted to. These moves give
whole stays and whole states to others, and so make and delete states with many parameters.
"""

import math

import numpy as np
from scipy.special import betaln

from latens import dirichlet
from latens.arrays import Floats, Ints, read_only
from latens.hdp.kernels import hierarchy
from latens.hdp.kernels.hierarchy import GAMMA
from latens.hdp.partition import Partition, Summary
from latens.hdp.problem import Problem
from latens.hdp.twins import after_merge
from latens.random_kernels import stream_from

_LAUNCH_STEPS = 2


def stay_around(problem: Problem, path: Ints, row: int) -> tuple[int, int]:
    """The first row of the stay that holds `row`, and the one after its last."""
    sequence = problem.offsets.searchsorted(row, "right")
    return hierarchy.find_stay(path, row, *problem.offsets[sequence - 1 : sequence + 1].tolist())


def move_stay(
    problem: Problem, old: Partition, row: int, rng: np.random.Generator, most_states: int
) -> Partition:
    """Draw the state of the stay that holds `row`: any but its neighbours', or a new one.

    This is Neal's (2000) algorithm 8. It changes `old.path` in place.
    """
    path, n_states, family = old.path, old.n_states, problem.family
    first, stop = stay_around(problem, path, row)
    state, length = int(path[first]), stop - first
    opens, closes = problem.offsets[problem.offsets.searchsorted([first, stop])] == (first, stop)
    # Room for a new state, which comes before the row of first states.
    sums, counts = np.zeros((n_states + 1, family.size)), np.zeros((n_states + 2, n_states + 1))
    sums[:-1], counts[:-2, :-1], counts[-1, :-1] = old.sums, old.counts[:-1], old.counts[-1]
    before, after = (
        n_states + 1 if opens else int(path[first - 1]),
        -1 if closes else int(path[stop]),
    )
    own = family.sums(problem.rows[first:stop], np.zeros(length, np.int64), 1)[0]

    def add(target: int, sign: int) -> None:
        sums[target] += sign * own
        counts[before, target] += sign
        counts[target, target] += sign * (length - 1)
        counts[target, after] += sign * (after >= 0)

    add(state, -1)
    broken = dirichlet.break_stick(stream_from(rng), old.settings[GAMMA], old.weights[-1])
    weights = np.concatenate([old.weights[:-1], broken])
    is_alone = not counts[:, state].any()
    if is_alone:
        sums[state] = 0
    marginals = family.log_marginals(np.concatenate([sums + own, sums]))
    scores = marginals[: n_states + 1] - marginals[n_states + 1 :]
    hierarchy.score_stay(counts, weights, old.settings, before, after, length, scores)
    # One unused state stands for all of them.
    new = state if is_alone else n_states
    scores[new] += math.log((old.weights[-1] + is_alone * weights[state]) / weights[new])
    if is_alone or n_states >= most_states:
        scores[n_states] = -np.inf
    chosen = int((scores + rng.gumbel(size=len(scores))).argmax())
    if chosen == state:
        return old
    add(chosen, 1)
    path[first:stop] = chosen
    if sums[state] @ sums[state] and abs(own).max() > 1e6 * abs(sums[state]).max():
        # Taking away a wild stay has left only rounding.
        sums = family.sums(problem.rows, path, n_states + 1)
    return Partition.of(Summary(sums, counts, weights, old.settings), path)


def split_or_merge(
    problem: Problem, old: Partition, rng: np.random.Generator, most_states: int
) -> Partition:
    """Take two rows. Propose to split their state between them, or to merge their two states."""
    anchors = rng.integers(len(problem), size=2)
    first, second = old.path[anchors].tolist()
    reach = int(math.exp(rng.uniform(0, math.log(len(problem) / 4 + 2))))
    threshold = math.log1p(-rng.random())
    if anchors[0] == anchors[1] or (first == second and old.n_states >= most_states):
        return old
    if first != second:
        merged = old.merged(first, second)
        log_odds = _log_odds(problem, old, merged, first, second)
        # The way back has a probability of at most 1, so most merges fail without a pass.
        if -log_odds < threshold:
            return old
        rows = np.flatnonzero((old.path == first) | (old.path == second))
        sides = (old.path[rows] == second).astype(np.int64)
        if _propose(problem, rows, anchors, reach, rng, sides)[1] - log_odds < threshold:
            return old
        return Partition.of(merged, after_merge(old.path, first, second))
    rows, second = np.flatnonzero(old.path == first), old.n_states
    sides, log_proposal = _propose(problem, rows, anchors, reach, rng, None)
    path = old.path.copy()
    path[rows[sides == 1]] = second
    sums, counts = problem.tally(path, second + 1)
    weights = np.insert(old.weights, second, old.weights[first])
    share = rng.beta(*_share_shapes(counts, first, second))
    weights[[first, second]] *= share, 1 - share
    split = Partition(sums, counts, weights, old.settings, path)
    is_taken = _log_odds(problem, split, old, first, second) - log_proposal >= threshold
    return split if is_taken else old


def _share_shapes(counts: Floats, first: int, second: int) -> tuple[int, int]:
    """Of the beta distribution from which the first state's share of their weight is proposed."""
    return int(np.count_nonzero(counts[:, first])), int(np.count_nonzero(counts[:, second]))


def _log_odds(problem: Problem, split: Summary, merged: Summary, first: int, second: int) -> float:
    """The posterior odds of the split, over the density of proposing its share of the weight."""
    pair, weights = split.sums[[first, second]], split.weights[[first, second]]
    marginals = problem.family.log_marginals(np.vstack([pair, pair.sum(0)]))
    shapes = _share_shapes(split.counts, first, second)
    # `log_prior` is a density over logarithms, so this one is over the share's log-odds.
    log_share = np.log(weights / weights.sum()) @ shapes - betaln(*shapes)
    return float(split.log_prior() - merged.log_prior() + marginals @ [1, 1, -1] - log_share)


def _propose(
    problem: Problem,
    rows: Ints,
    anchors: Ints,
    reach: int,
    rng: np.random.Generator,
    sides: Ints | None,
) -> tuple[Ints, float]:
    """A side, 0 or 1, for each of `rows`, unless they are given; and their log-probability.

    They come from a chain of two states, each grown from the rows within `reach` of its anchor.
    """
    places, labels = rows.searchsorted(anchors), np.full(len(rows), -1)
    labels[places] = 0, 1
    part, family = problem.part(rows, read_only(labels)), problem.family
    windows = [part.rows[max(0, place - reach + 1) : place + reach] for place in places.tolist()]
    sums = np.vstack([family.sums(own, np.zeros(len(own), np.int64), 1) for own in windows])
    counts = np.array([[reach, 1], [1, reach], [1, 1]], float)
    for _ in range(_LAUNCH_STEPS):
        moves = counts / counts.sum(1, keepdims=True)
        _, sums, counts, _ = part.expect(family.evidence(sums, None), moves)
        counts += 0.1
    evidence, moves = family.evidence(sums, None), counts / counts.sum(1, keepdims=True)
    total, drawn, _ = part.draw(evidence, moves, rng)
    sides = drawn if sides is None else sides
    sums, counts = part.tally(sides, 2)
    weight = np.vdot(evidence.factors(), sums) + np.vdot(np.log(moves), counts) + part.constant
    return sides, float(weight - total)
