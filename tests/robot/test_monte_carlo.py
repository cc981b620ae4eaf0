import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import latens as lt
from latens.robot import MonteCarloLocalizer

PLACES = np.array([[0, 0], [10, 0], [10, 8], [0, 8], [5, -1], [4, 9], [-1, 4], [11, 3.0]])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LANDMARKS = dict(enumerate(PLACES, 1))


def drive(seconds=80, seed=0, noise=1.0, gains=(1, 1), depth=False):
    """A robot on a wavy circle, simulated in small straight steps and apart from the product."""
    random, times = np.random.default_rng(seed), np.arange(0, seconds, 0.05)
    v, omega = np.full(len(times), 0.5), 0.2 + 0.25 * np.sin(times // 1)
    moves = 0.05 * (np.c_[v, omega] * gains + random.normal(0, 0.05 * noise, (len(times), 2)))
    heading = np.r_[0, moves[:-1, 1].cumsum()]
    strides = moves[:-1, 0] * np.exp(1j * (heading[:-1] + moves[:-1, 1] / 2))
    place, readings = 5 + 1.5j + np.r_[0, strides.cumsum()], []
    for t in range(10, len(times), 5):
        for subject, (x, y) in LANDMARKS.items():
            seen = (x + 1j * y - place[t]) * np.exp(-1j * heading[t])
            if abs(np.angle(seen)) < 0.8:
                exact = [seen.real if depth else abs(seen), np.angle(seen)]
                readings.append(
                    [times[t], subject, *random.normal(exact, [0.1 * noise, 0.02 * noise])]
                )
    return (
        np.c_[times, v, omega],
        np.array(readings),
        np.c_[times, place.real, place.imag, heading][::4],
    )


def misses(track, truth):
    return np.hypot(*(track.means[:, :2] - truth[:, 1:3]).T)


def followed(odometry, readings, truth, verb="filter", **settings):
    localizer = MonteCarloLocalizer(LANDMARKS, 200, **settings)
    return getattr(localizer, verb)(odometry, readings, truth[:, 0])


@pytest.mark.parametrize("noise", [0.1, 1, 3])
def test_the_robot_is_found_and_the_noise_is_learned(noise):
    log = drive(150, noise=noise)
    track, truth = followed(*log), log[2]
    assert np.sqrt(np.mean(misses(track, truth)[100:] ** 2)) < 0.08 * noise
    assert track.calibration["bearing_noise"] == pytest.approx(0.02 * noise, rel=0.3)
    gaps = (track.means - truth[:, 1:] + np.pi) % (2 * np.pi) - np.pi
    assert 0.5 < np.mean(gaps[100:] ** 2 / track.variances[100:]) < 1.6


def test_biases_are_learned():
    log = drive(150, gains=(0.85, 1.15), depth=True)
    track = followed(*log)
    learned = [track.calibration[name] for name in ("speed_gain", "turn_gain", "range_bend")]
    np.testing.assert_allclose(learned, [-0.15, 0.15, -1], atol=0.07)
    assert misses(track, log[2])[200:].mean() < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_smoothing_beats_filtering_even_before_the_first_reading(seed):
    odometry, readings, truth = drive(150, seed)
    readings = readings[(readings[:, 0] > 5) & (abs(readings[:, 0] - 40) > 6)]
    filtered, smoothed = (
        followed(odometry, readings, truth, verb) for verb in ("filter", "smooth")
    )
    assert misses(smoothed, truth)[50:].mean() < 0.85 * misses(filtered, truth)[50:].mean()
    assert misses(smoothed, truth)[0] < 0.3 < misses(filtered, truth)[0]
    assert (
        0.3 < np.mean((smoothed.means - truth[:, 1:])[:, :2] ** 2 / smoothed.variances[:, :2]) < 2
    )
    assert smoothed.log_likelihood == filtered.log_likelihood


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize("length", [2, 15])
def test_it_recovers_from_a_cut(is_closed, length):
    log = [table[(table[:, 0] < 30) | (table[:, 0] >= 30 + length)] for table in drive(seed=length)]
    for table in log:
        table[table[:, 0] >= 30, 0] -= length * is_closed
    times, resumed = log[2][:, 0], 30 + length * (not is_closed)
    assert misses(followed(*log), log[2])[times > resumed + 3].max() < 0.4
    assert (
        misses(followed(*log, "smooth"), log[2])[(times < 29) | (times > resumed + 1)].max() < 0.3
    )


@pytest.mark.parametrize("seed", range(4))
def test_it_recovers_when_no_two_readings_share_a_time(seed):
    log = [table[(table[:, 0] < 20) | (table[:, 0] >= 31 + seed)] for table in drive(50, seed)]
    for table in log:
        table[table[:, 0] >= 20, 0] -= 11 + seed
    log[1][:, 0] += np.random.default_rng(0).uniform(0, 0.002, len(log[1]))
    assert misses(followed(*log), log[2])[log[2][:, 0] > 22].max() < 0.4


def test_gross_outliers_and_runs_of_misread_tags_do_no_harm():
    odometry, readings, truth = drive()
    random = np.random.default_rng(0)
    stray = random.random(len(readings)) < 0.15
    readings[stray, 2:] = random.uniform([0, -3], [30, 3], (stray.sum(), 2))
    readings[0, 2] = 1e6
    # For a while the robot sees a single landmark, under another's name.
    spell = abs(readings[:, 0] - 42) < 1.5
    only = np.bincount(readings[spell, 1].astype(int)).argmax()
    kept = ~spell | (readings[:, 1] == only)
    readings[spell, 1] = only % 8 + 1
    assert misses(followed(odometry, readings[kept], truth), truth)[50:].max() < 0.4


@pytest.mark.parametrize("lacking", [2, 3])
def test_ranges_alone_or_bearings_alone_are_enough(lacking):
    localizer = MonteCarloLocalizer(LANDMARKS)
    odometry, readings, truth = localizer.sample(40, rng=1)
    readings[:, lacking] = np.nan
    assert misses(localizer.filter(odometry, readings), truth)[-50:].max() < 0.3


def test_jumps_are_weighted_properly():
    settings = {"bounds": (-10, 10, -10, 10), "range_noise": 0.05, "bearing_noise": 0.01}
    # From an even prior, a range r has density 2 pi r / area, and its bearing 1 / (2 pi).
    placed, scale = 0.96 * 3 / 400, np.hypot(20, 20) / 3
    stray = 0.04 * 2 * scale / (2 * scale + 3) ** 2 / (2 * np.pi)
    lost = MonteCarloLocalizer({1: (0, 0)}, 20_000, **settings)
    assert np.exp(lost.log_likelihood([], [0, 1, 3, 0.2])) == pytest.approx(
        placed + stray, rel=0.02
    )
    known = MonteCarloLocalizer({1: (0, 0)}, 20_000, start=(9, 9, 0), jump_rate=0.1, **settings)
    chance = (1 - np.exp(-0.2)) / 2
    assert np.exp(known.log_likelihood([0, 0, 0], [1, 1, 3, 0.2])) == pytest.approx(
        chance * placed + (1 - chance) * stray, rel=0.03
    )


def test_forecasts_follow_the_commands():
    localizer = MonteCarloLocalizer(LANDMARKS, start=(1, 2, 0))
    ahead = localizer.forecast([[0, 1, 0], [1, 0.1, 0.1], [1 + 5 * np.pi, 0, 0]], [], [1, 30])
    np.testing.assert_allclose(ahead.means, [[2, 2, 0], [3, 3, np.pi / 2]], atol=0.06)
    odometry, readings, truth = drive()
    ahead = MonteCarloLocalizer(LANDMARKS).forecast(
        odometry, readings[readings[:, 0] <= 70], [2, 8]
    )
    np.testing.assert_allclose(ahead.times, [72, 78])
    assert misses(ahead, truth[[360, 390]]).max() < 0.4
    assert (np.diff(ahead.variances, axis=0) > 0).all()


def test_units_and_offsets_change_nothing():
    odometry, readings, truth = drive(20)
    plain = followed(odometry, readings, truth)
    moved = MonteCarloLocalizer({k: 1000 * place + 5e6 for k, place in LANDMARKS.items()}, 200)
    track = moved.filter(odometry * [1, 1000, 1], readings * [1, 1, 1000, 1], truth[:, 0])
    np.testing.assert_allclose((track.means[:, :2] - 5e6) / 1000, plain.means[:, :2], atol=1e-4)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])
def test_frames_with_named_landmarks_in_any_order(kind):
    odometry, readings, truth = drive(15)
    plain, names = followed(odometry, readings, truth), [f"tag {n}" for n in LANDMARKS]
    seen = dict(zip(["time", "subject", "range", "bearing"], readings.T.tolist(), strict=True))
    seen["subject"] = [f"tag {n:.0f}" for n in seen["subject"]]
    for name, extra in zip(
        seen, [[1.0, 2.0], ["a robot", None], [1.0, 1.0], [0.0, 0.0]], strict=True
    ):
        seen[name] += extra
    commands = {"omega": odometry[::-1, 2], "v": odometry[::-1, 1], "time": odometry[::-1, 0]}
    localizer = MonteCarloLocalizer(
        kind({"x": PLACES[:, 0], "y": PLACES[:, 1], "subject": names}), 200
    )
    track = localizer.filter(kind(commands), kind(seen), truth[::-1, 0], snapshots=4)
    np.testing.assert_array_equal(track.means[::-1], plain.means)
    frame = track.to_frame()
    assert isinstance(frame, pd.DataFrame if kind is pd.DataFrame else pl.DataFrame)
    assert (list(frame.columns[:2]), track.n_skipped) == (["time", "mean_x"], 2)
    assert (frame["q05_x"] < frame["mean_x"]).all()
    np.testing.assert_allclose(track.snapshots.times, [0, 5, 10, 14.8])
    clouds = track.snapshots.poses[1:, :, :2].mean(1)
    np.testing.assert_allclose(clouds, track.means[track.snapshots.rows[1:], :2], atol=0.05)


def test_a_tracker_equals_the_batch_call_across_a_save(tmp_path):
    localizer = MonteCarloLocalizer(LANDMARKS, 50, rng=3, bounds=(0, 10, 0, 8))
    odometry, readings, _ = localizer.sample(8, rng=0, field_of_view=1)
    batch, tracker, leg = localizer.filter(odometry, readings), lt.Tracker(localizer), None
    for t, (now, v, omega) in enumerate(odometry):
        if t == 20:
            lt.save(tracker, tmp_path / "robot.json")
            tracker = lt.load(tmp_path / "robot.json")
            with pytest.raises(lt.DataError, match="back in time"):
                tracker.step(None, (-1, 0, 0))
        estimate, leg = tracker.step(readings[readings[:, 0] == now, 1:], leg), (0.2, v, omega)
        np.testing.assert_allclose(estimate.mean, batch.means[t], atol=1e-7)
    assert estimate.log_likelihood == pytest.approx(localizer.log_likelihood(odometry, readings))


def test_a_saved_localizer_opens():
    localizer = lt.load(Path(__file__).parents[1] / "fixtures" / "format_1_localizer.json")
    assert dict(localizer.landmarks) == {"door": (0, 0), 7: (4, 3)}
    track = localizer.filter([[0, 0, 0]], [[1, 7, 5, 0.6435]])
    assert track.calibration["range_noise"] == pytest.approx(0.1)
    np.testing.assert_allclose(track.means[-1], 0, atol=0.02)


def test_wrong_signs_are_pointed_out():
    odometry, readings, _ = drive()
    with pytest.warns(UserWarning, match="only with .*_gain") as caught:
        MonteCarloLocalizer(LANDMARKS).filter(odometry * [1, 1, -1], readings, [])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("table", "column", "rows", "value"),
    [(0, 1, [40], -999), (0, 1, [40, 41], 50), (0, 2, range(40, 99), 1e30), (1, 3, range(40), -99)],
)
def test_wild_values_are_gaps(table, column, rows, value):
    log = drive(8)
    log[table][rows, column] = np.nan
    expected = followed(*log)
    log[table][rows, column] = value
    with pytest.warns(UserWarning, match=f"row {rows[0]}: .* taken as a gap") as caught:
        np.testing.assert_array_equal(followed(*log).means, expected.means)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_dash_after_creeping_is_believed_but_a_tracker_refuses_a_code():
    localizer = MonteCarloLocalizer(LANDMARKS, start=(0, 0, 0))
    odometry = [*([t, 1e-5, 0] for t in range(200)), [200, 2, 0], [201, 0, 0]]
    assert np.hypot(*localizer.filter(odometry, [], [201]).means[0, :2]) > 1.5
    tracker = lt.Tracker(localizer)
    tracker.step(None)
    with pytest.raises(lt.DataError, match="step 1: v is -999"):
        tracker.step(None, (0.1, -999, 0))


@pytest.mark.parametrize(
    ("factor", "start", "lag", "message"),
    [
        (1, 0, 100, "do not overlap"),
        (1, 0, -100, "do not overlap"),
        (1e3, 0, 0, "milliseconds"),
        (1e3, 1.7e9, 0, "milliseconds"),
        (1e9, 0, 0, "nanoseconds"),
        (1e9, 1.7e9, 0, "nanoseconds"),
    ],
)
def test_wrong_clocks_are_refused(factor, start, lag, message):
    odometry, readings, _ = drive(20)
    odometry[:, 0] = (odometry[:, 0] + start) * factor
    readings[:, 0] = (readings[:, 0] + start + lag) * factor
    with pytest.raises(lt.DataError, match=message):
        MonteCarloLocalizer(LANDMARKS).filter(odometry, readings)


def test_odometry_that_stops_early_is_pointed_out():
    odometry, readings, _ = drive(20)
    with pytest.warns(UserWarning, match="last command was taken to hold"):
        MonteCarloLocalizer(LANDMARKS, 20).log_likelihood(odometry[:20], readings)


def test_results_can_pass_between_processes():
    localizer = pickle.loads(pickle.dumps(MonteCarloLocalizer(LANDMARKS, 50)))
    track = localizer.filter(*drive(5)[:2])
    np.testing.assert_equal(pickle.loads(pickle.dumps(track)).quantile(0.1), track.quantile(0.1))


def test_empty_logs():
    localizer = MonteCarloLocalizer(LANDMARKS)
    assert localizer.filter([], []).means.shape == localizer.smooth([], []).means.shape == (0, 3)
    assert localizer.smooth([[0, 1, 0], [1, 0, 0]], []).variances[:, :2].min() > 1


@pytest.mark.parametrize(
    ("odometry", "readings", "message"),
    [
        ([[0, 1]], [], "odometry has shape"),
        ({"time": [0], "v": [1]}, [], "lacks the columns .'omega'"),
        ([[0, 1, 0], [None, 1, 0]], [], "odometry, row 1: time is missing"),
        ([[0, "fast", 0]], [], "row 0, v: 'fast' is not a number"),
        ([], [[0, 1, 2, 45]], "radians"),
        ([], [[0, "1", 2, 0]], "no reading is of a landmark"),
        ([[1.2e9, 1, 0], [1.2e9 + 1, 1, 0]], [[0, 1, 2, 0], [1, 1, 2, 0]], "one clock"),
    ],
)
def test_bad_logs(odometry, readings, message):
    with pytest.raises(lt.DataError, match=message):
        MonteCarloLocalizer(LANDMARKS).filter(odometry, readings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"landmarks": {}}, "empty"),
        ({"landmarks": [[1, 0, 0], [1, 2, 2]]}, "twice"),
        ({"landmarks": {1: (0, 0, 0)}}, "x and y"),
        ({"start": (0, 0)}, "x, y, theta"),
        ({"bounds": (0, 0, 5, 5)}, "enclose nothing"),
        ({"range_noise": 0}, "above 0"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(lt.ModelError, match=message):
        MonteCarloLocalizer(**{"landmarks": LANDMARKS, **settings})
