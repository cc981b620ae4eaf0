"""Geweke's test of every move, which must fail when a term is taken away."""

import numpy as np
import pytest
from hdp_reference import FAMILIES, OFFSETS, prior_path, simulate
from scipy import stats

from latens import dirichlet, mcmc
from latens.arrays import read_only
from latens.hdp import gibbs, moves
from latens.hdp.kernels import hierarchy
from latens.hdp.partition import Partition
from latens.hdp.problem import Problem
from latens.random_kernels import stream_from

GAPS, COMPLETE = ([1, 2, 6], [0, 1, 0]), [0, 3, 4, 5, 7]


def sweep(problem, current, rng):
    return gibbs.sweep(problem, current, rng, 100, 1.0, 3.0, 0)[1]


def stays(problem, current, rng):
    """These alone cannot move the bounds between stays."""
    for row in rng.integers(8, size=2).tolist():
        current = moves.move_stay(problem, current, row, rng, 100)
    return sweep(problem, current, rng)


def splits(problem, current, rng):
    room = np.empty(current.n_states + 1)
    hierarchy.redraw(stream_from(rng), current.counts, current.weights, current.settings, room)
    return moves.split_or_merge(problem, current, rng, 100)


def worst_score(name, move, n):
    family = FAMILIES[name][0]

    def step(state, rows, rng):
        path, weights, settings = state
        tally = Problem(family, rows, OFFSETS).tally(path, len(weights) - 1)
        if name == "gappy":
            rows = rows.copy()
            rows[GAPS] = np.nan
            rows = read_only(rows)
        old = Partition(*tally, weights.copy(), settings.copy(), path.copy())
        new = move(Problem(family, rows, OFFSETS), old, rng)
        return new.path, new.weights, new.settings

    def measure(state, rows):
        path, weights, settings = state
        seen = (read_only(rows[COMPLETE]), path[COMPLETE]) if name == "gappy" else (rows, path)
        return dict(zip(("alpha", "kappa", "gamma"), np.log(settings), strict=True)) | {
            "states": len(weights) - 1,
            "changes": np.count_nonzero(path[1:] != path[:-1]),
            "same start": path[0] == path[5],
            "first weight": weights[path[0]],
            "least weight": weights[:-1].min() ** 0.5,
            "rest": weights[-1],
            "fit": np.arcsinh(family.log_marginals(family.sums(*seen, len(weights) - 1)).sum()),
        }

    scores = mcmc.geweke(prior_path, lambda s, rng: simulate(name, s[0], rng), step, measure, n)
    return max(map(abs, scores.values()))


@pytest.mark.parametrize(
    ("name", "move"),
    [*((name, sweep) for name in FAMILIES), ("diagonal", stays), ("poisson", splits)],
)
def test_the_joint_distribution_is_kept(name, move):
    assert worst_score(name, move, 3000) < 4


def _without_counts(whole):
    return lambda stream, counts, *rest: whole(stream, 0 * counts, *rest)


def _without_stickiness(whole):
    def draw(stream, counts, weights, settings, *rest):
        whole(stream, counts, weights, settings * [1, 0, 1], *rest)

    return draw


def _without_proposal(whole):
    return lambda *given: (whole(*given)[0], 0.0)


@pytest.mark.parametrize(
    ("move", "module", "name", "broken"),
    [
        (sweep, gibbs, "_log_uncovered", lambda whole: lambda *_: 0.0),
        (sweep, hierarchy, "draw_moves", _without_counts),
        (sweep, hierarchy, "draw_moves", _without_stickiness),
        (stays, hierarchy, "score_stay", lambda whole: lambda *_: None),
        (splits, moves, "_propose", _without_proposal),
        (splits, moves, "betaln", lambda whole: lambda *_: 0.0),
    ],
)
def test_a_missing_term_is_caught(monkeypatch, move, module, name, broken):
    monkeypatch.setattr(module, name, broken(getattr(module, name)))
    assert worst_score("poisson", move, 3000) > 4


def test_gaps_are_filled_from_their_conditional_distribution():
    family, rng = FAMILIES["gappy"][0], np.random.default_rng(0)
    known = read_only(rng.multivariate_normal([1, -2], [[1, 1.6], [1.6, 4]], 20_000))
    path = np.zeros(20_000, np.int64)
    evidence = family.evidence(family.sums(known, path, 1), rng)
    filled = evidence.completed(read_only(np.tile([np.nan, 0.0], (20_000, 1))), path, rng)
    assert [filled[:, 0].mean(), filled[:, 0].var()] == pytest.approx([1.8, 0.36], abs=0.03)
    assert not filled[:, 1].any()


@pytest.mark.parametrize(("concentration", "customers"), [(0.01, 50), (3.0, 4), (40.0, 100_000)])
def test_tables_follow_their_distribution(concentration, customers):
    rng = np.random.default_rng(0)
    stream, chances = stream_from(rng), concentration / (concentration + np.arange(customers))
    tables = [dirichlet.draw_tables(stream, concentration, float(customers)) for _ in range(5000)]
    variance = (chances * (1 - chances)).sum()
    assert abs(np.mean(tables) - chances.sum()) < 4 * np.sqrt(variance / 5000)
    assert np.var(tables) == pytest.approx(variance, rel=0.2)


def test_weights_follow_their_distribution_even_for_tiny_shapes():
    stream, drawn = stream_from(np.random.default_rng(0)), np.tile([0.4, 2.0, 1e-9], (5000, 1))
    for row in drawn:
        dirichlet.draw_weights(stream, row)
    assert stats.kstest(drawn[:, 0], stats.beta(0.4, 2).cdf).pvalue > 1e-3
    assert drawn.min() > 0
