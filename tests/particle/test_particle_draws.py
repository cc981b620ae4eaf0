import numpy as np
import pytest
from scipy import stats

import latens as lt
from latens.particle import kernels
from latens.particle.generator import seeded
from latens.random_kernels import EDGES

SCHEMES = ["systematic", "stratified", "residual", "multinomial"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_mean_copies_follow_the_weights(scheme):
    random, weights = np.random.default_rng(0), [0.1, 0.2, 0.3, 0.4]
    copies = np.array(
        [np.bincount(lt.resample(weights, scheme, random), minlength=4) for _ in range(6000)]
    )
    np.testing.assert_allclose(copies.mean(0), [0.4, 0.8, 1.2, 1.6], atol=0.04)
    variance = {"systematic": 0.16, "stratified": 0.4, "residual": 0.18, "multinomial": 0.84}
    assert copies[:, 2].var() == pytest.approx(variance[scheme], rel=0.1)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_of_zero_are_never_drawn(scheme):
    random = np.random.default_rng(1)
    for _ in range(200):
        size, n = random.integers(1, 40, 2)
        weights = random.random(size) * (random.random(size) < 0.4)
        weights[random.integers(size)] = 0.5
        picks = lt.resample(weights * 1e308, scheme, random, n=n)
        assert len(picks) == n
        assert weights[picks].all()
        assert (np.diff(picks) >= 0).all()


def test_strata_match_a_search_of_the_running_sum():
    random = np.random.default_rng(2)
    for n_uniforms in (1, 300):
        weights, uniforms, out = (
            random.random(77) ** 9,
            random.random(n_uniforms),
            np.empty(300, int),
        )
        kernels.pick_in_strata(weights, weights.sum(), uniforms, out)
        points = (np.arange(300) + uniforms) / 300 * weights.sum()
        np.testing.assert_array_equal(out, weights.cumsum().searchsorted(points))


@pytest.mark.parametrize(
    ("weights", "message"), [([0, 0], "zero"), ([1, -1], "negative"), ([np.nan], "finite")]
)
def test_bad_weights(weights, message):
    with pytest.raises(lt.ModelError, match=message):
        lt.resample(weights)


def test_the_layers_of_the_ziggurat_have_one_area():
    areas = EDGES[1:-1] * np.diff(np.exp(-(EDGES[1:] ** 2) / 2))
    np.testing.assert_allclose(areas, EDGES[0] * np.exp(-(EDGES[1] ** 2) / 2), rtol=1e-9)


def test_normal_variates_are_normal_to_the_tails():
    random = seeded(0)
    edges = np.r_[-np.inf, -4.6, -4.3, np.linspace(-4, 4, 161), 4.3, 4.6, np.inf]
    counts = sum(np.histogram(random.standard_normal(10**6), edges)[0] for _ in range(20))
    assert stats.chisquare(counts, 2e7 * np.diff(stats.norm.cdf(edges))).pvalue > 0.001
    firsts = np.array([random.standard_normal(4) for _ in range(20_000)])
    np.testing.assert_allclose(np.cov(np.c_[firsts[1:], firsts[:-1]].T), np.eye(8), atol=0.035)


@pytest.mark.parametrize(
    "arguments",
    [(), (1, 2), (1, 2, 5), (0, 1, ()), ([1, 2], 3), (1, [1, 2]), ([[1], [2]], [1, 2, 3]),
     ([1, 2], 0.5, (4, 2)), (np.float32(1), np.int8(2), 3), (0, 1, 0)],
)  # fmt: skip
def test_normal_takes_what_numpy_takes(arguments):
    ours, theirs = seeded(0).normal(*arguments), np.random.default_rng(0).normal(*arguments)
    assert (type(ours), np.shape(ours)) == (type(theirs), np.shape(theirs))


def test_normal_shifts_scales_and_refuses_as_numpy_does():
    draws = seeded(0).normal([1, -5], [2, 0.1], (50_000, 2))
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [[1, -5], [2, 0.1]], rtol=0.03)
    for arguments in [(0, -1, 3), (0, [1, -1]), ([1, 2], 1, 3)]:
        with pytest.raises(ValueError, match=r"scale|broadcast"):
            seeded(0).normal(*arguments)
