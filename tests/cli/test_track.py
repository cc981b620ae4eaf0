import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import latens as lt

WALK = lt.local_level(0.3).sample(60, 0).observations[:, 0].round(3)
QUICK = ("--model", "level", "--out", "out")


def write(**columns):
    pl.DataFrame(columns).write_csv("in.csv")


def table(text):
    return pl.read_csv(io.StringIO(text))


def test_a_moving_target_with_uneven_shuffled_times_a_gap_and_a_sentinel(latens):
    random = np.random.default_rng(0)
    times = random.exponential(size=120).cumsum().round(3)
    truth = lt.constant_velocity(0.02, axes=2).replace(initial_mean=[0, 0, 30, 0])
    drawn = truth.sample(120, 1, times=times)
    y, order = drawn.observations.copy(), random.permutation(120)
    y[30, 0], y[50, 1] = np.nan, -9999
    write(time=times[order], x=y[order, 0], y=y[order, 1])
    said = latens("track", "in.csv", "--band", "95", "--steps", "3")
    assert f"-9999 in row {2 + np.argmax(order == 50)}" in said
    assert "one step" not in said

    track = pl.read_csv("in-track/track.csv")
    assert track["time"].to_list() == times[order].tolist()
    assert track.filter("y_outlier")["y"].to_list() == [-9999]
    y[50, 1] = np.nan
    expected = lt.load("in-track/model.json").smooth(y, times=times)
    np.testing.assert_allclose(track["x_estimate"], expected.means[order, 0], atol=1e-4)
    np.testing.assert_allclose(
        track["y_high"], expected.signal.quantile(0.975)[order, 1], atol=1e-4
    )
    assert abs(track["x_rate"].to_numpy() - drawn.states[order, 2]).max() < 1
    assert pl.read_csv("in-track/forecast.csv")["ahead"].to_list() == [1, 2, 3]
    assert "The path" in Path("in-track/report.html").read_text()


def every(start, step, form):
    dates = pl.select(pl.lit(start).str.to_datetime()).to_series().new_from_index(0, 61)
    dates = dates.dt.offset_by(pl.Series([f"{n * step[0]}{step[1]}" for n in range(61)]))
    return dates.dt.to_string(form)


@pytest.mark.parametrize(
    ("start", "step", "forms"),
    [
        ("2020-01-31", (1, "mo"), {"date": "%Y-%m-%d"}),
        ("2020-01-01", (1, "mo"), {"year": "%Y", "month": "%b"}),
        ("2020-01-01", (3, "mo"), {"quarter": "%YQ%q"}),
        ("1900-01-01", (1, "y"), {"date": "%d.%m.%Y"}),
        ("2020-01-01", (1, "d"), {"date": "%Y%m%d"}),
        ("2020-01-01", (1, "h"), {"date": "%Y-%m-%d", "time": "%H:%M"}),
        ("2020-01-01", (6, "h"), {"time": "%Y-%m-%dT%H:%M:%S+05:30"}),
        ("2020-01-01 23:30:00", (1, "m"), {"time": "%H:%M:%S"}),
        ("2020-01-01", (100, "ms"), {"time": "%Y-%m-%d %H:%M:%S%.3f"}),
    ],
)
def test_even_calendars_are_even_and_go_on_as_they_are_written(latens, start, step, forms):
    cells = {name: every(start, step, form) for name, form in forms.items()}
    write(**{name: own[:60] for name, own in cells.items()}, v=WALK)
    latens("track", "in.csv", *QUICK)
    ahead = pl.read_csv("out/forecast.csv", infer_schema=False)
    assert [ahead[name][0] for name in cells] == [own[60] for own in cells.values()]
    plain = lt.local_level().fit(WALK).model.forecast(WALK, 10).observations
    np.testing.assert_allclose(ahead["v_sd"].cast(float), plain.variances[:, 0] ** 0.5, rtol=1e-3)


def test_months_begin_by_the_local_clock(latens):
    dates = every("2020-01-01", (1, "mo"), "%F").str.to_datetime()
    cells = dates.dt.replace_time_zone("Europe/Berlin").dt.to_string("%FT%T%:z")
    write(time=cells[:60], v=WALK)
    latens("track", "in.csv", *QUICK)
    assert pl.read_csv("out/forecast.csv")["time"][0] == cells[60]
    assert lt.load("out/model.json").process_noise == pytest.approx(
        lt.local_level().fit(WALK).model.process_noise, rel=1e-3
    )


def test_a_constant_is_its_own_forecast(latens):
    write(t=range(20), v=[5] * 20)
    assert "v is constant" in latens("track", "in.csv", "--out", "out")
    assert pl.read_csv("out/forecast.csv").row(0) == (20, 1, 5, 0, 5, 5)


def test_several_series_of_whole_numbers_with_names_that_stay_text(latens):
    name = "<script>"
    write(site=["=a", "b"] * 30, t=np.repeat(range(30), 2), **{name: (10 * WALK).astype(int)})
    latens("track", "in.csv", "--steps", "1", *QUICK)
    assert pl.read_csv("out/forecast.csv").select("site", "t").rows() == [("'=a", 30), ("b", 30)]
    assert Path("out/report.html").read_text().count(name) == 1


def test_a_season_is_reported_and_plain_noise_is_not(latens):
    noise = np.random.default_rng(0).normal(size=(2, 240))
    write(sales=5 * np.sin(np.arange(240) * np.pi / 6) + noise[0], other=noise[1])
    said = latens("track", "in.csv", "--steps", "2", *QUICK)
    assert "sales, by steps ahead" in Path("out/report.html").read_text()
    assert "sales: The model misses a cycle or season of about 12 rows" in said
    assert "other:" not in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--columns", "empty"), "'empty' has too few values"),
        (("--columns", "word"), "row 2, column 'word': 'a' is not a measurement"),
        (("--band", "0.9"), "per cent"),
        (("--noise", "loud"), "--noise must be"),
        (("--noise", "w=1"), "noise names 'w'"),
        (("--steps", "1000000000"), "lower --steps"),
    ],
)
def test_refusals_write_nothing(latens, arguments, message):
    write(v=WALK, empty=[None] * 60, word=["a", "b", "b"] * 20)
    assert message in latens("track", "in.csv", *arguments, fails=True)
    assert not Path("in-track").exists()


def test_the_input_is_never_replaced(latens):
    pl.DataFrame({"v": WALK}).write_csv("track.csv")
    assert "replace the input" in latens("track", "track.csv", "--out", ".", fails=True)


@pytest.mark.parametrize("step", [(7, "d"), (1, "mo")])
def test_apply_and_a_resumed_stream_agree_with_track(latens, step):
    kept = np.arange(60) % 7 != 3
    write(date=every("2020-01-31", step, "%Y-%m-%d")[:60].filter(kept), v=WALK[kept])
    latens("track", "in.csv", *QUICK)
    apply = ("apply", "out/model.json")
    smoothed, ahead = (
        table(latens(*apply, "in.csv", *own)) for own in ([], ["--mode", "forecast"])
    )
    np.testing.assert_allclose(
        smoothed["mean_v"], pl.read_csv("out/track.csv")["v_estimate"], atol=1e-4
    )
    assert ahead["date"].equals(pl.read_csv("out/forecast.csv")["date"])
    np.testing.assert_allclose(ahead["sd_v"], pl.read_csv("out/forecast.csv")["v_sd"], atol=1e-4)

    header, *lines = Path("in.csv").read_text().splitlines(keepends=True)
    options = ("--stream", "--lag", "2", "--state", "state.json")
    halves = [
        latens(*apply, *options, piped=header + "".join(own)) for own in (lines[:20], lines[20:])
    ]
    streamed, filtered = (
        pl.concat(map(table, halves)),
        table(latens(*apply, "in.csv", "--mode", "filter")),
    )
    for name in ("mean_level", "sd_level", "surprise"):
        np.testing.assert_allclose(streamed[name], filtered[name], atol=2e-6)
    assert streamed["lagged_mean_level"][-1] == pytest.approx(smoothed["mean_v"][-3])

    assert "row 3: time goes back" in latens(
        *apply, "--stream", piped=header + lines[1] + lines[0], fails=True
    )
    assert "--date-format" in latens(*apply, "--stream", piped="date,v\n1/2/2020,1\n", fails=True)
    write(t=range(60), v=WALK)
    assert "had dates for times" in latens(*apply, "in.csv", fails=True)


def test_a_switching_model(latens):
    model = lt.SwitchingGaussian({"calm": lt.local_level(0.01), "jump": lt.local_level(100)})
    lt.save(model, "m.json")
    write(v=WALK)
    np.testing.assert_allclose(
        table(latens("apply", "m.json", "in.csv"))["p_jump"], model.smooth(WALK).probs[:, 1]
    )
    streamed = table(latens("apply", "m.json", "in.csv", "--stream", "--lag", "1"))
    np.testing.assert_allclose(streamed["mean_level"], model.filter(WALK).means[:, 0])
    assert len(table(latens("apply", "m.json", "in.csv", "--mode", "forecast"))) == 10
    drawn = table(latens("sample", "m.json", "--seed", "1"))
    np.testing.assert_allclose(drawn["y"], model.sample(100, 1).observations[:, 0])
    assert set(drawn["mode"]) == {"calm", "jump"}
    assert "--paths" in latens("apply", "m.json", "in.csv", "--paths", "2", fails=True)
    assert "no actions" in latens("sample", "m.json", "--actions", "a", fails=True)
    assert "not an HMM" in latens("fit", "in.csv", "--start", "m.json", fails=True)


def test_a_model_with_a_control(latens):
    lt.save(lt.LinearGaussian(1, 1, 1, 1, 0, 1, control=10, inputs="u", columns="v"), "m.json")
    write(v=[0, 10, 30], u=[0, 1, 2])
    for options in ([], ["--stream"]):
        found = table(latens("apply", "m.json", "in.csv", *options))
        np.testing.assert_allclose(found["mean_x"], [0, 10, 30], atol=1e-9)
    forecast = ("apply", "m.json", "in.csv", "--mode", "forecast")
    assert table(latens(*forecast, "--inputs", "in.csv"))["mean_v"].to_list() == [30, 40, 60]
    assert "needs --inputs" in latens(*forecast, fails=True)
    assert table(latens("sample", "m.json", "--inputs", "in.csv"))["u"].to_list() == [0, 1, 2]


def test_commands_for_hmms_do_not_load_the_gaussian_filters():
    code = "import sys, latens.cli.fitting, latens.cli.applying, latens.cli.streaming;"
    code += "sys.exit('latens.kalman' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
