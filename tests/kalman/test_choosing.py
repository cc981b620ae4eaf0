import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz
from scipy.stats import multivariate_normal

import latens as lt

T = np.arange(150.0)
NOISE = np.random.default_rng(0).normal(size=len(T))


def changed(values, rows, to):
    values = values.copy()
    values[rows] = to
    return values


def test_each_column_gets_its_own_model_and_the_joined_one_agrees():
    truths = [lt.local_level(0.3), lt.constant_velocity(0.01), lt.constant_acceleration(1e-3)]
    times = np.random.default_rng(1).exponential(size=250).cumsum()
    drawn = [own.sample(250, seed, times=times) for seed, own in enumerate(truths)]
    frame = pd.DataFrame({n: own.observations[:, 0] for n, own in zip("abc", drawn, strict=True)})
    fit = lt.fit_track(frame, times=times)
    assert fit.kinds == ("level", "velocity", "acceleration")
    assert fit.model.states[:3] == ("level_a", "position_b", "velocity_b")
    signal = fit.model.smooth(frame, times=times).signal
    alone = fit.parts[1].smooth(fit.data).signal
    np.testing.assert_allclose(signal.means[:, 1], alone.means[:, 0], atol=1e-7)
    truth = np.column_stack([own.states[:, 0] for own in drawn])
    assert 0.82 < np.mean((signal.quantile(0.05) < truth) & (truth < signal.quantile(0.95))) < 0.96


def test_candidates_are_scored_on_the_values_after_the_third():
    y = lt.local_level(0.3).sample(60, 2).observations[:, 0]
    fit = lt.fit_track(y)
    q, r = fit.model.process_noise[0, 0], fit.model.observation_noise[0, 0]

    def of_changes(values):
        covariance = toeplitz(np.pad([q + 2 * r, -r], (0, len(values) - 3)))
        return multivariate_normal(cov=covariance).logpdf(np.diff(values))

    assert fit.comparison[0].log_likelihood == pytest.approx(of_changes(y) - of_changes(y[:3]))


def test_units_and_offsets_change_nothing():
    y = changed(lt.constant_velocity(0.02).sample(150, 3).observations[:, 0], 70, 500)
    plain, other = lt.fit_track(y), lt.fit_track(1e-6 * y + 50, times=1e9 + 3600 * T)
    assert plain.kinds == other.kinds == ("velocity",)
    assert np.flatnonzero(other.outliers).tolist() == [70]
    leads = [np.diff([own.bic for own in fit.comparison]) for fit in (plain, other)]
    np.testing.assert_allclose(*leads, atol=0.01)
    means = [fit.model.smooth(fit.data).signal.means for fit in (plain, other)]
    np.testing.assert_allclose(means[0], 1e6 * (means[1] - 50), atol=0.01)


@pytest.mark.parametrize(
    ("signal", "rows", "value"),
    [
        (0 * T, [0, 40, 149], -999),
        (0 * T, [20, 21], [30, 41]),
        (0 * T, range(60, 80), -999),
        (0 * T, range(0, 150, 3), 9999),
        (0 * T, [5], 1e30),
        (1000 * T, [50], 50_060),
        (50.0 * (T > 70), [], 0),
        (50.0 * (T > 147), [], 0),
        (50.0 * (abs(T - 70) < 4), [], 0),
        (30 * abs(T - 70), [], 0),
        (np.clip(100 * (T - 70), 0, 300), [], 0),
    ],
)
def test_wild_values_are_outliers_and_shifts_and_turns_are_not(signal, rows, value):
    fit = lt.fit_track(changed(signal + NOISE, list(rows), value), "trend")
    assert np.flatnonzero(fit.outliers).tolist() == list(rows)
    if len(rows):
        assert 0.6 < fit.model.observation_noise[0, 0] < 1.4
        assert abs(fit.model.smooth(fit.data).signal.means[:, 0] - signal).max() < 1.5


def test_what_is_often_switched_off_is_not_an_outlier():
    assert not lt.fit_track(changed(500 + NOISE, T % 50 < 10, 0), "level").outliers.any()


def test_short_pulses_among_longer_ones_are_real_but_a_sentinel_is_not():
    random = np.random.default_rng(0)
    y = random.normal(5, 1, 3000)
    for n, first in enumerate(range(50, 3000, 100)):
        y[first : first + 1 + n % 6] += random.uniform(200, 300)
    assert np.flatnonzero(lt.fit_track(changed(y, 20, -9999), "level").outliers).tolist() == [20]


def test_a_reading_between_long_pauses_may_be_far_away():
    times = T + 1e4 * (T >= 70) + 1e4 * (T > 70) + 1e4 * (T > 100)
    y = lt.local_level().sample(150, 0, times=times).observations[:, 0]
    y[70] = max(y[69], y[71]) + 100
    assert not lt.fit_track(y, "level", times).outliers.any()
    assert lt.fit_track(y, "level").outliers.sum() == 1


def test_outliers_can_be_kept_and_noise_given():
    y = changed(NOISE, 9, -999)
    fit = lt.fit_track(y, "level", noise=2, keep_outliers=True)
    assert not fit.outliers.any()
    assert fit.model.observation_noise[0, 0] == 4


def test_a_slow_change_shows_in_part_of_a_long_column():
    signal = np.sin(np.arange(200_000) / 20_000)
    fit = lt.fit_track(signal + np.random.default_rng(4).normal(size=len(signal)), "velocity")
    assert "10,000 values" in fit.notes[0]
    assert np.std(fit.model.smooth(fit.data).signal.means[:, 0] - signal) < 0.03


@pytest.mark.parametrize(
    ("signal", "kind"),
    [(7.3 + 0 * T, "level"), (0.1 * T, "velocity"), (0.1 * T**2, "acceleration")],
)
def test_a_column_without_noise_is_continued_exactly(signal, kind):
    fit = lt.fit_track(signal[:40])
    assert fit.kinds == (kind,)
    ahead = fit.model.forecast(fit.data, 5).observations
    np.testing.assert_allclose(ahead.means[:, 0], signal[40:45], rtol=1e-9)
    assert ahead.variances.max() < 1e-12


def test_dates_get_a_unit_that_people_use():
    dates = np.datetime64("2020-01-01") + 7 * np.arange(150)
    weekly, plain = (
        lt.fit_track(NOISE.cumsum(), "level", dates),
        lt.fit_track(NOISE.cumsum(), "level"),
    )
    assert (weekly.model.time_unit, weekly.step) == (86_400, 7)
    assert 7 * weekly.model.process_noise == pytest.approx(plain.model.process_noise)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2], {}, "at least 3"),
        (pd.DataFrame({"a": [np.nan] * 9}), {}, r"'a' has too few values \(0\)"),
        ([1, 2, 4, 3], {"model": "acceleration"}, "at least 5"),
        (NOISE, {"model": "jerk"}, "one of"),
        (NOISE, {"noise": -1}, "noise"),
        (NOISE, {"noise": {"z": 1}}, "noise names 'z'"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(lt.LatensError, match=message):
        lt.fit_track(y, **options)
