import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from models import STICKY, agreement, sticky, two_levels
from numpy.testing import assert_allclose

import latens as lt

STATES, LEVELS = two_levels()


def table(text):
    return pl.read_csv(io.StringIO(text))


def tags_of(path):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(Path(path).read_text(encoding="utf-8"))
    return tags


def test_fit_apply_and_sample(latens):
    printed = latens("fit", "data.csv", "--out", "out")
    for words in ("Used: level", "t (time)", "Number of states: 2", "Emission: gaussian"):
        assert words in printed
    states, model = pl.read_csv("out/states.csv"), lt.load("out/model.json")
    assert states["state"].to_list() == STATES.tolist()
    assert table(latens("apply", "out/model.json", "data.csv")).equals(states)
    for mode in ("filter", "smooth"):
        probs = table(latens("apply", "out/model.json", "data.csv", "--mode", mode))
        assert_allclose(probs["p_0", "p_1"], getattr(model, mode)(LEVELS).probs, atol=1e-6)
    ahead = table(
        latens("apply", "out/model.json", "data.csv", "--mode", "forecast", "--steps", "3")
    )
    assert_allclose(ahead["mean_level"], model.forecast(LEVELS, 3).means[:, 0])
    latens("sample", "out/model.json", "-n", "50", "--seed", "1", "--out", "new/sample.csv")
    assert_allclose(pl.read_csv("new/sample.csv")["level"], model.sample(50, 1).observations[:, 0])

    tags = tags_of("out/report.html")
    assert sum(tag == "svg" for tag, _ in tags) == 2 + 2 * 2 + 1 + 2
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert not any("nan" in attributes.get("d", "") for _, attributes in tags)


def test_the_bundled_example_finds_the_recessions(latens):
    latens("fit", str(Path(__file__).parents[2] / "examples/us_economy.csv"))
    states = dict(pl.read_csv("us_economy-latens/states.csv")["quarter", "state"].rows())
    assert {states[quarter] for quarter in ("1975Q1", "1982Q1", "2009Q1")} == {0}
    assert {states[quarter] for quarter in ("1965Q2", "1997Q2", "2005Q3")} == {1}


def test_states_line_up_with_shuffled_rows(latens):
    frame = pl.DataFrame({"unit": np.repeat([3, 8], 100), "t": [*range(100)] * 2, "level": LEVELS})
    order = np.random.default_rng(0).permutation(200)
    frame[order].write_csv("data.csv")
    latens("fit", "data.csv", "--by", "unit", "--time", "t", "--states", "2", "--out", "out")
    states = pl.read_csv("out/states.csv")
    assert states["unit", "t", "level"].equals(frame[order])
    assert states["state"].to_list() == STATES[order].tolist()
    assert table(latens("apply", "out/model.json", "data.csv")).equals(states)


def test_symbols_and_actions(latens):
    moves = {"hold": STICKY, "push": [[0.1, 0.9], [0.1, 0.9]]}
    truth = lt.HMM([1, 0], moves, lt.Categorical([[0.8, 0.2, 0], [0, 0.1, 0.9]], ["1", "x", "2"]))
    lt.save(truth, "truth.json")
    latens(
        "sample",
        "truth.json",
        "-n",
        "900",
        "--seed",
        "0",
        "--actions",
        "hold,hold,push",
        "--out",
        "s.csv",
    )
    latens("fit", "s.csv", "--columns", "y", "--action", "action", "--emission", "y=categorical")
    simulated = pl.read_csv("s.csv", infer_schema_length=None)["state"].to_numpy()
    for model in ("truth.json", "s-latens/model.json"):
        decoded = pl.read_csv(
            latens("apply", model, "s.csv", "--columns", "y").encode(), columns=["state"]
        )
        assert agreement(decoded["state"].to_numpy(), simulated) > 0.9


def test_names_stay_text(latens):
    name, symbols = "<img src=x>[bold]\x1b[2J", np.array(["=cmd()", "<script>"])
    pl.DataFrame({name: LEVELS, "@sum": symbols[STATES], "state": LEVELS**2}).write_csv("<b>.csv")
    printed = latens("fit", "<b>.csv", "--out", "out", "--states", "2")
    assert "[bold]\\x1b[2J" in printed
    tags = [tag for tag, _ in tags_of("out/report.html")]
    assert (tags.count("img"), tags.count("b"), tags.count("script")) == (0, 0, 1)
    states = pl.read_csv("out/states.csv")
    assert states.columns[1:4] == ["'@sum", "input_state", "state"]
    assert set(states["'@sum"]) == {"'=cmd()", "<script>"}


@pytest.mark.parametrize(
    "text", ["y\n1.5\n", "y\n" + "2\n" * 30, "y\n" + "a\nb\n" * 20, "y\n1e-20\n\n3e-20\n"]
)
def test_degenerate_files_get_a_report(text, latens):
    Path("data.csv").write_text(text)
    latens("fit", "data.csv", "--out", "out")
    assert len(pl.read_csv("out/states.csv")) == text.count("\n") - 1
    assert ("svg", "img") in [(tag, own.get("role")) for tag, own in tags_of("out/report.html")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nowhere.csv --out out", "nowhere.csv: No such file"),
        ("fit out --out out", "out: Is a directory"),
        ("fit data.csv --out out --states few", "--states must be"),
        ("fit data.csv --out out --states 201", "too few for 201 states"),
        ("fit data.csv --out out --columns levle", "did you mean 'level'"),
        (
            "fit data.csv --out out --emission poisson",
            "row 2, column 'level': 0.12573 is not a count",
        ),
        ("fit data.csv --out out --emission t=poisson", "--emission names 't'"),
        ("fit data.csv --out data.csv", "--out must be a folder"),
        ("fit out/states.csv --out out", "would replace the input"),
        ("apply data.csv data.csv", "not a model file"),
        ("apply out/model.json data.csv --out data.csv", "would replace the input"),
        ("apply out/model.json data.csv --steps 3", "goes with --mode forecast"),
        ("apply out/model.json data.csv --columns t,level", "observes 1 column"),
        ("apply coin.json data.csv --columns t", "row 3: no state"),
        ("sample out/model.json --actions a", "has no actions"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(arguments, message, latens):
    latens("fit", "data.csv", "--out", "out", "--states", "2")
    lt.save(sticky(lt.Poisson([0, 0])), "coin.json")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    error = latens(*arguments.split(), fails=True)
    assert message in error
    assert "\n" not in error
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_apply_groups_rows_as_the_fit_was_told_to(latens):
    pl.DataFrame({"block": np.repeat([0, 1], 100), "level": LEVELS}).write_csv("blocks.csv")
    latens("fit", "blocks.csv", "--by", "", "--states", "2", "--out", "whole")
    latens("fit", "data.csv", "--states", "2", "--out", "plain")
    forecast = ("blocks.csv", "--mode", "forecast", "--steps", "1")
    assert len(table(latens("apply", "whole/model.json", *forecast))) == 1
    # This fit was told nothing, so the labels in a new file are still found.
    assert len(table(latens("apply", "plain/model.json", *forecast))) == 2
