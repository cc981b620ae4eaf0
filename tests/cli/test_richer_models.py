import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from models import agreement, sticky
from numpy.testing import assert_allclose

import latens as lt


def table(text):
    return pl.read_csv(io.StringIO(text))


@pytest.fixture
def truth(latens):
    rng = np.random.default_rng(0)
    states = np.repeat([0, 1] * 8, rng.poisson(20, 16))
    x, n = rng.normal(size=len(states)), len(states)
    shares = np.array([[0.8, 0.2], [0.2, 0.8]])[states]
    columns = {
        "level": 5 * states + x + rng.normal(size=n),
        "size": rng.gamma(9, 0.1 + states) * (rng.random(n) > 0.05),
        "turn": rng.vonmises(3.0 * states, 4),
        "count": rng.poisson(np.exp(1 + 2 * states + x / 4)),
        "hit": rng.binomial(1, shares[:, 1]),
        "x": x,
        "mode": np.where(np.arange(n) % 25 == 0, np.array(["calm", "=wild"])[states], ""),
    }
    draws = dict(zip("ab", rng.multinomial(12, shares).T, strict=True))
    pl.DataFrame(columns | draws).write_csv("rich.csv")
    return states


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--columns level --emission mixture --components 2", "±"),
        ("--columns level --emission student-t", "dof"),
        ("--columns level,count --emission autoregressive --order 2", "lag 2"),
        (
            "--columns size,turn --emission size=gamma,turn=von-mises --covariates x",
            "logistic in x",
        ),
        ("--columns count,hit --emission count=negative-binomial,hit=bernoulli", "bernoulli"),
        ("--columns a,b --emission multinomial --durations poisson", "%"),
        ("--columns level --emission regression --regressors x --covariates x --intervals", " x ±"),
        (
            "--columns count,hit --emission count=poisson-regression,hit=bernoulli-regression "
            "--regressors x",
            "log-odds",
        ),
        ("--columns level --labels mode --criterion held-out", "calm"),
    ],
)
def test_every_kind_of_model_goes_through_every_command(latens, truth, options, shown):
    assert shown in latens("fit", "rich.csv", "--out", "out", "--states", "2", *options.split())
    states = pl.read_csv("out/states.csv")["state"].rank("dense").to_numpy().astype(int)
    assert agreement(states, truth) > 0.93
    assert "nan" not in Path("out/report.html").read_text(encoding="utf-8")
    model = ("out/model.json", "rich.csv")
    filtered, streamed = (
        table(latens("apply", *model, *own)) for own in (["--mode", "filter"], ["--stream"])
    )
    answers = [name for name in filtered.columns if name.startswith(("p_", "surprise"))]
    assert_allclose(streamed[answers], filtered[answers], atol=2e-6)
    assert streamed["state"].equals(filtered["state"])
    coming = ["--inputs", "rich.csv"] if " x" in options else []
    assert len(table(latens("apply", *model, "--mode", "forecast", "--steps", "3", *coming))) == 3
    assert len(table(latens("sample", model[0], "-n", "7", *coming))) == 7
    if coming:
        assert "needs --inputs" in latens("sample", model[0], fails=True)
        Path("next.csv").write_text("day,x\n1,0.5\n2,\n")
        message = latens("apply", *model, "--mode", "forecast", "--inputs", "next.csv", fails=True)
        assert "next.csv: row 3: the input 'x' is missing" in message


def test_intervals_best_paths_and_a_start_with_frozen_parameters(latens):
    lt.save(sticky(lt.Gaussian([0, 4], 2.0)), "start.json")
    fit = ("fit", "data.csv", "--out", "out", "--start", "start.json", "--freeze", "means")
    latens(*fit, "--intervals")
    model, y = lt.load("out/model.json"), pl.read_csv("data.csv")["level"]
    assert model.emission.means.tolist() == [0, 4]
    listed = pl.read_csv("out/parameters.csv").filter(
        pl.col("parameter").str.contains("^(var|mean)")
    )
    assert_allclose(listed["estimate"], model.emission.variances)
    assert "parameters.csv would not describe" in latens(*fit, fails=True)
    paths = table(latens("apply", "out/model.json", "data.csv", "--paths", "3"))
    assert paths["path_3"].to_list() == model.best_paths(y, 3)[2].states.tolist()


def test_minus_one_is_a_label_in_a_file(latens):
    pl.read_csv("data.csv").with_columns(trend=(pl.col("level") - 2.5).sign().cast(int)).write_csv(
        "l.csv"
    )
    latens("fit", "l.csv", "--out", "out", "--labels", "trend")
    assert lt.load("out/model.json").states == ("-1", "1")


def test_left_to_right_and_the_choice_by_held_out_likelihood(latens):
    latens("fit", "data.csv", "--out", "a", "--transitions", "left-to-right")
    assert pl.read_csv("a/states.csv")["state"].to_list() == np.repeat(range(4), 50).tolist()
    assert "Held-out" in latens("fit", "data.csv", "--out", "b", "--criterion", "held-out")
    assert lt.load("b/model.json").n_states == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit rich.csv --emission regression", "go together"),
        ("fit rich.csv --order 2", "goes with the emission"),
        ("fit rich.csv --covariates mode", "is not numbers"),
        ("fit rich.csv --columns x --covariates x", "named twice"),
        ("fit rich.csv --freeze means", "goes with --start"),
        ("fit rich.csv --start m.json --states 2", "--states cannot go with --start"),
        ("apply m.json rich.csv --lag 2", "goes with --stream"),
        ("apply m.json --stream --mode smooth", "cannot go with --stream"),
        ("apply m.json", "name a FILE"),
    ],
)
def test_options_that_do_not_fit_are_refused(latens, truth, arguments, message):
    assert message in latens(*arguments.split(), fails=True)
