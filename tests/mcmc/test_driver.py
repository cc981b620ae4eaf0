import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latens as lt
from latens import mcmc
from latens.mcmc import walker

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint_1.npz"
pytestmark = pytest.mark.filterwarnings("ignore::latens.SamplingWarning")


class Wandering(mcmc.Sampler):
    """A Metropolis walk, with a list that grows and shrinks, and numbers of every kind."""

    def __init__(self, log_density=lambda x: -x * x / 2, on_step=None, identity=""):
        self.log_density, self.on_step, self.identity = log_density, on_step, identity

    def init(self, rng):
        return {"x": rng.normal(0, 8), "n": 0, "small": np.float32(1), "items": np.zeros((0, 2))}

    def step(self, state, rng, temperature):
        if self.on_step:
            self.on_step(state, temperature)
        x = state["x"] + rng.normal(0, 2 * temperature**0.5)
        if mcmc.accepts((self.log_density(x) - self.log_density(state["x"])) / temperature, rng):
            state["x"] = x
        state["n"] += 1
        state["small"] = state["small"] / 3 + state["x"]
        state["items"] = rng.random((rng.integers(3), 2))
        return state


def assert_same(a, b):
    assert (a.sweeps, a.burn_in, a.shape) == (b.sweeps, b.burn_in, b.shape)
    for name in ("x", "n", "small"):
        np.testing.assert_array_equal(a[name], b[name], strict=True)
    for mine, theirs in zip(a.pooled("items"), b.pooled("items"), strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


def two_peaks(x):
    return np.logaddexp(-((x - 6) ** 2) * 2, -((x + 6) ** 2) * 2 - 50)


def test_draws_follow_the_target_and_raise_no_doubt():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        draws = mcmc.run(
            mcmc.Moves(Wandering().init, [Wandering().step, _forget_count]), sweeps=4000
        )
    assert draws.converged
    assert abs(draws["x"].mean()) < 4 / np.sqrt(draws.effective_size["x"])
    assert draws["x"].std() == pytest.approx(1, abs=0.07)
    assert draws["items"].dtype == object
    assert "R-hat" in repr(draws)
    assert list(draws.to_frame("pandas")["name"]) == ["x", "n", "small"]


def _forget_count(state, rng, temperature):
    return state | {"n": 0}


def test_burn_in_and_thinning_keep_the_stated_sweeps():
    draws = mcmc.run(Wandering(), sweeps=20, burn_in=7, thin=3, runs=2)
    assert draws["n"].tolist() == [[9, 12, 15, 18]] * 2


def test_long_or_heavy_runs_thin_themselves(monkeypatch):
    assert mcmc.run(Wandering(), sweeps=5000, runs=1)["n"][0].tolist() == [*range(2504, 5001, 4)]
    monkeypatch.setattr(walker, "MOST_BYTES", 2000)
    assert 16 < mcmc.run(Wandering(), sweeps=1000).shape[1] < 70


def test_threads_change_nothing(monkeypatch):
    results = []
    for threads in ("1", "2"):
        monkeypatch.setenv("LATENS_THREADS", threads)
        results.append(mcmc.run(Wandering(), rng=3, sweeps=300, anneal=5))
    assert_same(*results)
    assert len(np.unique(results[0]["x"][:, -1])) == 4


def test_stuck_runs_are_reported_and_annealing_frees_them():
    with pytest.warns(lt.SamplingWarning, match="runs disagree about .*x"):
        stuck = mcmc.run(Wandering(two_peaks), runs=8)
    assert not stuck.converged
    assert stuck["x"].min() < 0
    assert mcmc.run(Wandering(two_peaks), runs=8, sweeps=8000, anneal=50)["x"].min() > 0


@pytest.mark.parametrize("budget", [{"sweeps": 80}, {"seconds": 0.3}])
def test_temperature_falls_to_one_before_any_draw(budget):
    seen = {}
    sampler = Wandering(on_step=lambda state, heat: seen.update({state["n"] + 1: heat}))
    draws = mcmc.run(sampler, runs=1, anneal=50, **budget)
    assert seen[1] == pytest.approx(50, rel=0.2)
    assert (np.diff(list(seen.values())) <= 0).all()
    assert draws["n"].min() > draws.burn_in > 0
    assert {seen[n] for n in draws["n"][0]} == {1}


@pytest.mark.parametrize("options", [{}, {"thin": 3}, {"anneal": 9, "burn_in": 30}])
def test_a_larger_budget_goes_on_exactly(tmp_path, options):
    calls, file = [], tmp_path / "run.npz"
    mcmc.run(Wandering(), sweeps=2100, checkpoint=file, runs=2, **options)
    counted = Wandering(on_step=lambda *_: calls.append(1))
    resumed = mcmc.run(counted, sweeps=2500, checkpoint=file, runs=2, **options)
    assert len(calls) == 2 * 400
    assert_same(resumed, mcmc.run(Wandering(), sweeps=2500, runs=2, **options))


@pytest.mark.parametrize("when", [20, 150])
def test_ctrl_c_keeps_the_draws_and_the_run_resumes_exactly(tmp_path, when):
    once = [signal.SIGINT]

    def interrupt(state, _):
        if state["n"] == when and once:
            os.kill(os.getpid(), once.pop())

    options = {"sweeps": 200, "runs": 1, "anneal": 4}
    with pytest.warns(lt.SamplingWarning) as caught:
        cut = mcmc.run(Wandering(on_step=interrupt), checkpoint=tmp_path / "run", **options)
    whole = mcmc.run(Wandering(), **options)
    assert cut.interrupted
    assert "interrupted" in str(caught[0].message)
    if when > 100:
        np.testing.assert_array_equal(cut["x"], whole["x"][:, : when + 1 - 100])
    else:
        assert "before its first draw" in cut.warnings[1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same(mcmc.run(Wandering(), checkpoint=tmp_path / "run", **options), whole)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_a_sweep_that_breaks_off_spoils_no_checkpoint(tmp_path, fault):
    def crash(state, _):
        if state["n"] == 170:
            state["x"] = np.nan
            raise fault

    options = {"sweeps": 200, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "runs": 1}
    if fault is KeyboardInterrupt:
        assert mcmc.run(Wandering(on_step=crash), **options).shape == (1, 70)
    else:
        with pytest.raises(fault):
            mcmc.run(Wandering(on_step=crash), **options)
    assert_same(mcmc.run(Wandering(), **options), mcmc.run(Wandering(), sweeps=200, runs=1))
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize(
    ("identity", "options", "reason"),
    [("other", {}, "data or model"), ("", {"rng": 1}, "seed"), ("", {"runs": 2}, "number of runs")],
)
def test_the_checkpoint_of_another_run_is_refused_and_kept(tmp_path, identity, options, reason):
    file = tmp_path / "run"
    mcmc.run(Wandering(), sweeps=10, checkpoint=file)
    saved = file.read_bytes()
    with pytest.raises(lt.ModelError, match=reason):
        mcmc.run(Wandering(identity=identity), sweeps=10, checkpoint=file, **options)
    assert file.read_bytes() == saved


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", FIXTURE.read_bytes()[:900]], ids=len)
def test_other_files_are_not_overwritten(tmp_path, content):
    (tmp_path / "run").write_bytes(content)
    with pytest.raises(lt.ModelFileError, match="not a checkpoint, or is damaged"):
        mcmc.run(Wandering(), checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == content


def test_format_1_resumes(tmp_path):
    (tmp_path / "run").write_bytes(FIXTURE.read_bytes())
    draws = mcmc.run(Wandering(), sweeps=12, burn_in=4, runs=2, checkpoint=tmp_path / "run")
    assert draws["n"].tolist() == [list(range(5, 13))] * 2
    assert draws["x"][0, 0] == np.load(FIXTURE)["draws0_0"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweeps": 10, "burn_in": 10}, "must exceed"),
        ({"chains": 2}, "no option 'chains'.*runs"),
        ({"anneal": 0.5}, "at least 1"),
        ({"seconds": -1}, "seconds"),
        ({"runs": 10**6}, "at most"),
        ({"checkpoint": "no/such/folder/run"}, "does not exist"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lt.ModelError, match=message):
        mcmc.run(Wandering(), **options)


def test_faulty_samplers_are_named():
    with pytest.raises(lt.ModelError, match="must return its state"):
        mcmc.run(mcmc.Moves(lambda rng: {"x": 0}, [lambda *_: None]))
    with pytest.raises(lt.ModelError, match="'x' is 'text'"):
        mcmc.run(mcmc.Moves(lambda rng: {"x": "text"}, []))
    assert "not finite" in mcmc.run(mcmc.Moves(lambda rng: {"x": np.nan}, [])).warnings[0]


def test_the_budget_doubles_while_the_runs_disagree(tmp_path):
    """The count of sweeps never settles, so only the limit ends it."""
    options = {"sweeps": 40, "most_sweeps": 200, "runs": 2}
    whole = mcmc.run(Wandering(), **options)
    assert_same(whole, mcmc.run(Wandering(), sweeps=160, runs=2))
    for reached in (40, 80):
        mcmc.run(Wandering(), sweeps=reached, runs=2, checkpoint=tmp_path / f"{reached}")
        assert_same(mcmc.run(Wandering(), checkpoint=tmp_path / f"{reached}", **options), whole)
    noise = mcmc.Moves(lambda rng: {}, [lambda _, rng, heat: {"x": rng.random()}])
    assert mcmc.run(noise, sweeps=200, most_sweeps=800).sweeps == 200


def test_runs_that_cannot_be_trusted_say_so():
    still = mcmc.run(mcmc.Moves(lambda rng: {"x": 0.0}, []))
    assert (still.converged, "never moved" in still.warnings[0]) == (False, True)
    move = [lambda state, rng, _: state | {"x": rng.random()}]
    assert (
        "field[" in mcmc.run(mcmc.Moves(lambda rng: {"field": rng.random(500)}, move)).warnings[0]
    )
    assert "too few" in mcmc.run(Wandering(), sweeps=10).warnings[0]


def test_runs_do_not_share_the_state_that_they_start_from():
    shared = {"n": np.zeros(1)}
    draws = mcmc.run(mcmc.Moves(lambda rng: shared, [_count_in_place]), sweeps=20)
    assert draws["n"][:, -1, 0].tolist() == [20] * 4


def _count_in_place(state, rng, temperature):
    state["n"] += 1
    return state


@pytest.mark.parametrize(
    "wrap",
    [np.array, pd.Series, pd.DataFrame, list, lambda y: {"y": [y]}, lambda y: lt.Sequences([y])],
)
def test_a_digest_sees_every_value(wrap):
    y = np.zeros(5000)
    changed = np.where(np.arange(5000) == 2500, 1.0, y)
    assert mcmc.digest(wrap(y)) == mcmc.digest(wrap(y.copy())) != mcmc.digest(wrap(changed))
