import numpy as np
import pytest
from models import FAMILIES, random_emission
from numpy.testing import assert_allclose
from scipy import stats

import latens as lt
from latens.arrays import pad_columns
from latens.emissions.base import add_statistics
from latens.emissions.spread import measure_spread


def flat(statistics):
    if isinstance(statistics, tuple):
        return np.concatenate([flat(part) for part in statistics])
    return statistics.ravel()


@pytest.mark.parametrize("family", FAMILIES)
def test_statistics_add_up_over_blocks(family):
    rng = np.random.default_rng(0)
    emission = random_emission(family, 6, rng)
    y = emission.sample(rng.integers(6, size=101), rng).astype(object)
    y[rng.random(y.shape) < 0.2] = None
    rows, weights = (
        emission.read(lt.Sequences([y])),
        pad_columns(rng.dirichlet(np.ones(6), 101), 0.0),
    )
    parts = [emission.statistics(rows[a:b], weights[a:b]) for a, b in [(0, 38), (38, 101)]]
    assert_allclose(flat(add_statistics(*parts)), flat(emission.statistics(rows, weights)))


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_follow_the_marginals(family):
    rng = np.random.default_rng(1)
    emission = random_emission(family, 2, rng)
    y = emission.sample(np.ones(20_000, int), rng).reshape(20_000, -1)
    for d in range(emission.n_dims):
        marginal = emission.marginal(d)
        values = marginal.as_numbers(y[:, d])
        points = np.quantile(values, [0.1, 0.5, 0.9], method="lower")
        assert_allclose(marginal.cdf(points)[:, 1], (values[:, None] <= points).mean(0), atol=0.015)


def test_samples_have_their_covariance():
    emission = random_emission("full", 2, rng := np.random.default_rng(2))
    y = emission.sample(np.ones(100_000, int), rng)
    assert_allclose(np.cov(y.T), emission.covariances[1], atol=0.05)


def test_large_counts():
    counts, rates = np.array([0, 511, 512, 10**6]), np.array([500, 1e6])
    expected = stats.poisson.logpmf(counts[:, None], rates)
    assert_allclose(lt.Poisson(rates).log_density(counts), expected, rtol=1e-9)


def test_columns_in_very_different_units():
    emission = random_emission("full", 3, rng := np.random.default_rng(3))
    units = np.array([1e-60, 1e60, 1.0])[: emission.n_dims]
    y = emission.sample(rng.integers(3, size=20), rng)
    scaled = lt.Gaussian(
        emission.means * units, covariances=emission.covariances * np.outer(units, units)
    )
    assert_allclose(scaled.log_density(y * units), emission.log_density(y), rtol=1e-11)


@pytest.mark.parametrize("rounding", [1e-9, 0.5])
def test_the_prior_scales_with_the_data(rounding):
    y = np.round(np.random.default_rng(4).normal(size=(500, 2)) / rounding) * rounding
    plain, scaled = (measure_spread(values, 0.01, True) for values in (y, 1024 * y + 2**20))
    assert_allclose(scaled.typical, 1024**2 * plain.typical, rtol=1e-6)
    assert_allclose(scaled.floors, 1024**2 * plain.floors, rtol=1e-6)
