"""Small inputs that other libraries get wrong, and many more of their kinds."""

import numpy as np
import pytest
from gaussians import (
    assert_same_moments,
    awkward_problem,
    random_covariance,
    random_model,
    rational,
)

import latens as lt

NAN = np.nan
LINE = {"transition": [[1, 1], [0, 1]], "process_noise": 0, "observation": [1, 0]}


def scalar(**changes):
    return lt.LinearGaussian(1, 1, 1, 1, 0, 1).replace(**changes)


def smoothed(model, y, inputs=None):
    result = model.smooth(y, inputs)
    return result.means[:, 0], result.covariances[:, 0, 0]


def test_the_control_case():
    means, variances = smoothed(scalar(), [1, 2, 3])
    assert 13 * means == pytest.approx([12, 23, 31])
    assert 13 * variances == pytest.approx([5, 6, 8])
    assert scalar().log_likelihood([1, 2, 3]) == pytest.approx(-5.231598, abs=1e-6)


def test_k1_a_gap():
    assert 7 * smoothed(scalar(), [1, NAN, 3])[0] == pytest.approx([6, 11, 16])


def test_k2_partly_missing_rows():
    model = scalar(observation=[[1], [1]], observation_noise=np.eye(2))
    means, variances = smoothed(model, [[2, NAN], [NAN, 4]])
    assert (means, variances) == (pytest.approx([1.6, 2.8]), pytest.approx([0.4, 0.6]))


@pytest.mark.parametrize("unit", [1e-6, 1e-100, 1e100])
def test_k3_any_units(unit):
    model = lt.LinearGaussian(1, unit**2, 1, unit**2, 0, unit**2)
    assert smoothed(model, unit * np.arange(1, 7))[0][-1] / unit == pytest.approx(5.381974)


@pytest.mark.parametrize(("start", "noise"), [(1e12, 1e-6), (1e6, 1e-4), (1e40, 1e-30), (None, 1)])
def test_k4_and_k5_a_vague_start_and_a_precise_sensor(start, noise):
    model = lt.LinearGaussian(**LINE, observation_noise=noise, initial_covariance=start)
    means, variances = smoothed(model, [1, 3, 2, 4])
    assert means == pytest.approx([1.3, 2.1, 2.9, 3.7], rel=1e-9)
    assert variances / noise == pytest.approx([0.7, 0.3, 0.3, 0.7], rel=1e-9)


def test_k6_two_sensors_without_noise():
    model = scalar(observation=[[1], [1]], observation_noise=0)
    means, variances = smoothed(model, [[2, 2], [3, 3]])
    assert (means.tolist(), variances.tolist()) == ([2, 3], [0, 0])
    assert model.log_likelihood([[2, 2], [3, 3.001]]) == -np.inf
    with pytest.raises(lt.ImpossibleEvidenceError, match="sequence 0, step 1"):
        model.filter([[2, 2], [3, 3.001]])


@pytest.mark.parametrize("seed", range(12))
def test_redundant_sensors_without_noise_keep_the_mean_on_track(seed):
    rng = np.random.default_rng(seed)
    n, p, rank = [(2, 2, 1), (4, 2, 1), (5, 4, 2), (3, 5, 1)][seed % 4]
    model = random_model(
        rng, n, p, process_noise=random_covariance(rng, n, rank), observation_noise=0
    )
    sample = model.sample(400, rng)
    parts = (
        lambda x: x @ model.transition.T,
        model.process_noise,
        lambda x: x @ model.observation.T,
        0,
    )
    curved = lt.NonlinearGaussian(*parts, model.initial_mean, model.initial_covariance)
    for own in (model, curved, lt.SwitchingGaussian([model, model])):
        result = own.smooth(sample.observations)
        assert abs(result.means - sample.states)[10:].max() < 1e-8
        assert result.variances[10:].max() < 1e-20
        assert result.log_likelihood == pytest.approx(model.log_likelihood(sample.observations))


def test_k7_a_control():
    assert smoothed(scalar(control=10), [0, 10, 20], [1, 1, 1])[0] == pytest.approx([0, 10, 20])


def test_k8_a_negative_variance():
    with pytest.raises(lt.ModelError, match=r"observation_noise \(R\) is -0.25"):
        scalar(observation_noise=-0.25)


def test_p3_a_tracker_keeps_its_belief_after_impossible_evidence():
    tracker = lt.Tracker(lt.LinearGaussian(1, 0, 1, 0, 0, 1))
    tracker.step(2.0)
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 1"):
        tracker.step(3.0)
    result = tracker.step(2.0)
    assert (result.step, result.mean.tolist(), result.surprise) == (1, [2.0], 0.0)


@pytest.mark.parametrize("seed", range(150))
def test_awkward_models_match_rational_arithmetic(seed):
    model, y = awkward_problem(np.random.default_rng(seed))
    total, filtered, smooth = rational(model, y)
    assert model.log_likelihood(y) == pytest.approx(total, rel=1e-6, abs=1e-6)
    assert_same_moments(model.filter(y), *filtered, tolerance=1e-5)
    assert_same_moments(model.smooth(y), *smooth, tolerance=1e-5)


def test_a_precise_reading_after_a_long_gap():
    """The arithmetic must change in mid-sequence, and the smoother start again."""
    model = lt.LinearGaussian([[4, 1], [0, 3]], 1, [1, 0], 1e-3, 0, 1)
    y = np.array([1, 2, *[NAN] * 10, 5, 6, 7])[:, None]
    assert_same_moments(model.smooth(y), *rational(model, y)[2], tolerance=1e-6)


def test_a_long_line_without_process_noise_is_least_squares():
    t = np.arange(5000.0)
    y = 1e6 + 0.5 * t + np.random.default_rng(0).normal(size=len(t))
    design = np.column_stack([t**0, t])
    result = lt.LinearGaussian(**LINE, observation_noise=1).smooth(y)
    assert result.means[0] == pytest.approx(np.linalg.lstsq(design, y)[0], rel=1e-9)
    assert result.covariances[0] == pytest.approx(np.linalg.inv(design.T @ design), rel=1e-8)


def test_a_moving_average_without_sensor_noise_smooths_stably():
    """Its predicted covariance tends to a singular one, which an inverse cannot survive."""
    shock = np.array([1, 0.5])
    model = lt.LinearGaussian(
        [[0.3, 1], [0, 0]], np.outer(shock, shock), [1, 0], 0, 0, "stationary"
    )
    sample = model.sample(3000, rng=0)
    result = model.smooth(sample.observations)
    assert abs(result.means - sample.states)[50:].max() < 1e-10
    assert result.means[:10] == pytest.approx(model.smooth(sample.observations[:80]).means[:10])


@pytest.mark.parametrize("seed", range(20))
def test_covariances_stay_positive_semi_definite(seed):
    rng = np.random.default_rng(seed)
    n, scales = rng.integers(2, 10), 10.0 ** rng.integers(-12, 12, 3)
    shocks = rng.normal(size=(rng.integers(1, n + 1), n))
    noises = {"process_noise": shocks.T @ shocks * scales[0], "observation_noise": scales[1]}
    model = random_model(rng, n, 2, rng.uniform(0.3, 1.01), **noises, initial_covariance=scales[2])
    y = np.where(rng.random((300, 2)) < 0.3, NAN, 0.0)
    for covariances in (model.filter(y).covariances, model.smooth(y).covariances):
        deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2)) + 1e-150
        assert np.array_equal(covariances, covariances.swapaxes(1, 2))
        assert (
            np.linalg.eigvalsh(covariances / deviations[:, None] / deviations[..., None]).min()
            > -1e-12
        )
