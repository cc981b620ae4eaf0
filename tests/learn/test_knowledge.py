"""Labels, priors, allowed moves, intervals, and the choice by held-out likelihood."""

import numpy as np
import pandas as pd
import pytest
import reference
from models import STICKY, agreement, random_data, random_model, sticky, two_levels
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp

import latens as lt

THREE = lt.HMM(np.ones(3) / 3, 0.9 * np.eye(3) + 0.1 / 3, lt.Gaussian([0, 3, 6], 1.0))


def test_labels_keep_only_the_paths_that_agree():
    model = random_model("categorical", "dense", 3, rng := np.random.default_rng(1))
    y, _ = random_data(model, 6, rng)
    paths, scores = reference.enumerate_paths(model, y)
    known = model.viterbi(y).states
    labels, agrees = (
        [None, known[1], -1, np.nan, known[4], None],
        (paths[:, [1, 4]] == known[[1, 4]]).all(1),
    )
    assert model.log_likelihood(y, labels=labels) == pytest.approx(logsumexp(scores[agrees]))
    weights = np.exp(scores[agrees] - logsumexp(scores[agrees]))
    expected = np.einsum("p,ptk->tk", weights, np.eye(3)[paths[agrees]])
    assert_allclose(model.smooth(y, labels=labels).probs, expected, atol=1e-12)


@pytest.mark.parametrize("n_steps", [500, 100_000])
def test_with_every_step_labelled_learning_is_counting(n_steps):
    sample = THREE.sample(n_steps, rng=0)
    y, states, names = sample.observations, sample.states, np.array(["c", "a", "b"])
    model = lt.fit_hmm(y, labels=names[states], prior=0).model
    assert model.states == ("a", "b", "c")
    counts = np.histogram2d(states[:-1], states[1:], 3)[0][[1, 2, 0]][:, [1, 2, 0]]
    assert_allclose(model.transition, counts / counts.sum(1, keepdims=True))
    assert_allclose(model.emission.variances, [y[states == k].var() for k in (1, 2, 0)])


@pytest.mark.parametrize("names", [["off", "low", "high"], [2, 0, 1]])
@pytest.mark.parametrize("shown", [[0, 1, 2], [2]])
def test_a_few_labels_name_the_states(names, shown):
    sample = THREE.sample(900, rng=0)
    truth = np.array(names, object)[sample.states]
    frame = pd.DataFrame({"y": sample.observations, "mode": None})
    for state in shown:
        frame.loc[np.flatnonzero(sample.states == state)[[3, 60]], "mode"] = names[state]
    fit = lt.fit_hmm(frame, labels="mode")
    assert fit.model.n_states == 3
    found = fit.model.viterbi(frame).to_frame()["state"]
    assert (found == truth)[np.isin(sample.states, shown)].mean() > 0.95
    assert fit.log_likelihood == pytest.approx(
        fit.model.log_likelihood(frame, labels=frame["mode"])
    )
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(frame, labels="mode"))
    assert np.nanmax(fit.intervals().errors["means"]) < 0.1


def test_priors_give_the_conjugate_modes():
    y, labels = np.array([1.0, 2, 6, 10, 12]), [0, 0, 0, 1, 1]
    priors = {"means": ([0, 8], 2), "variances": (4, [1, 0]), "transition": (STICKY, 10)}
    model = sticky(lt.Gaussian([0, 9], 1.0)).fit(y, labels=labels, priors=priors, prior=0).model
    assert_allclose(model.emission.means, [9 / 5, 38 / 4])
    scatter = [((y[:3] - 1.8) ** 2).sum() + 2 * 1.8**2, ((y[3:] - 9.5) ** 2).sum() + 2 * 1.5**2]
    assert_allclose(model.emission.variances, [(scatter[0] + 4) / 4, scatter[1] / 2])
    assert_allclose(model.transition, [[11 / 13, 2 / 13], [1 / 11, 10 / 11]])


def test_frozen_groups_rows_and_sparse_matrices():
    _, y = two_levels()
    start = lt.HMM([0.3, 0.7], sparse.csr_array(STICKY), lt.Gaussian([1, 4], 2.0), ["a", "b"])
    found = start.fit(y, frozen={"emission": None, "initial": None, "transition": "b"}).model
    assert found.emission.means.tolist() == [1, 4]
    assert found.initial.tolist() == [0.3, 0.7]
    assert found.transition.toarray()[1].tolist() == STICKY[1]
    assert found.transition[0, 0] > 0.97


@pytest.mark.parametrize(("n_sequences", "size"), [(1, 5), (1, "auto"), (30, 5)])
def test_left_to_right_models_are_found(n_sequences, size):
    rng, levels = np.random.default_rng(0), np.array([3, 0, 6, 0, 3.0])
    sizes = np.array([10, 60, 15, 25, 8]) * (3 if n_sequences == 1 else 1)
    paths = [np.repeat(range(5), rng.poisson(sizes)) for _ in range(n_sequences)]
    data = lt.Sequences([levels[path] + rng.normal(size=len(path)) for path in paths])
    model = lt.fit_hmm(data, size, transitions="left-to-right").model
    assert (model.viterbi(data).states == np.concatenate(paths)).mean() > 0.97
    assert ((model.transition > 0) == np.eye(5) + np.eye(5, k=1)).all()
    assert model.initial[0] == 1


@pytest.mark.parametrize("k", [4, 8])
def test_a_pattern_of_zeros_is_kept_and_matched(k):
    rng = np.random.default_rng(0)
    ring = 0.85 * np.eye(k) + 0.15 * np.roll(np.eye(k), 1, axis=1)
    sample = lt.HMM(np.ones(k) / k, ring, lt.Gaussian(2.5 * rng.permutation(k), 1.0)).sample(
        3000, rng
    )
    model = lt.fit_hmm(sample.observations, transitions=ring > 0).model
    assert ((model.transition > 0) == (ring > 0)).all()
    assert agreement(model.viterbi(sample.observations).states, sample.states) > 0.95


def test_errors_match_the_textbook_ones_where_states_are_known():
    sample = sticky(lt.Gaussian([1e6, 1e6 + 0.1], [1e-6, 4e-6])).sample(2000, rng=0)
    fit = lt.fit_hmm(sample.observations, 2, prior=0)
    intervals, model, counts = fit.intervals(), fit.model, np.bincount(sample.states)
    variances, stays = model.emission.variances, model.transition.diagonal()
    assert_allclose(intervals.errors["means"], np.sqrt(variances / counts), rtol=0.005)
    assert_allclose(intervals.errors["variances"], variances * np.sqrt(2 / counts), rtol=0.005)
    assert_allclose(
        intervals.errors["transition"][:, 0], np.sqrt(stays * (1 - stays) / counts), rtol=0.005
    )
    assert_allclose(
        intervals.upper["means"] - model.emission.means,
        1.95996 * intervals.errors["means"],
        rtol=1e-4,
    )
    assert "means[1]" in repr(intervals)
    assert "variances[0]" in intervals.to_frame()["parameter"]
    held = model.fit(sample.observations, frozen={"means": [0]}).intervals()
    assert held.errors["means"][0] == 0 < held.errors["means"][1]


def test_errors_of_a_regression_on_years_and_of_one_that_is_not_determined():
    rng = np.random.default_rng(0)
    x = np.column_stack([2000 + rng.random(300), rng.normal(size=300)])
    y, design = x @ [2, 1] + rng.normal(size=300), np.column_stack([np.ones(300), x])
    fit = lt.fit_hmm(y, 1, "regression", inputs=x, prior=0)
    errors = fit.intervals().errors
    expected = np.sqrt(fit.model.emission.variances * np.linalg.inv(design.T @ design).diagonal())
    assert_allclose([*errors["intercepts"], *errors["coefficients"][0]], expected, rtol=0.005)
    errors = lt.fit_hmm(y, 1, "regression", inputs=x[:, [0, 1, 1]]).intervals().errors
    assert np.isnan(errors["coefficients"][0]).tolist() == [False, True, True]


def test_a_move_that_was_never_seen_has_a_sensible_interval():
    intervals = lt.fit_hmm(np.repeat([0, 9], 200) + np.tile([-1, 0.5, 1, 0.1], 100), 2).intervals()
    assert intervals.lower["transition"][1, 0] < 1e-4
    assert 2 / 200 < intervals.upper["transition"][1, 0] < 5 / 200


def test_intervals_cover_the_truth():
    true, hits = sticky(lt.Gaussian([0, 2], [1, 1.5])), []
    for seed in range(100):
        intervals = true.fit(true.sample(1000, seed).observations, frozen="initial").intervals()
        for name, (values, *_) in list(true.learnable().items())[1:]:
            hits += (
                ((intervals.lower[name] < values) & (values < intervals.upper[name]))
                .ravel()
                .tolist()
            )
    assert 0.92 < np.mean(hits) < 0.98


def test_held_out_likelihood_finds_the_size_and_the_order():
    fit = lt.cross_validate(THREE.sample(600, rng=0).observations)
    assert fit.model.n_states == 3
    table = fit.to_frame()
    assert (table["held_out"] < table["log_likelihood"]).all()
    assert "held out" in repr(fit)
    true = sticky(lt.Autoregressive([[0.2, 0.6], [0.9, -0.6]], variances=1e-6))
    y = lt.Sequences([true.sample(80, seed).observations for seed in range(12)])
    fit = lt.cross_validate(y, {"order": [1, 2, 4]}, n_states=2, emission="autoregressive")
    assert fit.model.emission.order == 2


def test_the_folds_do_not_fall_in_step_with_a_cycle():
    y = np.repeat([0, 5, 10, 15] * 12, 12) + np.random.default_rng(0).normal(size=576)
    for data in (y, lt.Sequences(np.split(y, 48))):
        assert lt.cross_validate(data, {"n_states": [1, 4]}, restarts=2).model.n_states == 4


def test_minus_one_is_no_label_only_where_that_is_clear():
    states, y = two_levels()
    sparse_labels = np.where(np.arange(200) % 9 == 0, states, -1)
    assert lt.fit_hmm(y, labels=sparse_labels).model.states == (0, 1)
    assert lt.fit_hmm(y, labels=[*(2 * states[:-1] - 1), None]).model.states == (-1, 1)
    assert lt.fit_hmm(y, labels=["a", *[""] * 198, "b"]).model.states == ("a", "b")
    with pytest.raises(lt.DataError, match="-1 could be a state"):
        lt.fit_hmm(y, labels=2 * states - 1)


def test_a_symbol_seen_only_in_a_held_out_fold_is_no_error():
    fit = lt.cross_validate(list("aaaaaaabbbbbbb" * 12 + "c"), {"n_states": [1, 2]})
    assert fit.model.n_states == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: THREE.fit(y, frozen="mean"), "the parameters are .*'means'"),
        (lambda y: THREE.fit(y, frozen={"means": [3]}), "none of the states"),
        (lambda y: THREE.fit(y, frozen={"means": [True, False, True]}), "none of the states"),
        (lambda y: THREE.fit(y, frozen={"initial": [0]}), "only as a whole"),
        (lambda y: THREE.fit(y, priors={"means": [0, 1, 2]}), "must be a tuple"),
        (lambda y: THREE.fit(y, priors={"means": ([0, 1], 1)}), r"values of shape \(3,\)"),
        (lambda y: THREE.fit(y, priors={"variances": (-1, 1)}), "must be positive"),
        (lambda y: THREE.fit(y, priors={"transition": (np.ones(3), 1)}), "sums to 3"),
        (lambda y: THREE.fit(y, labels=[0]), "labels have 1 rows"),
        (lambda y: THREE.fit(y, labels=["x"] * 200), "step 0: the label 'x'"),
        (lambda y: THREE.fit(y).intervals(95), "between 0 and 1"),
        (lambda y: lt.fit_hmm(y, 1, labels=[0, 1] * 100), "2 different labels"),
        (
            lambda y: lt.fit_hmm(y, labels=[0, 1] * 100, transitions="left-to-right"),
            "step 2, given the labels",
        ),
        (lambda y: lt.fit_hmm(y, 3, transitions=np.eye(2)), "transitions has 2"),
        (lambda y: lt.fit_hmm(y, transitions="bakis"), "left-to-right"),
        (lambda y: lt.fit_hmm(y, 2, THREE.emission, covariance="full"), "sets its own"),
        (lambda y: lt.fit_hmm(y, order=2), "goes with the emission 'autoregressive'"),
        (lambda y: lt.fit_hmm(y, emission="student"), "did you mean 'student-t'"),
        (lambda y: lt.fit_hmm(y, emission="regression"), "need"),
        (lambda y: lt.fit_hmm(y, covariates=y), "the values go in inputs"),
        (lambda y: lt.fit_hmm(y, covariates="depth"), "no columns"),
        (lambda y: lt.fit_hmm(y, inputs=y, durations="poisson"), "cannot be combined"),
        (lambda y: lt.cross_validate(y > 2, {"emission": ["poisson", "gaussian"]}), "compared"),
        (lambda y: lt.cross_validate(y, [2, 3]), "candidates must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lt.LatensError, match=message):
        call(two_levels()[1])
