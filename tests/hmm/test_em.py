import numpy as np
import pytest
from hmmlearn import hmm
from models import FAMILIES, PATTERNS, random_data, random_model, sticky, two_levels
from numpy.testing import assert_allclose
from scipy import sparse

import latens as lt


def peer_of(model):
    emission = model.emission
    options = {"n_components": model.n_states, "init_params": "", "n_iter": 3, "tol": -np.inf}
    if isinstance(emission, lt.Gaussian):
        kind = emission.kind.replace("diagonal", "diag")
        peer = hmm.GaussianHMM(covariance_type=kind, covars_prior=0, covars_weight=0, **options)
        given = emission.parameters()
        peer.means_, peer.covars_ = emission.means, given.get("variances", given.get("covariances"))
        if kind in ("full", "tied"):
            # hmmlearn subtracts the number of columns from this weight.
            peer.covars_weight = emission.n_dims
        peer.covars_weight += kind in ("diag", "spherical")
    elif isinstance(emission, lt.Poisson):
        peer = hmm.PoissonHMM(**options)
        peer.lambdas_ = emission.rates
    else:
        peer = hmm.CategoricalHMM(**options)
        peer.emissionprob_ = emission.probs
    peer.startprob_, peer.transmat_ = model.initial, model.transition
    return peer


@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_maximum_likelihood_steps_match_hmmlearn(family):
    rng = np.random.default_rng(0)
    model = random_model(family, "dense", 5, rng)
    if family == "categorical":
        model = lt.HMM(model.initial, model.transition, lt.Categorical(model.emission.probs))
    y = model.sample(900, rng).observations.reshape(900, -1)
    fit = model.fit(lt.Sequences([y[:500], y[500:]]), max_iter=3, tol=0, prior=0)
    peer = peer_of(model).fit(y, [500, 400])
    assert_allclose(fit.model.transition, peer.transmat_, atol=1e-9)
    assert_allclose(fit.log_likelihood, peer.score(y, [500, 400]), rtol=1e-10)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_likelihood_never_falls_and_zeros_stay(family, pattern):
    rng = np.random.default_rng([FAMILIES.index(family), PATTERNS.index(pattern)])
    model = random_model(family, pattern, 3, rng)
    y, actions = random_data(model, 600, rng, gaps=0.2)
    fit = model.fit(y, actions, max_iter=15, tol=0)
    assert len(fit.history) == 15
    assert np.diff([model.log_likelihood(y, actions), *fit.history]).min() > -1e-3
    assert_allclose(fit.model.log_likelihood(y, actions), [fit.log_likelihood, fit.history[-1]])
    before, after = (
        m.transition.toarray() if sparse.issparse(m.transition) else m.transition
        for m in (model, fit.model)
    )
    assert ((before == 0) == (after == 0)).all()


@pytest.mark.parametrize("family", FAMILIES[:5])
def test_learning_through_gaps_ends_at_a_maximum(family):
    rng = np.random.default_rng(1)
    truth = random_model(family, "sticky", 2, rng)
    y, _ = random_data(truth, 800, rng, gaps=0.35)
    fit = truth.fit(y, tol=1e-10, prior=0)
    for name, values in fit.model.emission.parameters().items():
        for _ in range(10):
            nudge = 1e-3 * rng.normal(size=values.shape)
            nudge = nudge + nudge.swapaxes(-1, -2) if name == "covariances" else nudge
            nudged = {**fit.model.emission.parameters(), name: values * (1 + nudge)}
            other = lt.HMM(fit.model.initial, fit.model.transition, type(truth.emission)(**nudged))
            assert other.log_likelihood(y) <= fit.log_likelihood + 1e-8


@pytest.mark.parametrize("prior", [0, 0.01])
def test_one_step_from_a_far_mean(prior):
    model = lt.HMM([1], [[1]], lt.Gaussian([0], 1.0))
    learned = model.fit([9, 11] * 5, max_iter=1, prior=prior).model.emission
    assert_allclose([learned.means, learned.variances], [[10], [1]], rtol=1e-3)


def test_a_plateau_is_not_convergence():
    _, y = two_levels()
    start = lt.HMM([0.5, 0.5], np.full((2, 2), 0.5), lt.Gaussian([2.48, 2.52], 7.0))
    fit = start.fit(y)
    assert abs(np.diff(fit.history[:3])).max() < 1e-4
    assert fit.converged
    assert fit.log_likelihood > -320


@pytest.mark.parametrize("prior", [0, 0.01])
def test_a_state_that_nothing_visits_stays_valid(prior):
    _, y = two_levels()
    model = sticky(lt.Gaussian([2, 1e6], 1.0)).fit(y, prior=prior).model
    assert model.emission.means[1] == 1e6
    assert_allclose(model.transition.sum(1), 1)


def test_the_prior_leaves_room_for_what_was_not_seen():
    learned = sticky(lt.Categorical([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])).fit([0, 1] * 50).model
    assert np.isfinite(learned.log_likelihood([1, 1, 2, 0, 0]))
    assert np.isfinite(sticky(lt.Poisson([1, 2])).fit([0] * 50).model.log_likelihood([3]))
