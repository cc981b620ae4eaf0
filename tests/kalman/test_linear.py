import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gaussians import (
    assert_same_moments,
    by_statsmodels,
    random_covariance,
    random_model,
    rational,
    with_gaps,
)
from scipy import linalg

import latens as lt

SIZES = [(1, 1), (2, 1), (3, 5), (4, 2), (7, 3), (13, 4), (21, 9), (32, 16)]


def assert_like_statsmodels(model, y, inputs=None):
    peer, filtered = by_statsmodels(model, y, inputs), model.filter(y, inputs)
    smoothed = model.smooth(y, inputs, pairwise=True)
    assert model.step_log_likelihoods(y, inputs) == pytest.approx(peer.llf_obs, abs=1e-9)
    for total in (
        model.log_likelihood(y, inputs),
        filtered.log_likelihood,
        smoothed.log_likelihood,
    ):
        assert total == pytest.approx(peer.llf, rel=1e-11)
    assert_same_moments(filtered, peer.filtered_state.T, peer.filtered_state_cov.T)
    assert_same_moments(smoothed, peer.smoothed_state.T, peer.smoothed_state_cov.T)
    lagged = np.moveaxis(peer.smoothed_state_autocov, -1, 0)[:-1]
    np.testing.assert_allclose(smoothed.lagged, lagged, atol=1e-8)


@pytest.mark.parametrize(("n", "p"), SIZES)
@pytest.mark.parametrize("gaps", [0, 0.003, 0.15])
def test_random_models_match_statsmodels(n, p, gaps):
    rng = np.random.default_rng(n)
    model = random_model(rng, n, p)
    assert_like_statsmodels(model, with_gaps(model.sample(600, rng).observations, rng, gaps, gaps))


@pytest.mark.parametrize(
    "name", ["transition", "process_noise", "observation", "observation_noise"]
)
def test_matrices_that_vary_and_controls_match_statsmodels(name):
    rng = np.random.default_rng(1)
    stack = [getattr(random_model(rng, 3, 2), name) for _ in range(80)]
    model = random_model(rng, 3, 2, control=rng.normal(size=(3, 2)), **{name: stack})
    inputs = rng.normal(size=(80, 2))
    assert_like_statsmodels(
        model, with_gaps(model.sample(80, rng, inputs).observations, rng), inputs
    )
    with pytest.raises(lt.DataError, match=f"{name} is given for 80 steps, but 81 are needed"):
        model.forecast(np.zeros((80, 2)), 1, np.zeros((81, 2)))


def test_a_state_too_wide_for_one_tile_matches_statsmodels():
    rng = np.random.default_rng(0)
    model = random_model(rng, 53, 3)
    assert_like_statsmodels(model, with_gaps(model.sample(3, rng).observations, rng))


def test_square_root_arithmetic_matches_statsmodels_on_long_data():
    rng = np.random.default_rng(2)
    model = random_model(rng, 6, 3, observation_noise=[0, 1, 2])
    y = with_gaps(model.sample(500, rng).observations, rng, 0.01, 0.01)
    peer, result = by_statsmodels(model, y), model.smooth(y, pairwise=True)
    assert result.log_likelihood == pytest.approx(peer.llf)
    np.testing.assert_allclose(result.means, peer.smoothed_state.T, atol=1e-9)
    np.testing.assert_allclose(result.covariances, peer.smoothed_state_cov.T, atol=1e-9)
    np.testing.assert_allclose(
        result.lagged, peer.smoothed_state_autocov.transpose(2, 0, 1)[:-1], atol=1e-9
    )


def test_more_columns_than_a_mask_has_bits():
    rng = np.random.default_rng(3)
    model = random_model(rng, 2, 70)
    y = model.sample(60, rng).observations
    y[[30, 31, 32, 40], [65, 66, 65, 62]] = np.nan
    assert_like_statsmodels(model, y)


def test_a_diffuse_seasonal_model_matches_statsmodels():
    season = np.vstack([-np.ones(5), np.eye(4, 5)])
    moves = linalg.block_diag([[1, 1], [0, 1]], season)
    model = lt.LinearGaussian(moves, [1, 0.1, 0.2, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0], 2)
    y = model.sample(100, rng=0).observations
    peer = by_statsmodels(model, y)
    assert model.log_likelihood(y) == pytest.approx(peer.llf_obs[7:].sum())
    assert_same_moments(model.smooth(y), peer.smoothed_state.T, peer.smoothed_state_cov.T)
    for n_steps in (100, 2500):
        y = model.sample(n_steps, rng=1).observations
        vague, exact = model.replace(initial_covariance=1e5).smooth(y), model.smooth(y)
        assert_same_moments(vague, exact.means, exact.covariances, tolerance=1e-4)
    early = model.filter(y[:3])
    assert np.isinf(early.variances[:, 0]).all()
    assert early.signal.variances == pytest.approx(np.full((3, 1), 2))


def test_controls_and_offsets_that_vary_match_the_reference():
    rng = np.random.default_rng(4)
    model = random_model(
        rng, 2, 2, control=rng.normal(size=(5, 2, 1)), offset=rng.normal(size=(5, 2))
    )
    y, inputs = rng.normal(size=(5, 2)), rng.normal(size=(5, 1))
    assert_same_moments(model.smooth(y, inputs), *rational(model, y, inputs)[2])


def test_a_forecast_is_the_filter_over_gaps():
    rng = np.random.default_rng(5)
    model = random_model(rng, 3, 2, control=[1, 2, 3], offset=[10, 20])
    parts, inputs = (
        [rng.normal(size=(n, 2)) for n in (7, 0, 4)],
        [rng.normal(size=n) for n in (7, 0, 4)],
    )
    ahead = model.forecast(lt.Sequences(parts, inputs), 3, future_inputs=[1, 2, 3])
    for k, (y, own) in enumerate(zip(parts, inputs, strict=True)):
        longer = model.filter(np.vstack([y, np.full((3, 2), np.nan)]), [*own, 1, 2, 3])
        rows, looks = slice(3 * k, 3 * k + 3), model.observation
        assert ahead.means[rows] == pytest.approx(longer.means[-3:])
        assert ahead.observations.means[rows] == pytest.approx(
            longer.means[-3:] @ looks.T + [10, 20]
        )
        spread = looks @ longer.covariances[-3:] @ looks.T + model.observation_noise
        assert ahead.observations.covariances[rows] == pytest.approx(spread)
    assert ahead.to_frame()["sequence"].to_list() == [0] * 3 + [1] * 3 + [2] * 3


def test_samples_have_white_residuals_and_posterior_draws_the_smoothed_moments():
    rng = np.random.default_rng(6)
    model = random_model(rng, 3, 2, control=[1, 2, 3], offset=[10, 20])
    inputs = rng.normal(size=20_000)
    y = model.sample(20_000, rng, inputs).observations
    errors = model.residuals(y, inputs)
    assert np.cov(np.hstack([errors[1:], errors[:-1]]).T) == pytest.approx(np.eye(4), abs=0.04)
    y, inputs = with_gaps(y[:6], rng), inputs[:6]
    paths, exact = model.sample_posterior(y, 1500, 0, inputs), model.smooth(y, inputs)
    scaled = (paths - exact.means) / np.sqrt(exact.variances)
    assert abs(scaled.mean(0)).max() < 0.1
    assert abs(scaled.std(0) - 1).max() < 0.07


def test_uneven_steps_match_matrix_exponentials():
    rng = np.random.default_rng(7)
    drift, noise, control = (
        rng.normal(size=(3, 3)) - 2 * np.eye(3),
        random_covariance(rng, 3),
        rng.normal(size=(3, 1)),
    )
    model = random_model(
        rng, 3, 2, transition=drift, process_noise=noise, control=control, continuous=True
    )
    lengths = rng.choice([0, 0.01, 0.3, 0.3, 0.3, 2, 500], 40)
    moves = np.array([linalg.expm(drift * length) for length in lengths])
    steady = linalg.solve_continuous_lyapunov(drift, -noise)
    noises = (steady - moves @ steady @ moves.swapaxes(1, 2)) * (lengths > 0)[:, None, None]
    drives = np.linalg.solve(drift, moves - np.eye(3)) @ control
    by_hand = model.replace(
        transition=moves, process_noise=noises, control=drives, continuous=False
    )
    y, inputs = with_gaps(rng.normal(size=(40, 2)), rng), rng.normal(size=40)
    expected = by_hand.smooth(y, inputs)
    assert_same_moments(
        model.smooth(y, inputs, times=lengths.cumsum()), expected.means, expected.covariances
    )
    assert model.replace(initial_covariance="stationary").initial_covariance == pytest.approx(
        steady
    )


@pytest.mark.parametrize(
    "make", [lt.local_level, lt.local_trend, lt.constant_velocity, lt.constant_acceleration]
)
def test_skipped_times_equal_rows_of_gaps(make):
    rng, model = np.random.default_rng(8), make(axes=2)
    y, kept = model.sample(60, rng).observations, np.flatnonzero(rng.random(60) < 0.6)
    gappy = model.smooth(np.where(np.isin(range(60), kept)[:, None], y, np.nan))
    assert_same_moments(
        model.smooth(y[kept], times=kept), gappy.means[kept], gappy.covariances[kept]
    )
    ahead = model.forecast(y[kept], times=kept, future_times=[kept[-1] + 2, kept[-1] + 5])
    assert ahead.covariances == pytest.approx(
        model.forecast(y[kept], 5, times=kept).covariances[[1, 4]]
    )


def test_the_ready_made_models_have_the_textbook_matrices():
    step = lt.constant_velocity(3.0).discretised(2.0)
    assert step.transition.tolist() == [[1, 2], [0, 1]]
    assert step.process_noise == pytest.approx(3 * np.array([[8 / 3, 2], [2, 2]]))
    trend = lt.local_trend(2, 3, continuous=False)
    assert (trend.transition.tolist(), trend.process_noise.tolist()) == (
        [[1, 1], [0, 1]],
        [[2, 0], [0, 3]],
    )


def test_dates_count_in_the_unit_of_time():
    y, days = [1.0, 3.0, 2.0, 5.0], [0, 1, 4, 5]
    dates = pd.Timestamp("2020-03-27", tz="UTC") + pd.to_timedelta(days, "D")
    daily, expected = (
        lt.local_level(time_unit=datetime.timedelta(days=1)),
        lt.local_level().log_likelihood(y, times=days),
    )
    assert daily.log_likelihood(pd.Series(y, dates.tz_convert("Europe/Paris"))) == pytest.approx(
        expected
    )
    frame = pl.DataFrame({"day": [own.date() for own in dates][::-1], "y": y[::-1]})
    assert daily.log_likelihood(lt.Sequences.from_frame(frame, time="day")) == pytest.approx(
        expected
    )
    with pytest.raises(lt.DataError, match="time_unit"):
        lt.local_level().filter(y, times=dates)
    assert lt.local_level().fit(y, times=dates).model.time_unit == 86_400
    repeated = np.array(["2020-01-01", "2020-01-01", "2020-02-01", "2020-03-01"], "M8[D]")
    expected = lt.local_level().log_likelihood(y, times=[0, 0, 1, 2])
    assert lt.local_level().log_likelihood(y, times=repeated) == expected
    for frequency in ("MS", "ME", "YS", "h"):
        even = pd.Series(y, pd.date_range("2019-01-01", periods=4, freq=frequency))
        assert lt.local_level().log_likelihood(even) == lt.local_level().log_likelihood(y)


def test_frames_keep_their_index_and_names():
    frame = pd.DataFrame(
        {"east": [1, 2, None, 4], "north": [0, 1, 1, 2.0], "note": 0}, index=list("abcd")
    )
    result = lt.constant_velocity(axes=["north", "east"]).smooth(frame)
    table = result.to_frame()
    assert list(table.index) == list("abcd")
    assert table["mean_position_east"].tolist() == pytest.approx([1, 2, 3, 4])
    assert list(result.signal.to_frame().columns[:4]) == [
        "mean_north",
        "sd_north",
        "q05_north",
        "q95_north",
    ]
    assert [axis.get_ylabel() for axis in result.plot().axes] == [
        "north",
        "east",
        "velocity_north",
        "velocity_east",
    ]


def test_a_round_trip_is_exact(tmp_path):
    rng = np.random.default_rng(9)
    models = [
        random_model(
            rng, 3, 2, control=[1, 2, 3], inputs="push", initial_covariance=[1, np.inf, 0]
        ),
        random_model(
            rng,
            3,
            2,
            control=[1, 2, 3],
            offset=rng.normal(size=(9, 2)),
            initial_covariance="stationary",
        ),
        lt.constant_velocity(axes=2, control=[0, 0, 1, 1], time_unit=60),
    ]
    y = rng.normal(size=(9, 2))
    for model in models:
        lt.save(model, tmp_path / "model.json")
        loaded = lt.load(tmp_path / "model.json")
        assert repr(loaded.parameters()) == repr(model.parameters())
        assert loaded.log_likelihood(y, y[:, 0]) == model.log_likelihood(y, y[:, 0])


def test_a_file_of_format_1_opens():
    tracker = lt.load(Path(__file__).parents[1] / "fixtures" / "format_1_gaussian.json")
    assert tracker.model.modes == ("walk", "same")
    result = tracker.step(3.0)
    assert (result.step, 13 * result.mean[0]) == (2, pytest.approx(31))
    assert 13 * result.smoothed[0][0] == pytest.approx(23)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": np.ones((2, 3))}, r"transition \(F\) has shape \(2, 3\)"),
        ({"observation": [1, 2, 3]}, r"observation \(H\) has shape \(1, 3\)"),
        ({"process_noise": [[1, 0.5], [0.4, 1]]}, "symmetric"),
        ({"process_noise": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"process_noise": [np.eye(2), -np.eye(2)]}, r"process_noise \(Q\)\)\[1, 0\] is -1"),
        ({"initial_mean": [0, np.nan]}, "finite"),
        ({"initial_covariance": "wide"}, "'stationary'"),
        ({"initial_covariance": "stationary"}, "not stable"),
        ({"frozen": ["noise"]}, "frozen names 'noise'"),
        ({"time_unit": 60}, "one step a row"),
        ({"inputs": ["u"]}, "no control"),
    ],
)
def test_faulty_models_are_named(changes, message):
    with pytest.raises(lt.ModelError, match=message):
        lt.LinearGaussian(np.eye(2), 1, [1, 0], 1).replace(**changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.filter([1, np.inf]), "step 1: inf is infinite"),
        (lambda m: m.filter(np.ones((3, 2))), r"needs \(steps, 1\)"),
        (lambda m: m.filter([1, 2], [1, 2]), "reads none"),
        (lambda m: m.filter([1, 2, 3], times=[0, 2, 1]), "step 2: time goes back"),
        (lambda m: m.filter([1, 2], times=[0, np.nan]), "step 1: its time is missing"),
        (lambda m: m.filter([1, 2], times=["a", "b"]), "parse any text"),
        (lambda m: m.discretised().filter([1, 2], times=[0, 1]), "one step a row"),
        (lambda m: m.replace(control=1).filter([1, 2]), "needs inputs"),
        (lambda m: m.fit([1.0]), "too few"),
    ],
)
def test_faulty_data_is_named(call, message):
    with pytest.raises(lt.DataError, match=message):
        call(lt.local_level())


def test_an_overflow_is_named():
    with pytest.raises(lt.ModelError, match="overflowed"):
        lt.LinearGaussian(1e10, 1, 1, 1, 0, 1).filter([1, *[None] * 50, 1])
