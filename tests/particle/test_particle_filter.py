import tracemalloc
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from particle_models import FairLevel, GuidedLevel, Level, Plane
from scipy import stats

import latens as lt

SCHEMES = ["systematic", "stratified", "residual", "multinomial"]
pytestmark = pytest.mark.filterwarnings("error::latens.errors.DegeneracyWarning")


def data_of(model, n=25, inputs=None):
    y = lt.ParticleFilter(model).sample(n, rng=1, inputs=inputs).observations
    y[[0, 7, 8]] = np.nan
    y[12, 0] = np.nan
    return y if y.shape[1] > 1 else y[:, 0]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model", [Level(), GuidedLevel(), FairLevel(), Plane()], ids=type)
def test_filter_and_smoother_agree_with_kalman(model, scheme):
    inputs = None if isinstance(model, Plane) else np.sin(np.arange(25.0))
    y = data_of(model, inputs=inputs)
    score, filtered, smoothed = model.exact(y, inputs)
    pf = lt.ParticleFilter(model, 20_003, resampling=scheme)
    for result, exact in [(pf.filter(y, inputs), filtered), (pf.smooth(y, inputs), smoothed)]:
        assert result.log_likelihood == pytest.approx(score, abs=0.2)
        np.testing.assert_allclose(result.means, exact[0], atol=0.08)
        np.testing.assert_allclose(result.covariances, exact[1], atol=0.08)
    assert abs(filtered[0] - smoothed[0]).max() > 0.3


@pytest.mark.filterwarnings("ignore::latens.errors.DegeneracyWarning")
@pytest.mark.parametrize("scheme", [*SCHEMES, None])
@pytest.mark.parametrize("model", [Level(), GuidedLevel(), FairLevel()], ids=type)
def test_the_likelihood_is_unbiased_with_few_particles(model, scheme):
    y = np.array([0.3, 1.5, np.nan, -0.4, 0.8])
    pf = lt.ParticleFilter(model, 4, resampling=scheme, ess_threshold=0.8)
    errors = pf.sequence_log_likelihoods(lt.Sequences([y] * 3000)) - model.exact(y)[0]
    assert np.exp(errors).mean() == pytest.approx(1, abs=4 * stats.sem(np.exp(errors)))
    assert errors.mean() < -4 * stats.sem(errors)


def test_paths_have_the_right_dependence_between_steps():
    model, y = Level(), np.array([0.5, 1.0, -0.2])
    moves = np.eye(3) - model.a * np.eye(3, k=-1)
    precision = moves.T @ np.diag([1, model.q**-2, model.q**-2]) @ moves + np.eye(3) / model.r**2
    paths = lt.ParticleFilter(model, 40_000).sample_posterior(y, 30_000, rng=0)
    np.testing.assert_allclose(np.cov(paths.T), np.linalg.inv(precision), atol=0.01)


def test_smoothing_keeps_variety_far_back():
    y = lt.ParticleFilter(Level()).sample(400, rng=0).observations[:, 0]
    paths = lt.ParticleFilter(Level(), 300).smooth(y).paths
    assert paths.shape == (300, 400)
    assert len(np.unique(paths[:, 0])) > 50


def test_a_proposal_saves_a_sharp_sensor():
    y = lt.ParticleFilter(Level(r=0.001)).sample(30, rng=0).observations[:, 0]
    result = lt.ParticleFilter(GuidedLevel(r=0.001), 100).filter(y)
    assert result.log_likelihood == pytest.approx(Level(r=0.001).exact(y)[0], abs=0.05)
    with pytest.warns(lt.DegeneracyWarning):
        lt.ParticleFilter(Level(r=0.001), 100).filter(y)


def test_whole_number_states_agree_with_an_hmm():
    transition, table = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.1, 0.9]])

    class Chain:
        def sample_initial(self, n, rng):
            return rng.integers(2, size=n)

        def sample_next(self, x, t, input, rng):
            return (rng.random(len(x)) < transition[x, 1]).astype(int)

        def log_observation(self, y, x, t):
            return np.log(table[x, y])

        def log_transition(self, x_next, x, t, input):
            return np.log(transition[x, x_next])

    y = [0, 1, None, 1, 0, 0, 1]
    hmm, pf = (
        lt.HMM([0.5, 0.5], transition, lt.Categorical(table)),
        lt.ParticleFilter(Chain(), 30_000),
    )
    np.testing.assert_allclose(pf.filter(y).means[:, 0], hmm.filter(y).probs[:, 1], atol=0.02)
    np.testing.assert_allclose(pf.smooth(y).paths.mean(0), hmm.smooth(y).probs[:, 1], atol=0.02)


def test_particles_that_carry_a_kalman_filter_are_exact():
    class Carried:
        def sample_initial(self, n, rng):
            return np.tile([0.0, 1.0], (n, 1))

        def sample_next(self, x, t, input, rng):
            return x * [0.9, 0.81] + [0, 0.25]

        def update_particles(self, y, x, t, rng):
            mean, variance = x.T
            gain = variance / (variance + 0.49)
            score = stats.norm.logpdf(y, mean, np.sqrt(variance + 0.49))
            return np.c_[mean + gain * (y - mean), variance * (1 - gain)], score

        def quantities(self, x):
            return x[:, 0]

    y = data_of(Level())
    result, (score, (means, _), _) = lt.ParticleFilter(Carried(), 3).filter(y), Level().exact(y)
    assert result.log_likelihood == pytest.approx(score)
    np.testing.assert_allclose(result.means, means, atol=1e-12)


def test_a_gap_leaves_the_weights():
    class Still(Level):
        def sample_next(self, x, t, input, rng):
            return x

    result = lt.ParticleFilter(Still(), ess_threshold=1).filter([2.0, None, np.nan])
    assert result.ess[0] < 500
    assert len(set(result.ess)) == len(set(result.means[:, 0])) == 1


def test_resampling_follows_the_effective_sample_size():
    y = data_of(Level())
    result = lt.ParticleFilter(Level(), ess_threshold=0.6).filter(y)
    np.testing.assert_array_equal(result.resampled[1:], (result.ess[:-1] < 600) & ~np.isnan(y[1:]))
    assert 0 < result.resampled.sum() < 15


def test_degeneracy_is_named_once():
    y = lt.ParticleFilter(Level()).sample(300, rng=0).observations[:, 0]
    lt.ParticleFilter(Level()).filter(y)
    with pytest.warns(lt.DegeneracyWarning, match="later steps") as caught:
        result = lt.ParticleFilter(Level(), resampling=None).filter(y)
    assert [warning.filename for warning in caught] == [__file__]
    assert f"step {np.argmax(result.ess < 5)}:" in str(caught[0].message)
    assert not result.resampled.any()
    y[40] = 30
    with pytest.warns(lt.DegeneracyWarning, match="step 40:") as caught:
        lt.ParticleFilter(Level()).log_likelihood(y)
    assert [warning.filename for warning in caught] == [__file__]


def test_paths_that_merge_are_reported():
    class Stiff(Level):
        def sample_next(self, x, t, input, rng):
            return x + 1

        def log_observation(self, y, x, t):
            return np.sin(1e4 * x)

        def log_transition(self, x_next, x, t, input):
            return np.where(x_next == x + 1, 0.0, -np.inf)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lt.ParticleFilter(Stiff(), 50, resampling="multinomial", ess_threshold=1).smooth([0] * 400)
    assert ["paths merge into 1" in str(warning.message) for warning in caught] == [True]


class Skewed(Level):
    def sample_initial(self, n, rng):
        return rng.exponential(size=n)

    def log_observation(self, y, x, t):
        return -y * x


def test_quantiles_are_those_of_a_skewed_posterior():
    pf = lt.ParticleFilter(Skewed(), 100_000, rng=np.random.default_rng(0))
    for result in (pf.filter([1.0]), pf.smooth([1.0]), pf.filter([1.0], quantiles=[0.3])):
        for q in (0.05, 0.3, 0.5, 0.99):
            assert result.quantile(q)[0, 0] == pytest.approx(-np.log(1 - q) / 2, rel=0.06)


def test_late_quantiles_belong_to_the_first_run():
    model, y = Level(), data_of(Level())
    eager = lt.ParticleFilter(model).filter(y, quantiles=[0.2]).quantile(0.2)
    late, too_late = lt.ParticleFilter(model).filter(y), lt.ParticleFilter(model).filter(y)
    y[:] = 0
    np.testing.assert_array_equal(late.quantile(0.2), eager)
    model.r = 3.0
    with pytest.raises(lt.ModelError, match="other results"):
        too_late.quantile(0.2)


def test_a_model_may_have_its_own_random_numbers():
    class Own(Level):
        random = np.random.default_rng(0)

        def sample_next(self, x, t, input, rng):
            return super().sample_next(x, t, input, self.random)

    result = lt.ParticleFilter(Own()).filter(data_of(Level()))
    np.testing.assert_allclose(result.quantile(0.5), result.means, atol=0.25)


def test_angles_average_round_the_circle():
    class Heading(Plane):
        angles, observed_angles = ("north",), (1,)

        def sample_observation(self, x, t, rng):
            return x

        def sample_initial(self, n, rng):
            return (rng.normal([1, np.pi - 0.05], 0.2, (n, 2)) + np.pi) % (2 * np.pi) - np.pi

    result = lt.ParticleFilter(Heading(), 20_000).filter(np.full((1, 2), np.nan))
    np.testing.assert_allclose(result.means[0], [1, np.pi - 0.05], atol=0.01)
    np.testing.assert_allclose(result.covariances[0], 0.04 * np.eye(2), atol=0.003)
    assert result.quantile(0.95)[0, 1] == pytest.approx(np.pi - 0.05 + 0.329, abs=0.02)
    seen = lt.ParticleFilter(Heading(), 20_000).forecast([]).observations
    np.testing.assert_allclose(seen.means, result.means, atol=0.01)


@pytest.mark.parametrize("n_dims", [1, 3, 7])
def test_moments_keep_their_digits_far_from_zero(n_dims):
    random = np.random.default_rng(0)
    cloud, logs = 1e9 + random.normal(size=(1001, n_dims)), random.normal(size=1001)

    class Fixed(Level):
        def sample_initial(self, n, rng):
            return np.asfortranarray(cloud)

        def log_observation(self, y, x, t):
            return logs - 5000

    result, weights = lt.ParticleFilter(Fixed(), 1001).filter([0.0]), np.exp(logs)
    np.testing.assert_allclose(
        result.means[0] - 1e9, np.average(cloud - 1e9, 0, weights), atol=1e-6
    )
    exact = np.cov(cloud.T - 1e9, aweights=weights, bias=True)
    np.testing.assert_allclose(result.covariances[0], exact, atol=1e-9)
    assert result.log_likelihood == pytest.approx(np.log(weights.mean()) - 5000, abs=1e-9)
    assert result.ess[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_forecasts_agree_with_kalman():
    model, inputs = Level(), np.cos(np.arange(28.0))
    y = data_of(model, inputs=inputs[:25])
    means, covariances = model.exact(np.append(y, [np.nan] * 3), inputs)[1]
    pf = lt.ParticleFilter(model, 40_000)
    ahead = pf.forecast(y, 3, inputs)
    np.testing.assert_allclose(ahead.means, means[25:], atol=0.03)
    sds = np.sqrt(covariances[25:, 0] + model.r**2)
    np.testing.assert_allclose(
        ahead.observations.quantile(0.95), means[25:] + 1.645 * sds, atol=0.06
    )
    same = pf.forecast(y, 3, inputs[:25], future_inputs=inputs[25:])
    np.testing.assert_array_equal(same.means, ahead.means)
    with pytest.raises(lt.DataError, match="future_inputs"):
        pf.forecast(y, 3, inputs[:25])


def test_a_seed_repeats_and_a_generator_does_not():
    y, pf = data_of(Level()), lt.ParticleFilter(Level(), rng=3)
    assert pf.log_likelihood(y) == pf.filter(y).log_likelihood == pf.smooth(y).log_likelihood
    assert pf.log_likelihood(y) == pf.step_log_likelihoods(y).sum()
    moving = lt.ParticleFilter(Level(), rng=np.random.default_rng(3))
    assert moving.log_likelihood(y) != moving.log_likelihood(y)


def test_frames_sequences_and_plots():
    class Pushed(Level):
        def sample_next(self, x, t, input, rng):
            return super().sample_next(x, t, input["push"], rng)

        def log_transition(self, x_next, x, t, input):
            return super().log_transition(x_next, x, t, input["push"])

    matplotlib.use("Agg")
    table = pd.DataFrame(
        {"who": list("abab"), "level": [0.1, 1, 5.2, None], "push": [0, 0, 5, -9]}, list("wxyz")
    )
    data = lt.Sequences.from_frame(table, "who", inputs="push")
    pf = lt.ParticleFilter(Pushed(), 5000)
    for result in (pf.filter(data), pf.smooth(data)):
        frame = result.to_frame()
        assert list(frame) == ["who", "mean_x", "sd_x", "q05_x", "q95_x", "ess"]
        np.testing.assert_allclose(frame.mean_x[["y", "z"]], [5.1, -8.4], atol=0.1)
        assert len(result.plot().axes) == 2
    ahead = pf.forecast(data, 2, future_inputs={"push": [0, 0]})
    np.testing.assert_allclose(ahead.to_frame().mean_level, [4.6, 4.1, -7.6, -6.8], atol=0.15)
    assert len(ahead.plot().axes) == 2
    matplotlib.pyplot.close("all")


def test_empty_data():
    pf = lt.ParticleFilter(Plane())
    assert pf.filter([]).means.shape == pf.smooth([]).means.shape == (0, 2)
    assert pf.sample(0).states.shape == (0, 2)
    assert pf.log_likelihood([]) == 0
    np.testing.assert_allclose(pf.forecast([]).variances, 1, atol=0.15)


def test_memory_does_not_grow_with_steps_times_particles():
    def peak(n_steps):
        tracemalloc.start()
        lt.ParticleFilter(Level(), 5000).filter(np.zeros(n_steps)).quantile(0.5)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)
    assert peak(400) < peak(10) + 200_000
