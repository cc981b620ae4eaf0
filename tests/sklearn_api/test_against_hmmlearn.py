"""Wherever hmmlearn is right, the same script gives the same numbers."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from hmmlearn import hmm as theirs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

from latens.sklearn import hmm as ours

K, M, D = 3, 2, 3
KINDS = ["spherical", "diag", "full", "tied"]
FAMILIES = [
    *[(name, kind) for name in ("GaussianHMM", "GMMHMM") for kind in KINDS],
    ("CategoricalHMM", None),
    ("PoissonHMM", None),
]
RAMP = np.array([1.0, 2.0, 3.0])
LENGTHS = [90, 1, 149, 60]


def attributes(name, kind, seed):
    rng = np.random.default_rng(seed)
    values = {"startprob_": rng.dirichlet([5] * K), "transmat_": rng.dirichlet([3] * K, K)}
    if name == "CategoricalHMM":
        return values | {"emissionprob_": rng.dirichlet([2] * 5, K)}
    if name == "PoissonHMM":
        return values | {"lambdas_": rng.uniform(1, 9, (K, D))}
    grid = (K, M) if name == "GMMHMM" else (K,)
    roots = rng.normal(size=(*grid, D, 3 * D))
    full = roots @ roots.mT / (2 * D)
    diag = full.diagonal(0, -2, -1)
    covars = {"full": full, "tied": full[..., 0, :, :], "diag": diag, "spherical": diag[..., 0]}
    values |= {"means_": rng.normal(size=(*grid, D)), "covars_": covars[kind]}
    return values | ({"weights_": rng.dirichlet([5] * M, K)} if name == "GMMHMM" else {})


def written_down(library, name, kind, seed=0, **options):
    options |= {"covariance_type": kind} if kind else {}
    options |= {"n_mix": M} if name == "GMMHMM" else {}
    model = getattr(library, name)(K, init_params="", **options)
    for attribute, value in attributes(name, kind, seed).items():
        setattr(model, attribute, value)
    return model


def data(name, kind):
    return written_down(ours, name, kind, seed=1).sample(sum(LENGTHS), random_state=0)[0]


def assert_same_fit(name, kind, n_iter=6, tol=-np.inf, skip=(), **options):
    mine, peer = (
        written_down(library, name, kind, n_iter=n_iter, tol=tol, **options).fit(
            data(name, kind), LENGTHS
        )
        for library in (ours, theirs)
    )
    assert_allclose(mine.monitor_.history, peer.monitor_.history, rtol=1e-10)
    for attribute in attributes(name, kind, 0).keys() - set(skip):
        expected = getattr(peer, attribute)
        if (name, kind, attribute) == ("GaussianHMM", "spherical", "covars_"):
            # After a fit, hmmlearn repeats each state's matrix once for every column.
            expected = expected[:: len(expected) // K]
        assert_allclose(getattr(mine, attribute), expected, rtol=1e-7, atol=1e-10, strict=True)
    return mine


@pytest.mark.parametrize("name", ours.__all__)
def test_arguments_have_the_same_order_and_defaults(name):
    def listed(library):
        found = inspect.signature(getattr(library, name)).parameters.values()
        return [(own.name, own.kind, own.default) for own in found]

    assert listed(ours) == listed(theirs)


@pytest.mark.parametrize(("name", "kind"), FAMILIES)
def test_queries(name, kind):
    mine, peer, X = (
        written_down(ours, name, kind),
        written_down(theirs, name, kind),
        data(name, kind),
    )
    for lengths in (None, LENGTHS):
        score, probs = peer.score_samples(X, lengths)
        assert_allclose([mine.score(X, lengths), mine.score_samples(X, lengths)[0]], score)
        assert_allclose(mine.predict_proba(X, lengths=lengths), probs, atol=1e-10)
        log_prob, states = peer.decode(X, lengths)
        assert mine.decode(X, lengths)[0] == pytest.approx(log_prob, rel=1e-12)
        # Where symbols repeat, several paths are the best.
        assert (mine.predict(X, lengths) != states).mean() <= 0.02 * (name == "CategoricalHMM")
    assert_array_equal(mine.decode(X, LENGTHS, "map")[1], peer.decode(X, LENGTHS, "map")[1])
    assert_allclose(mine.get_stationary_distribution(), peer.get_stationary_distribution())
    assert mine.n_features == peer.n_features
    if kind:
        assert_allclose(mine.covars_, peer.covars_, strict=True)
    # hmmlearn counts the mixture weights of only one state.
    uncounted = (K - 1) * (M - 1) * (name == "GMMHMM")
    assert mine.aic(X, LENGTHS) == pytest.approx(peer.aic(X, LENGTHS) + 2 * uncounted)
    assert mine.bic(X) == pytest.approx(peer.bic(X) + np.log(len(X)) * uncounted)
    for found, expected in zip(mine.sample(7), peer.sample(7), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"covars_prior": 0},
        {"covars_prior": 1e-2, "min_covar": 1e-3, "implementation": "scaling"},
        {"covars_prior": 2.0, "covars_weight": 9, "means_prior": RAMP, "means_weight": 4},
        {"covars_prior": 0, "covars_weight": 6, "params": "tmc"},
        {"covars_prior": 0.5, "params": "sm", "means_prior": np.eye(3), "means_weight": 2},
    ],
)
def test_gaussian_iterates(kind, options):
    assert_same_fit("GaussianHMM", kind, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_mixture_iterates(kind, monkeypatch):
    # hmmlearn clusters the data even if it has a start, which would take most of the time here.
    def quick(n_clusters, **_):
        return KMeans(n_clusters, init="random", n_init=1, max_iter=1, random_state=0)

    monkeypatch.setattr(theirs, "cluster", SimpleNamespace(KMeans=quick))
    # hmmlearn measures covariances around the old means, so the two are compared one at a time.
    means = {"means_prior": RAMP, "means_weight": np.arange(6).reshape(K, M)}
    assert_same_fit("GMMHMM", kind, params="stmw")
    assert_same_fit("GMMHMM", kind, params="stmw", weights_prior=[2, 9], **means)
    spread = 2 * np.eye(D) + 1 if kind in ("full", "tied") else 1.5
    assert_same_fit("GMMHMM", kind, params="stcw", covars_prior=spread, covars_weight=3, **means)
    if kind != "spherical":
        assert_same_fit("GMMHMM", kind, params="tc")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"params": "e"},
        {"params": "st"},
        {"startprob_prior": RAMP, "transmat_prior": 1 + 9 * np.eye(K)},
        {"emissionprob_prior": np.arange(1, 16).reshape(K, 5)},
        {"startprob_prior": np.eye(K)[0], "transmat_prior": np.eye(K), "emissionprob_prior": 0.1},
    ],
)
def test_categorical_iterates(options):
    assert_same_fit("CategoricalHMM", None, **options)


def test_poisson_iterates_and_stopping():
    fitted = assert_same_fit("PoissonHMM", None, n_iter=500, tol=1e-2)
    assert fitted.monitor_.converged
    assert 5 < fitted.monitor_.iter < 500


def test_a_poisson_prior_weighs_against_the_steps_of_its_own_state():
    X, model = data("PoissonHMM", None), written_down(ours, "PoissonHMM", None)
    weights = written_down(theirs, "PoissonHMM", None).predict_proba(X)
    model.set_params(n_iter=1, lambdas_prior=30, lambdas_weight=7).fit(X)
    assert_allclose(model.lambdas_, (30 + weights.T @ X) / (7 + weights.sum(0)[:, None]))


def test_map_decoding_gives_the_log_probability_of_its_path():
    model, X = written_down(ours, "CategoricalHMM", None, algorithm="map"), [[0], [3], [1], [1]]
    log_prob, states = model.decode(X)
    moves = model.startprob_[states[0]] * model.transmat_[states[:-1], states[1:]].prod()
    assert log_prob == pytest.approx(
        np.log(moves * model.emissionprob_[states, np.ravel(X)].prod())
    )
    assert_array_equal(model.predict(X), states)
