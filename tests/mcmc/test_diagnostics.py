import numpy as np
import pytest
from scipy import signal, stats

from latens import mcmc, random_kernels

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def correlated(memory, shape, seed=0):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize(
    "draws",
    [
        correlated(0.0, (4, 500)),
        correlated(0.9, (4, 2001)),
        correlated(-0.4, (2, 600)),
        correlated(0.5, (4, 500)) + np.arange(4)[:, None] / 3,
        correlated(0.5, (3, 500)) * [[1], [1], [3]],
        correlated(0.7, (4, 400)).round() ** 3,
    ],
)
def test_diagnostics_equal_those_of_arviz(draws):
    arviz = pytest.importorskip("arviz")
    assert mcmc.r_hat(draws) == pytest.approx(float(arviz.rhat(draws)), rel=1e-6)
    assert mcmc.effective_size(draws) == pytest.approx(float(arviz.ess(draws)), rel=0.03)


def test_effective_size_of_an_autoregression():
    assert mcmc.effective_size(correlated(0.8, (4, 20_000))) == pytest.approx(80_000 / 9, rel=0.1)


def test_constant_runs_agree_only_if_they_are_equal():
    assert mcmc.r_hat(np.full((3, 20), 7)) == 1
    assert mcmc.r_hat(np.repeat([[7], [7], [8]], 20, 1)) == np.inf
    assert np.isnan(mcmc.r_hat(np.ones((3, 4))))


def test_export_and_plot():
    arviz = pytest.importorskip("arviz")
    draws = mcmc.run(mcmc.Moves(lambda rng: {}, [lambda _, rng, heat: {"v": rng.random(3)}]))
    exported = draws.to_arviz()
    np.testing.assert_array_equal(exported.posterior["v"], draws["v"])
    assert float(arviz.rhat(exported)["v"][2]) == pytest.approx(draws.r_hat["v[2]"])
    assert [len(axis.lines) for axis in draws.plot().axes] == [4, 4, 4]


@pytest.mark.parametrize(("prior_weight", "is_right"), [(1.0, True), (0.0, False), (1.3, False)])
def test_geweke_tells_right_from_wrong(prior_weight, is_right):
    precision = 2 + prior_weight
    scores = mcmc.geweke(
        from_prior=lambda rng: rng.normal(),
        simulate=lambda mean, rng: rng.normal(mean, 1, 2),
        step=lambda mean, y, rng: rng.normal(y.sum() / precision, precision**-0.5),
        measure=lambda mean, y: {"mean": mean, "square": mean**2},
    )
    assert (max(map(abs, scores.values())) < 4) == is_right


@pytest.mark.parametrize("shape", [0.001, 0.3, 1.0, 2.5, 1e6])
def test_gamma_variates(shape):
    stream = random_kernels.stream_from(np.random.default_rng(0))
    logs = [random_kernels.log_gamma(stream, shape) for _ in range(20_000)]
    assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > 1e-3
    if shape > 0.1:
        plain = [random_kernels.gamma(stream, shape) for _ in range(20_000)]
        assert stats.kstest(plain, stats.gamma(shape).cdf).pvalue > 1e-3
