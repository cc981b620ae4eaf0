import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import latens as lt
from latens.hdp import gibbs
from latens.hdp.fit import _consensus

pytestmark = pytest.mark.filterwarnings("ignore::latens.SamplingWarning")
QUICK = {"sweeps": 40, "runs": 2}
TRUTH = np.random.default_rng(0).integers(3, size=30).repeat(25)


def hamming(states, truth=TRUTH):
    overlaps = pd.crosstab(states, truth).to_numpy()
    return 1 - overlaps[linear_sum_assignment(overlaps, maximize=True)].sum() / len(truth)


def levels(seed=1):
    return 5.0 * TRUTH + np.random.default_rng(seed).normal(size=len(TRUTH))


def sticky(emission, stay=0.98):
    size = emission.n_states
    return lt.HMM(np.full(size, 1 / size), stay * np.eye(size) + (1 - stay) / size, emission)


_TURN = np.array([[0.6, -0.7], [0.7, 0.6]])
EMISSIONS = {
    "gaussian": lt.Gaussian(5.0 * np.indices((3, 4)).reshape(2, -1).T, 1.0),
    "poisson": lt.Poisson([[1, 9], [9, 1], [9, 9], [25, 3]]),
    "categorical": lt.Categorical(0.8 * np.eye(4) + 0.05, list("acgt")),
    "autoregressive": lt.Autoregressive([_TURN, _TURN.T, -0.9 * np.eye(2)], variances=1.0),
}


@pytest.mark.parametrize("method", ["gibbs", "variational"])
@pytest.mark.parametrize("name", EMISSIONS)
def test_the_states_and_their_number_are_found(name, method):
    truth = sticky(EMISSIONS[name], 0.99 if name == "categorical" else 0.97)
    sample = truth.sample(3000, rng=1)
    fit = lt.fit_hdp_hmm(
        sample.observations, name, method=method, **QUICK if method == "gibbs" else {}
    )
    assert fit.n_states == max(fit.n_states_probs, key=fit.n_states_probs.get) == truth.n_states
    assert sum(fit.n_states_probs.values()) == pytest.approx(1, abs=1e-4)
    best = hamming(truth.smooth(sample.observations).states, sample.states)
    assert hamming(fit.states, sample.states) < best + 0.006
    assert fit.weight == 1
    fresh = truth.sample(3000, rng=2).observations
    assert fit.model.log_likelihood(fresh) > truth.log_likelihood(fresh) - 0.04 * 3000
    assert (fit.model.smooth(sample.observations).states == fit.states).mean() > 0.99
    assert method == "gibbs" or (np.diff(fit.history) > 0).all()


def test_states_that_differ_mostly_in_their_moves_are_told_apart():
    moves = np.zeros((6, 6))
    moves[np.arange(6), [1, 2, 0, 4, 5, 3]] = [1, 1, 0.9, 1, 1, 0.9]
    moves[2, 3] = moves[5, 0] = 0.1
    truth = lt.HMM(np.full(6, 1 / 6), moves, lt.Gaussian([0, 10, 20, 30, 10.5, 40], 1.0))
    sample = truth.sample(1500, rng=0)
    assert hamming(lt.fit_hdp_hmm(sample.observations, **QUICK).states, sample.states) < 0.01


def test_defaults_raise_no_doubt_on_clear_data_and_the_model_is_ordinary(tmp_path):
    fit = lt.fit_hdp_hmm(levels())
    assert fit.converged
    assert fit.n_states_probs[3] > 0.9
    assert fit.model.emission.means == pytest.approx([0, 5, 10], abs=0.2)
    assert fit.model.emission.variances == pytest.approx([1, 1, 1], abs=0.2)
    assert fit.draws["kappa"].mean() > 10 * fit.draws["alpha"].mean()
    lt.save(fit.model, tmp_path / "model.json")
    assert lt.load(tmp_path / "model.json").log_likelihood(levels()) == fit.log_likelihood
    assert "Number of states: 3" in repr(fit)
    assert len(fit.plot().axes) == 2


def test_a_state_for_stray_rows_is_left_out_of_the_model():
    fit = lt.fit_hdp_hmm(levels(), **QUICK)

    def stray(state, rng, temperature):
        states = fit.states.astype(np.uint8)
        states[rng.integers(len(states))] = 3
        return {"states": states, "n_states": 4, "log_joint": 0.0}

    draws = lt.mcmc.run(lt.mcmc.Moves(lambda rng: {}, [stray]), sweeps=20)
    found = _consensus(fit._problem, draws, np.random.default_rng(0))
    assert (found.n_states_probs, found.estimate.n_states) == ({4: 1.0}, 3)


def test_doubt_about_the_number_shows():
    y = np.repeat([0, 1.3], 12) + np.random.default_rng(3).normal(size=24)
    shares = lt.fit_hdp_hmm(y).n_states_probs
    assert min(shares[1], shares[2]) > 0.05


@pytest.mark.parametrize("options", [QUICK | {"sweeps": 200}, {"method": "variational"}])
def test_drawn_paths_and_models_spread_as_the_posterior_does(options):
    y = levels() * 0.6 + np.random.default_rng(5).normal(size=len(TRUTH)) * 0.8
    fit = lt.fit_hdp_hmm(y, **options)
    paths = fit.paths(200)
    assert abs((paths[:, :, None] == np.arange(3)).mean(0) - fit.probs).max() < 0.15
    models = [model for model in fit.models(200) if model.n_states == 3]
    lowest = [model.emission.means.min() for model in models]
    assert np.std(lowest) == pytest.approx((TRUTH == 0).sum() ** -0.5, rel=0.25)


@pytest.mark.parametrize("emission", ["gaussian", "autoregressive"])
def test_units_offsets_and_threads_change_nothing(emission, monkeypatch):
    y = np.column_stack([levels(), levels(2) - 0.8 * levels()])
    plain = lt.fit_hdp_hmm(y, emission, **QUICK)
    monkeypatch.setenv("LATENS_THREADS", "1")
    np.testing.assert_array_equal(lt.fit_hdp_hmm(y, emission, **QUICK).probs, plain.probs)
    moved = lt.fit_hdp_hmm(y * [1e-9, 1e6] + [1e-4, -1e9], emission, **QUICK)
    assert hamming(moved.states, plain.states) < 0.003
    assert hamming(plain.states) < 0.01
    scored = len(y) - plain.model.emission.memory
    assert moved.log_likelihood + scored * np.log(1e-3) == pytest.approx(
        plain.log_likelihood, abs=1
    )


def _with_gaps(y):
    y = np.column_stack([y, y + levels(2)])
    y[np.random.default_rng(0).random(y.shape) < 0.25] = np.nan
    return y


AWKWARD = {
    "rounded": lambda y: np.round(y / 2),
    "noise-free": lambda y: 1.5 * TRUTH,
    "a constant column": lambda y: np.column_stack([y, np.ones(len(y))]),
    "a repeated column": lambda y: np.column_stack([y, 2 * y]),
    "gaps": _with_gaps,
    "short and empty sequences": lambda y: lt.Sequences([y[:0], *y.reshape(-1, 5)]),
    "spread alone": lambda y: (y - 5 * TRUTH) * 20.0**TRUTH,
}


@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_data(change):
    fit = lt.fit_hdp_hmm(AWKWARD[change](levels()), **QUICK)
    assert fit.n_states == 3
    assert hamming(fit.states) < 0.02


@pytest.mark.parametrize("emission", ["gaussian", "autoregressive"])
def test_a_wild_value_spoils_no_other_state(emission):
    y = levels()
    y[400] = 1e9
    assert hamming(lt.fit_hdp_hmm(y, emission, **QUICK).states) < 0.01


@pytest.mark.parametrize("y", [np.ones(50), [2.5], np.random.default_rng(0).normal(size=2000)])
def test_one_state_is_an_answer(y):
    assert lt.fit_hdp_hmm(y, **QUICK).n_states == 1


def test_smooth_noise_earns_fewer_states_by_default():
    y = 8.0 * TRUTH + lfilter([0.6], [1, -0.7], levels() - 5 * TRUTH)
    fit = lt.fit_hdp_hmm(y, **QUICK)
    assert (fit.n_states, fit.weight < 0.5) == (3, True)
    assert "correlation" in repr(fit)
    assert lt.fit_hdp_hmm(y, weight=1, **QUICK).n_states > 4


def test_a_frame_of_mixed_columns_comes_back_lined_up():
    counts = np.random.default_rng(0).poisson(1 + 3 * TRUTH)
    table = pd.DataFrame({"a": levels(), "b": np.array(list("xyz"))[TRUTH], "c": counts})
    table.index = table.index[::-1]
    fit = lt.fit_hdp_hmm(table, "auto", **QUICK)
    assert {type(part) for part in fit.model.emission.parts} == {
        lt.Gaussian,
        lt.Categorical,
        lt.Poisson,
    }
    assert fit.model.columns == ("a", "b", "c")
    assert fit.to_frame().index.equals(table.index)
    assert fit.to_frame()["state"].tolist() == TRUTH.tolist()


def test_the_limit_on_states_holds_and_is_mentioned():
    fit = lt.fit_hdp_hmm(levels(), max_states=2, weight=1, **QUICK)
    assert fit.draws["n_visited"].max() == 2
    assert "limit of 2" in repr(fit)


def test_an_interrupted_run_keeps_its_draws_and_resumes_exactly(tmp_path, monkeypatch):
    y, options = _with_gaps(levels()), {"sweeps": 60, "runs": 1, "anneal": 3}
    whole, step, calls = lt.fit_hdp_hmm(y, **options), gibbs.Gibbs.step, []

    def interrupted(*given):
        calls.append(1)
        if len(calls) == 45:
            os.kill(os.getpid(), signal.SIGINT)
        return step(*given)

    monkeypatch.setattr(gibbs.Gibbs, "step", interrupted)
    cut = lt.fit_hdp_hmm(y, checkpoint=tmp_path / "run", **options)
    assert (cut.draws.interrupted, cut.draws.shape, cut.n_states) == (True, (1, 15), 3)
    resumed = lt.fit_hdp_hmm(y, checkpoint=tmp_path / "run", **options)
    assert len(calls) == 60
    np.testing.assert_array_equal(resumed.draws["log_joint"], whole.draws["log_joint"])
    assert (resumed.log_likelihood, resumed.notes) == (whole.log_likelihood, whole.notes)
    with pytest.raises(lt.ModelError, match="data or model"):
        lt.fit_hdp_hmm(y[::-1], checkpoint=tmp_path / "run", **options)


def test_no_time_at_all_still_gives_a_model_and_says_so():
    with pytest.warns(lt.SamplingWarning, match="before its first draw"):
        assert lt.fit_hdp_hmm(levels(), seconds=0).states.shape == TRUTH.shape
    with pytest.warns(lt.SamplingWarning, match="Time ran out"):
        fit = lt.fit_hdp_hmm(levels(), seconds=0, method="variational")
    assert (fit.weight, fit.converged) == (1, False)


@pytest.mark.parametrize(("n_states", "n_symbols"), [(4, 5), (8, 4)])
def test_symbols_that_switch_fast_are_grouped_by_their_neighbours(n_states, n_symbols):
    rng = np.random.default_rng(2)
    symbols = lt.Categorical(np.repeat(np.eye(n_states), n_symbols, 1) / n_symbols)
    moves = rng.dirichlet(np.ones(n_states), n_states)
    sample = lt.HMM(np.full(n_states, 1 / n_states), moves, symbols).sample(5000, rng)
    fit = lt.fit_hdp_hmm(sample.observations, "categorical", method="variational")
    assert hamming(fit.states, sample.states) < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emission": "gamma"}, "one of"),
        ({"emission": "poisson"}, "not a count"),
        ({"order": 2}, "goes with"),
        ({"emission": "autoregressive", "order": 400}, "at most 200"),
        ({"method": "variational", "sweeps": 9}, "goes with method"),
        ({"method": "em"}, "method must"),
        ({"weight": 0}, "weight must"),
        ({"max_states": 999}, "at most 250"),
        ({"n_states": 3}, "no option 'n_states'"),
        ({"rng": None, "checkpoint": "run"}, "same seed"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lt.LatensError, match=message):
        lt.fit_hdp_hmm(levels(), **options)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    saved = Path(__file__).parents[1] / "fixtures" / "checkpoint_1_hdp.npz"
    (tmp_path / "run").write_bytes(saved.read_bytes())
    y, options = np.repeat([0, 9, 0], 20) + np.sin(np.arange(60.0) ** 2), {"runs": 1, "burn_in": 2}
    fit = lt.fit_hdp_hmm(y, sweeps=8, checkpoint=tmp_path / "run", **options)
    assert fit.states.tolist() == [0] * 20 + [1] * 20 + [0] * 20
    np.testing.assert_array_equal(fit.draws["log_joint"][0, :2], np.load(saved)["draws0_2"])
