"""Files whose columns are not what they seem."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from latens.kalman.angles import Circle, find_circle
from latens.kalman.dropouts import find_dropouts
from latens.tables.reading import Dialect
from latens.tables.roles import Request, read_series

T = np.arange(200)
RANDOM = np.random.default_rng(0)
NOISE, CHANCE, WHO = RANDOM.normal(size=200), RANDOM.random(200), RANDOM.integers(3, size=200)
WHOLE = np.array([0, 200])


def table(text):
    return pl.read_csv(io.StringIO(text))


@pytest.fixture
def read(tmp_path):
    def series(**columns):
        pl.DataFrame(columns).write_csv(tmp_path / "in.csv")
        return read_series(tmp_path / "in.csv", Dialect(), Request(measures=True, is_timed=True))

    return series


@pytest.mark.parametrize(
    ("name", "values", "rows", "code", "verdict"),
    [
        ("v", 20 + NOISE, CHANCE < 0.8, -999, "lost"),
        ("v", 20 + NOISE, T > 60, 65535, "lost"),
        ("v", 5 * T + NOISE, T % 50 < 5, -999, "lost"),
        ("v", 15 + NOISE, CHANCE < 0.2, 0, "doubtful"),
        ("v", 90 + NOISE, CHANCE < 0.2, 0, "lost"),
        ("v", 1013 + NOISE / 3, T < 90, 0, "lost"),
        ("lat", 40 + T / 10, T < 40, 0, "lost"),
        ("v", 500 + NOISE, T % 50 < 10, 0, "doubtful"),
        ("power", 2000 + NOISE, CHANCE < 0.2, 0, "doubtful"),
        ("v", np.exp(NOISE), CHANCE < 0.7, 0, "kept"),
        ("v", 1 + 0 * T, CHANCE < 0.2, 0, "kept"),
        ("v", 1 + 0 * T, CHANCE < 0.2, -1, "kept"),
        ("v", 900 + 20 * NOISE, CHANCE < 0.1, 999, "kept"),
        ("v", np.where(T == 9, 950, NOISE), T > 197, 999, "kept"),
    ],
)
def test_sentinels_however_common_and_real_zeros(name, values, rows, code, verdict):
    lost, doubtful = find_dropouts(np.where(rows, code, values)[:, None].astype(float), (name,))
    assert (lost[:, 0] == (rows & (verdict == "lost"))).all()
    assert (doubtful[:, 0] == (rows & (verdict == "doubtful"))).all()


def test_apply_and_a_stream_know_the_sentinels_and_angles_of_each_column(latens):
    course = 340 + 0.2 * T
    heading = np.where(T == 70, -999, (course + NOISE) % 360)
    pressure = np.where((CHANCE < 0.3) | (T > 197), 0, 1013 + NOISE / 3)
    on = np.where(T % 50 < 10, 0, 500 + NOISE)
    pl.DataFrame({"t": T, "heading": heading, "p": pressure, "on": on}).write_csv("in.csv")
    said = latens("track", "in.csv", "--out", "out", "--model", "level")
    for words in ("In p, 0 is taken", "heading is taken for an angle", "on is 0 in 40 rows"):
        assert words in said
    track = pl.read_csv("out/track.csv")
    assert track["heading_estimate"].is_between(0, 360).all()
    assert abs((track["heading_estimate"].to_numpy() - course + 180) % 360 - 180).max() < 2
    assert abs(pl.read_csv("out/forecast.csv")["heading_forecast"][0] - 20) < 2
    assert abs(track["p_estimate"].to_numpy() - 1013).max() < 0.3

    apply = ("apply", "out/model.json", "in.csv")
    smoothed, ahead = table(latens(*apply)), table(latens(*apply, "--mode", "forecast"))
    filtered, streamed = (table(latens(*apply, own)) for own in ("--mode=filter", "--stream"))
    for name in ("heading", "p", "on"):
        np.testing.assert_allclose(smoothed[f"mean_{name}"], track[f"{name}_estimate"], atol=1e-2)
        state = f"mean_level_{name}"
        np.testing.assert_allclose(streamed[state], filtered[state], atol=1e-6)
    assert (ahead["mean_p"][0], ahead["mean_heading"][0]) == pytest.approx((1013, 20), abs=2)

    model = Path("out/model.json")
    model.write_text(model.read_text().replace("360.0", "0.0"))
    assert "damaged" in latens(*apply, fails=True)


@pytest.mark.parametrize(
    ("name", "values", "circle"),
    [
        ("v", (NOISE + 5 * T) % 360, (0, 360)),
        ("v", (NOISE / 20 + T / 50 + np.pi) % (2 * np.pi) - np.pi, (-np.pi, 2 * np.pi)),
        ("wind_dir", 40 * NOISE % 360, (0, 360)),
        ("heading", 180 + 30 * NOISE, None),
        ("v", 360 * CHANCE, None),
        ("v", np.where(T % 50 < 25, 0, 355 + NOISE), None),
        ("v", np.where(T % 50 < 25, 10, 340) + NOISE, None),
        ("v", T % 7.0, None),
        ("v", np.minimum(np.exp(NOISE) / 3, 6) + 5.5 * (T == 7), None),
    ],
)
def test_angles_are_told_from_switches_and_spikes(name, values, circle):
    assert find_circle(name, values, WHOLE) == circle


def test_a_wild_angle_adds_no_turn():
    course = np.delete(2.0 * T, 50)
    unwrapped = Circle(0, 360).unwrap(np.insert(course, 50, 280) % 360)
    np.testing.assert_allclose(np.delete(unwrapped, 50), course)


@pytest.mark.parametrize("ids", [["A1", "B2", "C3"], [235001, 244002, 366003]])
def test_ids_that_take_turns_are_sequences(read, ids):
    series = read(time=T, unit=np.array(ids)[WHO], x=300 * WHO + T + NOISE)
    assert (series.by, series.data.columns) == (["unit"], ("x",))
    assert "far smoother" in series.notes[0]
    assert read(time=T, unit=np.array(ids)[WHO], x=T + NOISE).by == []


def test_a_status_and_a_coarse_copy_split_nothing(read):
    is_on = T % 50 < 25
    assert read(time=T, status=np.where(is_on, "on", "off"), x=500 * is_on + NOISE).by == []
    assert read(time=T, coarse=(5 * NOISE).round().astype(int), x=5 * NOISE).by == []


def test_measurements_are_not_times_counters_or_labels(read):
    for name in ("speed_ms", "glide_ms"):
        assert read(**{name: T / 2 + NOISE / 3}, alt=NOISE).time == []
    assert read(run_ms=(1 + WHO).cumsum(), alt=NOISE).time == ["run_ms"]
    assert read(t=T, n=T + 1, depth=T / 10, temp=NOISE).data.columns == ("depth", "temp")
    assert read(temp=20 + T // 25, hum=NOISE).data.columns == ("temp", "hum")
    assert read(plot=20 + T // 25, hum=NOISE + 50 * (T // 25 % 2)).by == ["plot"]
    for name in ("unix", "utc", "epoch"):
        assert read(**{name: 1_714_521_600 + (1 + WHO).cumsum()}, x=NOISE).time == [name]


@pytest.mark.parametrize(("start", "step"), [(46_700, 1), (86_300, 1), (35_000, 60), (100, 0.5)])
def test_times_of_day_without_colons(read, start, step):
    seconds = (start + step * T) % 86_400
    cells = [f"{s // 3600:02.0f}{s // 60 % 60:02.0f}{s % 60:04.1f}" for s in seconds]
    series = read(time=[own.removesuffix(".0") for own in cells], x=NOISE)
    np.testing.assert_allclose(np.diff(series.data.times) / np.timedelta64(1, "s"), step)


def test_plain_numbers_are_no_times_of_day(read):
    for times in (120_000 + T, 100_000 + 100 * T[:50], 100_000 + 10_000 * T[:12]):
        np.testing.assert_array_equal(read(time=times, x=NOISE[: len(times)]).data.times, times)
