import itertools

import numpy as np
import pytest
from hdp_reference import FAMILIES, OFFSETS, log_marginal, simulate
from scipy.special import digamma, logsumexp

from latens import dirichlet
from latens.arrays import read_only
from latens.hdp import variational
from latens.hdp.kernels import hierarchy
from latens.hdp.problem import Problem

PLAIN = [name for name in FAMILIES if name not in ("mixed", "gappy")]


def log_path(path, weights, settings):
    """One move at a time, by Polya's urn."""
    (alpha, kappa, _), seen, total = settings, {}, 0.0
    for t, state in enumerate(path):
        source = "first" if t in OFFSETS else path[t - 1]
        earlier, (spread, stick) = (
            seen.setdefault(source, []),
            (1, 0) if t in OFFSETS else (alpha, kappa),
        )
        own = earlier.count(state) + spread * weights[state] + stick * (state == source)
        total += np.log(own / (len(earlier) + spread + stick))
        earlier.append(state)
    return total


def gappy(rows, rng, n_given=0):
    rows = rows.copy()
    rows[:, n_given:][rng.random(rows[:, n_given:].shape) < 0.2] = np.nan
    return read_only(rows)


@pytest.mark.parametrize("name", PLAIN)
def test_marginal_likelihoods_equal_products_of_predictions(name):
    family, path = FAMILIES[name][0], np.zeros(8, np.int64)
    rows = simulate(name, path, np.random.default_rng(0))
    ours = family.log_marginals(family.sums(rows, path, 1))[0] + family.constant(rows)
    assert ours == pytest.approx(log_marginal(name, rows), rel=1e-11)


@pytest.mark.parametrize("name", PLAIN)
def test_expected_log_densities_are_the_mean_of_the_drawn_ones(name):
    family, rng, path = FAMILIES[name][0], np.random.default_rng(1), np.zeros(8, np.int64)
    rows = simulate(name, path, rng)
    sums, expected, drawn = family.sums(rows, path, 1), np.empty((8, 4)), np.empty((8, 20_000))
    family.evidence(sums, None).write_log_density(rows, expected)
    family.evidence(sums.repeat(20_000, 0), rng).write_log_density(rows, drawn)
    assert (abs(drawn.mean(1) - expected[:, 0]) < 4 * drawn.std(1) / 20_000**0.5).all()


@pytest.mark.parametrize("name", PLAIN)
def test_the_bound_lies_just_under_the_sum_over_all_paths(name):
    rng, truth = np.random.default_rng(2), np.array([0, 0, 1, 1, 1, 1, 0, 0])
    problem = Problem(FAMILIES[name][0], simulate(name, truth, rng), OFFSETS)
    estimate = variational.from_path(problem, truth)
    for _ in range(20):
        estimate = variational.step(problem, estimate)
    given = estimate.weights, estimate.settings
    joints = [
        log_path(path, *given)
        + problem.family.log_marginals(problem.tally(np.array(path), 2)[0]).sum()
        for path in itertools.product((0, 1), repeat=8)
    ]
    of_settings = hierarchy.log_prior(0 * estimate.counts, *given)
    assert 0 <= logsumexp(joints) + problem.constant + of_settings - estimate.bound < 3


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("name", PLAIN)
def test_the_bound_never_falls(name, has_gaps):
    rng = np.random.default_rng(3)
    rows, family = simulate(name, rng.integers(3, size=40).repeat(10), rng), FAMILIES[name][0]
    if has_gaps and name == "categorical":
        rows = read_only(np.where(rng.random(400) < 0.2, 3, rows))
    elif has_gaps:
        rows = gappy(rows, rng)
        family = FAMILIES[{"full": "gappy"}.get(name, name)][0]
    for weight in (1.0, 0.4):
        problem = Problem(family, rows, np.array([0, 150, 400])).weighed(weight)
        estimate, bounds = variational.from_path(problem, rng.integers(4, size=80).repeat(5)), []
        for _ in range(40):
            estimate = variational.step(problem, estimate)
            bounds.append(estimate.bound)
        assert np.diff(bounds).min() > -1e-8
        assert bounds[-1] > bounds[0] + 1


def test_digamma():
    points = np.geomspace(1e-8, 1e8, 60)
    np.testing.assert_allclose([*map(dirichlet.digamma, points)], digamma(points), rtol=1e-12)
