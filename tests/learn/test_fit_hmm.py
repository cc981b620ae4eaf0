from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from models import agreement, two_levels
from numpy.testing import assert_allclose

import latens as lt


def simulate(emission, n_steps, seed=0, stay=0.95):
    k = emission.n_states
    truth = lt.HMM(np.ones(k) / k, stay * np.eye(k) + (1 - stay) / k, emission)
    return truth.sample(n_steps, seed)


@pytest.mark.parametrize("seed", range(6))
def test_the_number_of_states_in_wild_units(seed):
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 11), rng.integers(3, 7)
    sample = simulate(lt.Gaussian(5 * rng.normal(size=(k, d)), 1.0), 4000, seed)
    y = sample.observations * 10 ** rng.uniform(-6, 6, d)
    y[rng.random(y.shape) < 0.05 * (seed % 2)] = np.nan
    fit = lt.fit_hmm(y)
    assert fit.model.n_states == k
    assert agreement(fit.model.viterbi(y).states, sample.states) > 0.98
    assert (np.diff(fit.model.emission.means[:, 0]) > 0).all()
    assert fit.converged
    assert_allclose(fit.model.log_likelihood(y), fit.log_likelihood)


@pytest.mark.parametrize("seed", range(4))
def test_noise_has_one_state(seed):
    rng = np.random.default_rng(seed)
    for y in (rng.normal(size=300), rng.poisson(4, 300), rng.choice(list("abc"), 300)):
        assert lt.fit_hmm(y).model.n_states == 1
    assert lt.fit_hmm(rng.normal(size=2000).round(), emission="gaussian").model.n_states == 1


@pytest.mark.parametrize(
    ("emission", "expected"),
    [
        (lt.Poisson([13, 20, 30]), "poisson"),
        (lt.Poisson([0.1, 1.5]), "poisson"),
        (lt.Gaussian([850, 1100], 125.0**2), "gaussian"),
        (lt.Gaussian([100, 104], 1.0), "gaussian"),
        (lt.Gaussian([0, 0], [100, 2500]), "gaussian"),
        (lt.Categorical([[0.45, 0.05, 0.05, 0.45], [0.05, 0.6, 0.05, 0.3]]), "categorical"),
    ],
)
def test_whole_numbers_go_by_the_evidence(emission, expected):
    fit = lt.fit_hmm(simulate(emission, 1500).observations.round().astype(float))
    assert (type(fit.model.emission), fit.model.n_states) == (type(emission), emission.n_states)
    assert fit.notes[0].startswith(f"Emission: {expected}.")


def test_each_column_gets_its_own_family():
    parts = [
        lt.Gaussian([500, 900], 100.0**2),
        lt.Categorical([[0.9, 0.1], [0.3, 0.7]], ["no", "yes"]),
        lt.Poisson([2, 7]),
    ]
    frame = simulate(lt.Product(parts), 1500).to_frame("pandas").drop(columns="state").round()
    model = lt.fit_hmm(frame).model
    assert [type(model.emission.marginal(d)) for d in range(3)] == list(map(type, parts))
    assert model.columns == ("y0", "y1", "y2")
    forced = lt.fit_hmm(frame, 2, ["auto", "auto", "gaussian"]).model
    assert isinstance(forced.emission.marginal(2), lt.Gaussian)


def test_states_that_differ_only_in_correlation():
    covariances = [[[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]]
    sample = simulate(lt.Gaussian(np.zeros((2, 2)), covariances=covariances), 1000)
    model = lt.fit_hmm(sample.observations).model
    assert (model.n_states, model.emission.kind) == (2, "full")
    assert agreement(model.viterbi(sample.observations).states, sample.states) > 0.95


@pytest.mark.parametrize("n_states", ["auto", 4])
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_no_state_collapses_onto_a_coded_value(n_states, covariance):
    y = simulate(lt.Gaussian([[2, 80], [4, 60]], [[0.1, 40], [0.15, 40]]), 300).observations
    coded = np.random.default_rng(0).random(300) < 0.25
    y[coded, 0] = y[coded, 0].round()
    model = lt.fit_hmm(y, n_states, covariance=covariance).model
    assert model.emission.variances[:, 0].min() > 0.05**2


def test_a_state_of_exact_zeros():
    states, y = two_levels()
    y = y * states
    assert lt.fit_hmm(y).model.viterbi(y).states.tolist() == states.tolist()


@pytest.mark.parametrize("first", [0, 77])
@pytest.mark.parametrize("sentinel", [-9999, 1e12])
def test_a_wild_value_gets_a_state_and_spoils_no_other(sentinel, first):
    states, y = two_levels()
    y[first], states[first] = sentinel, 2
    assert agreement(lt.fit_hmm(y).model.viterbi(y).states, states) == 1


@pytest.mark.parametrize("n_states", ["auto", 3])
def test_a_rare_state_in_long_data(n_states):
    sample = simulate(lt.Gaussian([0, 4], 1.0), 60_000)
    y, states = sample.observations, sample.states
    y[30_700:30_760], states[30_700:30_760] = np.random.default_rng(0).normal(12, 1, 60), 2
    model = lt.fit_hmm(y, n_states).model
    assert model.n_states == 3
    assert (model.viterbi(y).states[30_700:30_760] == 2).all()


def test_many_states():
    sample = simulate(lt.Gaussian(8 * np.random.default_rng(0).normal(size=(30, 4)), 1.0), 6000)
    model = lt.fit_hmm(sample.observations, 30, covariance="diagonal").model
    assert agreement(model.viterbi(sample.observations).states, sample.states) > 0.995


def test_actions_get_their_own_transitions():
    moves = {"hold": [[0.95, 0.05], [0.05, 0.95]], "push": [[0.2, 0.8], [0.1, 0.9]]}
    inputs = np.random.default_rng(0).choice(list(moves), 3000)
    y = lt.HMM([1, 0], moves, lt.Gaussian([0, 4], 1.0)).sample(3000, 0, inputs).observations
    model = lt.fit_hmm(y, inputs=inputs).model
    assert model.actions == ("hold", "push")
    assert_allclose(model.transition, list(moves.values()), atol=0.06)


def test_an_executor_changes_nothing():
    _, y = two_levels()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        remote = lt.fit_hmm(y, 3, executor=pool)
    assert remote.history.tolist() == lt.fit_hmm(y, 3).history.tolist()


@pytest.mark.parametrize(
    ("y", "n_states"),
    [
        ([1.5], "auto"),
        ([2.0] * 30, "auto"),
        ([2.0] * 30, 3),
        ([1, 5.5], 2),
        (list("aab"), 3),
        ([0] * 20, "auto"),
        ([np.nan] * 9 + [1.5], 2),
        (lt.Sequences([[1.5], [], [9.0]] * 9), 2),
    ],
)
def test_degenerate_data_gives_a_usable_model(y, n_states):
    fit = lt.fit_hmm(y, n_states)
    assert fit.model.n_states == (1 if n_states == "auto" else n_states)
    assert_allclose(fit.model.log_likelihood(y), fit.log_likelihood, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "no steps"),
        (([np.nan] * 5,), "no values"),
        (([1.0, 2.0], 3), "too few for 3 states"),
        ((np.zeros((2, 300)),), "time is axis 0"),
        ((np.arange(9) * 1e-170,), "rescale it"),
        ((pd.DataFrame({"day": pd.date_range("2020", periods=30).astype(str)}),), "'day' has 30"),
        (([1.0, 2.0], 0), "n_states"),
        (([1.0, 2.0], 10**6), "at most 1000 states"),
        (([1.0, 2.0], 1, "normal"), "emission must be"),
        (([1.0, 2.5], 1, "poisson"), "step 1: 2.5 is not a count"),
        ((pd.DataFrame({"a": [1.0, 2.0, "oops", 3.0]}),), "step 2, column 'a': 'oops'"),
        ((pd.DataFrame({"a": ["1.5", "2", "oops", "3"]}),), "step 2, column 'a': 'oops'"),
        ((pd.DataFrame({"a": [1, 2], "d": pd.date_range("2020", periods=2)}),), "column 'd'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(lt.LatensError, match=message):
        lt.fit_hmm(*arguments)
