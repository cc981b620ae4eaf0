"""`latens fit --model hdp|factorial`, and the other commands on what they save."""

import io
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import latens as lt
from latens.hdp.gibbs import Gibbs
from latens.report.factorial_summary import Account

HDP = ("fit", "data.csv", "--model", "hdp", "--out", "out")
FACTORIAL = ("fit", "mix.csv", "--model", "factorial", "--out", "out")
QUICK = ("--sweeps", "80", "--runs", "2")
STEPS = np.arange(400)
PUMP, FAN = 5.0 * (STEPS % 70 < 20), 2.0 * (STEPS % 45 < 15)


def table(text):
    return pl.read_csv(io.StringIO(text))


def page():
    return Path("out/report.html").read_text()


@pytest.fixture
def mix(latens):
    noise = np.random.default_rng(0).normal(size=(3, 400)) * [[0.1], [0.1], [0.2]]
    pump, fan = PUMP + noise[0], FAN + noise[1]
    frame = pl.DataFrame({"t": STEPS, "total": 10 + pump + fan + noise[2]})
    frame.write_csv("mix.csv")
    frame.with_columns(pump=pump, fan=fan).write_csv("metered.csv")
    return frame


@pytest.fixture
def saved(mix):
    sticky = [[0.95, 0.05], [0.05, 0.95]]
    model = lt.FactorialHMM(
        [[0.5, 0.5]] * 2,
        [sticky] * 2,
        [[0, 5], [0, 2]],
        1.0,
        offset=10,
        names=["=pump", "state"],
        states=[["-off", "on"], None],
        columns=["total"],
    )
    lt.save(model, "saved.json")
    return model


@pytest.mark.filterwarnings("ignore::latens.errors.SamplingWarning")
def test_hdp_writes_what_the_library_finds(latens):
    printed = latens(*HDP, *QUICK, "--seed", "3")
    y = pl.read_csv("data.csv")["level"]
    fit = lt.fit_hdp_hmm(y, "auto", 3, sweeps=80, runs=2)
    states = pl.read_csv("out/states.csv")
    assert states.columns == [
        "t",
        "level",
        "state",
        *(f"p_{k}" for k in range(fit.n_states)),
        "p_other",
    ]
    assert states["state"].to_list() == fit.states.tolist()
    np.testing.assert_allclose(states.select("^p_.*$").sum_horizontal(), 1, atol=1e-5)
    assert lt.load("out/model.json").log_likelihood(y) == pytest.approx(fit.log_likelihood)
    assert "from 2 runs of 80 sweeps" in printed
    for part in ("each number of states", "drawn from the posterior", "how sure", "(R-hat "):
        assert part in page()
    decoded = table(latens("apply", "out/model.json", "data.csv"))
    assert decoded["state"].to_list() == fit.model.viterbi(y).states.tolist()


def test_hdp_by_variational_search_on_sequences_of_mixed_columns(latens):
    frame = pl.read_csv("data.csv").with_columns(who=pl.col("t") % 2, high=pl.col("t") // 100)
    frame.rename({"high": "<b>"}).write_csv("data.csv")
    given = ("--by", "who", "--columns", "level,<b>", "--emission", "<b>=categorical")
    latens(*HDP, *given, "--method", "variational", "--weight", "1", "--max-states", "2")
    model = lt.load("out/model.json")
    assert (model.n_states, type(model.emission.part_of(1)[0])) == (2, lt.Categorical)
    assert pl.read_csv("out/states.csv")["t"].to_list() == list(range(200))
    assert "R-hat" not in page()
    assert "<b>" not in page()


def test_too_few_draws_are_called_so(latens):
    assert "too few to check them" in latens(*HDP, "--sweeps", "2")
    assert "too few finite draws" in page()


def test_ctrl_c_keeps_the_draws_and_the_checkpoint_resumes_exactly(latens, monkeypatch):
    latens(*HDP[:-1], "whole", *QUICK)
    step, calls = Gibbs.step, iter(range(10_000))

    def interrupted(*arguments):
        if next(calls) == 110:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(Gibbs, "step", interrupted)
    with warnings.catch_warnings(record=True) as escaped:
        printed = latens(*HDP, *QUICK, "--checkpoint", "out/run.npz")
    assert not escaped
    for text in (printed, page()):
        assert text.count("Sampling was interrupted after") == 1
        assert "goes on from the checkpoint" in text
    assert "interrupted" not in latens(*HDP, *QUICK, "--checkpoint", "out/run.npz")
    assert Path("out/states.csv").read_text() == Path("whole/states.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--chains 2", "--chains goes with --model factorial, and not hmm"),
        ("--sweeps 9", "--sweeps goes with --model hdp or factorial"),
        ("--model hdp --states 3", "--states goes with --model hmm or factorial"),
        ("--model hdp --intervals", "--intervals goes with --model hmm"),
        ("--model hdp --method variational --sweeps 9", "--sweeps goes with --method gibbs"),
        ("--model hdp --weight 2", "--weight must be"),
        ("--model hdp --weight much", "--weight must be"),
        ("--model hdp --max-states 999", "--max-states can be at most"),
        ("--model hdp --order 2", "--order goes with"),
        ("--model hdp --emission gamma", "not 'gamma'"),
        ("--model hdp --checkpoint data.csv", "would replace the input"),
        ("--model hdp --checkpoint out/../out/states.csv", "is an output"),
        ("--model hdp --checkpoint out", "is a folder"),
        ("--model hdp --checkpoint mix.csv", "is not a checkpoint"),
        ("--model factorial --emission poisson", "--emission goes with --model hmm or hdp"),
        ("--model factorial --chains 2 --runs 2", "--runs goes with --chains auto"),
        ("--max-chains 3", "--max-chains goes with --model factorial"),
        ("--model factorial --chains 2 --max-chains 3", "--max-chains goes with --chains auto"),
        ("--model factorial --max-chains 99999", "--max-chains can be at most"),
        ("--model factorial --sources ,", "--sources needs the names"),
        ("--model factorial --chains 0", "--chains must be"),
        ("--model factorial --states 3", "give --chains a number"),
        ("--model factorial --states 2,3 --chains 3", "--states has 2 numbers"),
        ("--model factorial --sources a --chains 2", "--chains cannot go with --sources"),
        ("--model factorial --sources a,a", "two sources named 'a'"),
        ("--model factorial --sources kettle", "no column 'kettle'"),
    ],
)
def test_refusals_name_the_option_and_touch_nothing(latens, mix, options, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in latens("fit", "data.csv", "--out", "out", *options.split(), fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_factorial_separates_rows_in_the_files_order(latens, mix):
    mix.with_columns(note=pl.Series(["calm", "wet", "wet", "calm"] * 100)).reverse().write_csv(
        "mix.csv"
    )
    printed = latens(*FACTORIAL, "--chains", "2", "--time", "t")
    assert "note (text)" in printed
    found = pl.read_csv("out/states.csv").reverse()
    np.testing.assert_allclose(found["chain_0"], PUMP, atol=0.2)
    np.testing.assert_allclose(found["p_chain_1=1"], FAN / 2, atol=0.05)
    assert found["state"].to_list() == [f"{a / 5:g}|{b / 2:g}" for a, b in np.c_[PUMP, FAN]]
    row = next(line for line in printed.splitlines() if "chain_0" in line).split()
    assert row[4:7] == ["30.0%", "6", "20.0"]
    assert float(row[7][:-1]) == pytest.approx(100 * PUMP.var() / mix["total"].var(), abs=2)
    again = table(latens("apply", "out/model.json", "mix.csv", "--mode", "smooth")).reverse()
    np.testing.assert_allclose(again["chain_0"], found["chain_0"], atol=0.01)


def test_sources_that_cancel_each_other_are_doubted(mix, saved):
    assert not Account(saved.smooth(mix["total"])).doubts()
    rivals = saved.replace(means=[[0, 50], [0, -45]])
    assert "cancel each other" in Account(rivals.smooth(10 + PUMP)).doubts()[0]


def test_varying_sources_neither_hide_a_poor_fit_nor_show_rounding(mix, saved):
    varying = saved.replace(noise=0, state_noise=[1, 1], offset=0)
    account = Account(varying.smooth(mix["total"]))
    assert not account.residuals.any()
    assert float(account.describe().split("%")[0].split()[-1]) > 100


def test_a_long_report_stays_small(latens):
    steps = np.arange(30_000)
    total = 5.0 * (steps % 70 < 20) + np.random.default_rng(0).normal(size=len(steps))
    total[100:200] = np.nan
    pl.DataFrame({"<i>": total, "t": steps}).fill_nan(None).write_csv("mix.csv")
    latens(*FACTORIAL, "--chains", "1")
    assert len(page()) < 400_000
    assert "close up" in page()
    assert "<i>:" not in page()
    assert "&lt;i&gt;: left unexplained" in page()


@pytest.mark.parametrize("sources", ["pump,fan", "pump/model.json,fan"])
def test_known_sources_are_composed_and_separate_a_total_alone(latens, mix, sources):
    latens("fit", "metered.csv", "--columns", "pump", "--states", "2", "--out", "pump")
    given = ("--model", "factorial", "--columns", "total", "--sources", sources)
    latens("fit", "metered.csv", *given, "--out", "out")
    assert lt.load("out/model.json").names == ("pump", "fan", "remainder")
    assert "input_fan" in pl.read_csv("out/states.csv").columns
    found = table(latens("apply", "out/model.json", "mix.csv"))
    np.testing.assert_allclose(found.select("pump", "fan"), np.c_[PUMP, FAN], atol=0.5)


def test_sources_with_awkward_names_and_contents(latens, mix):
    more = {"remainder": "pump", "idle": pl.lit(0.0), "ahead": pl.col("t") // 200}
    pl.read_csv("metered.csv").with_columns(**more, note=pl.lit("x")).write_csv("mix.csv")
    given = (*FACTORIAL, "--columns", "total", "--by", "ahead", "--sources")
    assert "as sources must be" in latens(*given, "note", fails=True)
    assert "Sources: remainder, idle." in latens(*given, "remainder,idle")
    assert lt.load("out/model.json").names == ("remainder", "idle", "remainder_")
    assert pl.read_csv("out/states.csv")["idle"].abs().max() < 1e-4
    coming = table(latens("apply", "out/model.json", "mix.csv", "--mode", "forecast"))
    assert coming.columns[:2] == ["input_ahead", "ahead"]


def test_min_noise_holds_the_noise_up(latens, mix, tmp_path):
    latens(*FACTORIAL, "--chains", "1", "--min-noise", "50", "--out", "floored")
    assert lt.load("floored/model.json").noise.min() >= 50**2 * (1 - 1e-9)


def test_max_chains_limits_the_search(latens, mix):
    assert "limit of 1 chain" in latens(*FACTORIAL, *QUICK, "--max-chains", "1")
    assert lt.load("out/model.json").n_chains == 1


def test_a_source_is_never_overwritten(latens, mix):
    latens("fit", "metered.csv", "--columns", "pump", "--states", "2", "--out", "out")
    assert "replace the input" in latens(*FACTORIAL, "--sources", "out/model.json", fails=True)


def test_apply_and_sample_agree_with_the_library(latens, mix, saved):
    y, apply = mix["total"], ("apply", "saved.json", "mix.csv")
    decoded = table(latens(*apply))
    assert decoded.columns == [
        "t",
        "total",
        "state",
        "'=pump",
        "state_",
        "'=pump_state",
        "state_state",
    ]
    assert decoded["state_state"].to_list() == saved.viterbi(y).states[:, 1].tolist()
    assert set(decoded["state"]) == {"on|0", "on|1", "'-off|0", "'-off|1"}
    for mode in ("smooth", "filter"):
        found, wanted = table(latens(*apply, "--mode", mode)), getattr(saved, mode)(y)
        np.testing.assert_allclose(found["p_state=1"], wanted.probs[:, 1, 1], atol=1e-6)
        np.testing.assert_allclose(found["'=pump"], wanted.contributions[:, 0], atol=1e-5)
    ahead = table(latens(*apply, "--mode", "forecast", "--steps", "3"))
    np.testing.assert_allclose(ahead["mean_total"], saved.forecast(y, 3).means[:, 0])
    drawn = table(latens("sample", "saved.json", "-n", "7", "--seed", "1"))
    np.testing.assert_allclose(drawn["total"], saved.sample(7, 1).observations)
    assert "--paths needs an HMM" in latens(*apply, "--paths", "2", fails=True)
    assert "--actions" in latens("sample", "saved.json", "--actions", "a", fails=True)


def test_a_stream_equals_the_filter_and_resumes(latens, saved):
    whole = table(latens("apply", "saved.json", "mix.csv", "--mode", "filter"))[:40]
    header, *rows = Path("mix.csv").read_text().splitlines(keepends=True)
    stream = ("apply", "saved.json", "--stream", "--lag", "2", "--state", "place.json")
    parts = [latens(*stream, piped="".join([header, *own])) for own in (rows[:15], rows[15:40])]
    found = pl.concat(map(table, parts))
    assert found["state"].to_list() == whole["state"].to_list()
    for name in ("'=pump", "p_state=1"):
        np.testing.assert_allclose(found[name], whole[name], atol=1e-5)
    revised = saved.smooth(whole["total"]).probs[-3, 1, 1]
    assert found["lagged_p_state=1"][-1] == pytest.approx(revised, abs=1e-6)


def test_commands_for_hmms_load_neither_model():
    code = "import sys, latens.cli.fitting, latens.cli.applying, latens.cli.streaming;"
    code += "sys.exit(any(f'latens.{n}' in sys.modules for n in ('hdp', 'factorial', 'mcmc')))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_number_of_sources_is_found_by_default(latens, mix):
    printed = latens(*FACTORIAL, *QUICK, "--checkpoint", "out/run.npz")
    assert lt.load("out/model.json").n_chains == 2
    assert "from 2 runs of 80 sweeps" in printed
    assert "each number of sources" in page()
    assert "n_chains: the number of sources" in page()
