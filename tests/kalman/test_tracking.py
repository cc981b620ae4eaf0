import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from gaussians import random_model, with_gaps

import latens as lt


def bend(x, input):
    return 0.9 * x + 0.1 * np.sin(x[:, ::-1]) + input


def both(x):
    return x + 0.1 * x**2


def models():
    rng = np.random.default_rng(0)
    first, second = (random_model(rng, 3, 2, control=[1, 2, 3], offset=[1, 2]) for _ in range(2))
    varying = first.replace(observation=rng.normal(size=(30, 2, 3)), initial_covariance=None)
    return [
        first,
        varying,
        lt.NonlinearGaussian(bend, 0.1, both, 1, [0, 0], 1),
        lt.SwitchingGaussian([first, second]),
    ]


@pytest.mark.parametrize("model", models(), ids=repr)
def test_a_tracker_equals_the_batch_calls_and_resumes_from_a_file(model, tmp_path):
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=30)
    y = with_gaps(model.sample(30, rng, inputs).observations, rng)
    tracker, filtered = lt.Tracker(model, lag=4), model.filter(y, inputs)
    for t, score in enumerate(model.step_log_likelihoods(y, inputs)):
        if t % 10 == 0:
            lt.save(tracker, tmp_path / "tracker.json")
            tracker = lt.load(tmp_path / "tracker.json", [bend, both])
        result = tracker.step(y[t], inputs[t])
        assert result.surprise == pytest.approx(-score)
        assert result.covariance == pytest.approx(filtered.covariances[t])
        if t >= 4:
            smoothed = model.smooth(y[: t + 1], inputs[: t + 1])
            assert result.mean == pytest.approx(filtered.means[t])
            assert result.smoothed[0] == pytest.approx(smoothed.means[t - 4])
            assert result.smoothed[1] == pytest.approx(smoothed.covariances[t - 4])
    assert tracker.pending()[0] == pytest.approx(smoothed.means[-4:])


def test_two_sensors_at_one_step_are_two_columns():
    y = np.random.default_rng(2).normal(size=(6, 2))
    tracker = lt.Tracker(lt.local_trend(), lag=5)
    for row in y:
        tracker.step(row[0])
        result = tracker.observe(row[1])
    expected = lt.local_trend().replace(observation=[[1, 0], [1, 0]], observation_noise=1).smooth(y)
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)
    assert result.smoothed[0] == pytest.approx(expected.means[0])


def test_a_tracker_reads_times_and_refuses_one_that_goes_back():
    model = lt.constant_velocity(axes="range", time_unit=60)
    noon, minutes, y = datetime.datetime(2020, 1, 1, 12), [0, 1, 4, 4.5], [0.0, 1.2, 3.9, 4.4]
    tracker = lt.Tracker(model)
    for minute, value in zip(minutes, y, strict=True):
        result = tracker.step({"time": noon + datetime.timedelta(minutes=minute), "range": value})
        with pytest.raises(lt.DataError, match="time goes back"):
            tracker.step(0.0, noon - datetime.timedelta(minutes=1))
        with pytest.raises(lt.DataError, match="not a number"):
            tracker.step("far", noon + datetime.timedelta(days=1))
    assert result.mean == pytest.approx(model.filter(y, times=minutes).means[-1])
    with pytest.raises(lt.DataError, match="at every step"):
        tracker.step(5.0)


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (pd.date_range("2020-01-01", periods=9, freq="MS"), datetime.timedelta(days=1)),
        (pd.period_range("2020-01", periods=9, freq="M"), np.timedelta64(1, "M")),
        (pd.date_range("2024-01-01", periods=9, freq="100ns"), pd.Timedelta(150, "ns")),
        (1_700_000_000_000_000_000 + 3 * np.arange(9), None),
    ],
)
def test_a_tracker_and_a_batch_call_measure_time_alike(times, unit, tmp_path):
    model, times = lt.local_level(time_unit=unit), times[[0, 1, 2, 6, 7, 8]]
    y, tracker = [0.0, 1.0, 0.5, 3.0, 2.0, 2.5], lt.Tracker(model)
    for value, time in zip(y, times, strict=True):
        lt.save(tracker, tmp_path / "tracker.json")
        tracker = lt.load(tmp_path / "tracker.json")
        tracker.step(value, time)
    expected = model.log_likelihood(pd.Series(y, times), times=None if unit else times)
    assert tracker.log_likelihood == pytest.approx(expected, rel=1e-12)
    assert expected != pytest.approx(model.log_likelihood(y))


@pytest.mark.parametrize("model", models(), ids=repr)
def test_results_can_be_pickled(model):
    y, inputs = np.ones((2, 5, 2)), np.ones((2, 5))
    smoothed, ahead = model.smooth(y, inputs), model.forecast(y, 1, inputs, future_inputs=[1])
    copies = pickle.loads(pickle.dumps((smoothed, ahead)))
    assert np.array_equal(copies[0].signal.covariances, smoothed.signal.covariances)
    assert np.array_equal(copies[1].observations.covariances, ahead.observations.covariances)
