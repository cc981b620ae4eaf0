"""Small inputs of the kinds that HMM libraries get wrong. S is sticky, and L left-to-right."""

from decimal import Decimal

import numpy as np
import pytest
from models import STICKY, agreement, sticky, two_levels
from numpy.testing import assert_allclose

import latens as lt

Z, X = two_levels()


def normal(*means):
    return lt.Gaussian(means, variances=[1, 1])


def one_way(emission):
    return lt.HMM([1, 0], [[0.9, 0.1], [0, 1]], emission)


def test_the_student():
    model = lt.HMM([1, 0], [[0.8, 0.2], [0.3, 0.7]], lt.Categorical([[0.4, 0.6], [0.8, 0.2]]))
    y = [None, 0, 0]
    assert model.filter(y).probs[1:, 0].round(2).tolist() == [0.67, 0.46]
    assert model.smooth(y).probs[1, 0].round(2) == 0.59


def test_a_gap():
    posterior = sticky(normal(0, 3)).smooth([0, np.nan, 3])
    assert_allclose(posterior.log_likelihood, -4.149296, atol=1e-6)
    assert_allclose(posterior.probs[:, 0], [0.953937, 0.5, 0.046063], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (one_way(normal(0, 10)), [0, 10, 0, 0], -53.991836),
        (one_way(normal(0, 40)), [0, 40, 0, 0], -803.991836),
        (one_way(normal(0, 40)), [40, 40], -804.140462),
        (sticky(normal(0, 3)), [0, 100, 3], -4710.261382),
        (sticky(normal(0, 3)), lt.Sequences([[0, 1, 3], []]), -6.059969),
    ],
)
def test_zeros_outliers_and_empty_sequences(model, y, expected):
    assert_allclose([model.log_likelihood(y), model.smooth(y).log_likelihood], expected, atol=1e-6)


@pytest.mark.parametrize("far", [10, 40])
def test_a_state_that_seemed_lost_comes_back(far):
    model, y = one_way(normal(0, far)), [0, far, 0, 0]
    assert model.viterbi(y).states.tolist() == [0] * 4
    assert_allclose(model.smooth(y).probs[:, 0], 1)
    assert_allclose(model.smooth(y, pairwise=True).pairwise[:, 0, 0], 1)


def test_impossible_evidence():
    model, y = sticky(lt.Categorical([[0.8, 0.2, 0], [0.3, 0.7, 0]])), [0, 2, 1]
    assert model.log_likelihood(y) == -np.inf
    for verb in (model.smooth, model.viterbi, model.sample_posterior):
        with pytest.raises(lt.ImpossibleEvidenceError, match="step 1"):
            verb(y)


@pytest.mark.parametrize("symbol", [2, -1, 0.5, "0"])
def test_an_unknown_symbol(symbol):
    with pytest.raises(lt.DataError, match=f"step 1: the symbol {symbol!r}"):
        sticky(lt.Categorical(STICKY)).log_likelihood([0, symbol, 1])


@pytest.mark.parametrize("row", [[1.2, -0.2], [0.9, 0.9], [0, 0]])
def test_a_bad_transition_row(row):
    with pytest.raises(lt.ModelError, match="transition row 1"):
        lt.HMM([0.5, 0.5], [[0.9, 0.1], row], normal(0, 3))


def test_a_million_steps():
    model = sticky(lt.Categorical(np.full((2, 2), 0.5)))
    assert_allclose(model.log_likelihood(np.zeros(10**6, int)), -(10**6) * np.log(2), rtol=1e-13)


def test_a_state_seen_only_at_the_last_step():
    y = np.append(X[:50], 50)
    for model in (lt.fit_hmm(y, 2).model, sticky(normal(0, 50)).fit(y).model):
        assert_allclose(model.transition.sum(1), 1)
        assert model.emission.variances.min() > 1e-3
        assert np.isfinite(model.log_likelihood([50.3, 0, 49.8, 50]))


@pytest.mark.parametrize("seed", range(20))
def test_six_levels_from_every_seed(seed):
    states = np.tile(np.repeat(np.arange(6), 25), 3)
    y = 6 * states + np.random.default_rng(seed).normal(size=len(states))
    assert agreement(lt.fit_hmm(y, 6, rng=seed).model.viterbi(y).states, states) > 0.99


@pytest.mark.parametrize("n_states", [2, "auto"])
@pytest.mark.parametrize("y", [X * 1e-4, X + 1e8, X * 1e-120, X * 1e120, X - 1e13])
def test_units_and_offset_change_nothing(y, n_states):
    assert lt.fit_hmm(y, n_states).model.viterbi(y).states.tolist() == Z.tolist()


@pytest.mark.parametrize("covariance", ["full", "auto"])
@pytest.mark.parametrize("n_states", [2, "auto"])
@pytest.mark.parametrize("y", [np.c_[X, np.ones(200)], np.c_[X, X] * 1e7, np.c_[X, 0 * X, 3 - X]])
def test_constant_and_repeated_columns(y, n_states, covariance):
    model = lt.fit_hmm(y, n_states, covariance=covariance).model
    assert model.viterbi(y).states.tolist() == Z.tolist()


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float32, object, Decimal])
def test_the_dtype_changes_nothing(dtype):
    y = np.round(100 * X + 1000)
    typed = list(map(Decimal, y)) if dtype is Decimal else y.astype(dtype)
    assert lt.fit_hmm(typed).log_likelihood == lt.fit_hmm(y).log_likelihood


def test_the_global_seed_changes_nothing():
    fits = []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        fits.append(lt.fit_hmm(X, 3, rng=7))
    assert fits[0].history.tolist() == fits[1].history.tolist()
    assert fits[0].model.emission.means.tolist() == fits[1].model.emission.means.tolist()


def test_one_iteration_has_not_converged():
    assert not lt.fit_hmm(X, 2, max_iter=1).converged
    assert not sticky(normal(0, 5)).fit(X, max_iter=1).converged
    assert sticky(normal(0, 5)).fit(X).converged
