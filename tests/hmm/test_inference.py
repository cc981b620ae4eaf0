"""Inference against every path of tiny chains, and a log-domain reference on longer ones."""

import numpy as np
import pytest
from models import FAMILIES, PATTERNS, random_data, random_model
from numpy.testing import assert_allclose
from reference import enumerate_paths, forward_backward, log_densities
from scipy import sparse, stats
from scipy.special import logsumexp

import latens as lt
from latens.hmm import batches, passes


@pytest.fixture(params=["whole", "cut"])
def planning(request, monkeypatch):
    """Runs a test again with batches so small that short data is cut as long data would be."""
    if request.param == "cut":
        monkeypatch.setattr(batches, "_WORTH_CUTTING_NS", 0)
        monkeypatch.setattr(batches, "_WORTH_THREADS_NS", 0)
        monkeypatch.setattr(batches, "_BATCH_ELEMENTS", 1024)


def assert_matches_reference(model, sequences, actions=None, tolerance=1e-10):
    each = actions or [None] * len(sequences)
    expected = [forward_backward(model, y, a) for y, a in zip(sequences, each, strict=True)]
    data = lt.Sequences(sequences, inputs=actions)

    def joined(name):
        return np.concatenate([getattr(part, name) for part in expected])

    totals = [part.steps.sum() for part in expected]
    assert_allclose(model.log_likelihood(data), sum(totals), rtol=1e-12, atol=tolerance)
    assert_allclose(model.sequence_log_likelihoods(data), totals, rtol=1e-12, atol=tolerance)
    assert_allclose(model.step_log_likelihoods(data), joined("steps"), rtol=1e-11, atol=tolerance)
    assert_allclose(model.filter(data).probs, joined("filtered"), atol=tolerance, rtol=0)
    assert_allclose(model.smooth(data).probs, joined("smoothed"), atol=tolerance, rtol=0)

    path, best = model.viterbi(data), sum(part.best for part in expected)
    assert_allclose(
        [path.log_prob, model.log_joint(data, path.states)], best, rtol=1e-12, atol=1e-9
    )

    learned = model.fit(data, max_iter=1, prior=0).model
    matrices = learned.transition if actions else [learned.transition]
    matrices = np.array([m.toarray() if sparse.issparse(m) else m for m in matrices])
    counts = sum(part.counts for part in expected)
    visits = counts.sum(2, keepdims=True)
    assert_allclose(matrices * visits, counts, atol=100 * tolerance, rtol=100 * tolerance)
    assert_allclose(learned.initial, np.mean([p.smoothed[0] for p in expected], 0), atol=tolerance)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_chains_match_enumeration(family, pattern):
    rng = np.random.default_rng([FAMILIES.index(family), PATTERNS.index(pattern)])
    for n_states, n_steps in [(1, 3), (2, 1), (2, 7), (3, 5), (5, 4)]:
        model = random_model(family, pattern, n_states, rng)
        y, actions = random_data(model, n_steps, rng, gaps=0.2)
        paths, scores = enumerate_paths(model, y, actions)
        weights = np.exp(scores - logsumexp(scores))
        visits = np.eye(n_states)[paths]

        posterior = model.smooth(y, actions, pairwise=True)
        assert_allclose(posterior.log_likelihood, logsumexp(scores), atol=1e-11)
        assert_allclose(posterior.probs, np.einsum("p,ptk->tk", weights, visits), atol=1e-12)
        pairs = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
        assert_allclose(posterior.pairwise, pairs, atol=1e-12)
        assert_allclose(model.viterbi(y, actions).log_prob, scores.max(), atol=1e-11)
        for n in rng.integers(len(paths), size=3):
            assert_allclose(model.log_joint(y, paths[n], actions), scores[n], atol=1e-11)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("n_states", [2, 3, 4, 7, 8, 13, 21, 70])
def test_longer_chains_match_the_reference(n_states, pattern, planning):
    rng = np.random.default_rng([n_states, PATTERNS.index(pattern)])
    model = random_model(rng.choice(FAMILIES), pattern, n_states, rng, spread=rng.choice([1, 20]))
    lengths = [1, 1500, 2, *rng.integers(1, 60, size=9), 700]
    sequences, actions = zip(*(random_data(model, n, rng) for n in lengths), strict=True)
    assert_matches_reference(model, sequences, actions if model.actions else None)


@pytest.mark.parametrize("pattern", ["dense", "holes", "left-to-right", "ring", "sparse"])
def test_data_that_the_model_did_not_make(pattern, planning):
    """States that were all but ruled out have to come back, by thousands of nats."""
    rng = np.random.default_rng(PATTERNS.index(pattern))
    model = random_model("diagonal", pattern, 9, rng, spread=25)
    y = model.emission.sample(np.repeat(rng.integers(9, size=150), 8), rng)
    y[[5, 700]] += 300
    assert_matches_reference(model, [y], tolerance=1e-8)


@pytest.mark.parametrize("leave", [1e-2, 1e-4, 1e-12, 1e-120, 1e-310])
@pytest.mark.parametrize("gap", [0.02, 3.0, 60.0])
def test_slow_mixing(leave, gap, planning):
    rng = np.random.default_rng(0)
    transition = [[1 - leave, leave], [leave, 1 - leave]]
    model = lt.HMM([0.3, 0.7], transition, lt.Gaussian([0, gap], 1.0))
    y = gap * np.repeat([0, 1, 0], 900) + rng.normal(size=2700)
    y[1000:1600] = np.nan
    assert_matches_reference(model, [y], tolerance=1e-9)


def test_a_periodic_chain_never_forgets_its_phase(planning):
    model = lt.HMM([0.2, 0.8], [[0, 1], [1, 0]], lt.Gaussian([0, 0.01], 1.0))
    assert_matches_reference(model, [np.random.default_rng(0).normal(size=3001)])


def test_a_margin_that_is_too_short_is_noticed(monkeypatch):
    model = random_model("categorical", "sticky", 5, rng := np.random.default_rng(1))
    y, _ = random_data(model, 40_000, rng)
    expected = forward_backward(model, y)
    monkeypatch.setattr(passes, "_probe", lambda *_: 2)
    assert_allclose(model.smooth(y).probs, expected.smoothed, atol=1e-11)
    assert_allclose(model.viterbi(y).log_prob, expected.best, rtol=1e-12)
    monkeypatch.setattr(passes, "_faulty", lambda *_: [])
    assert abs(model.smooth(y).probs - expected.smoothed).max() > 1e-3


@pytest.mark.parametrize("pattern", ["dense", "left-to-right"])
@pytest.mark.parametrize("outlier", [1e9, -1e30, 1e140])
def test_an_absurd_value_does_not_blur_the_steps_after_it(pattern, outlier):
    rng = np.random.default_rng(2)
    shape = random_model("diagonal", pattern, 3, rng)
    model = lt.HMM(np.ones(3) / 3, shape.transition, lt.Gaussian([0, 1, 2], [2.0, 1, 1]))
    y = np.append(outlier, rng.normal(1, size=30))
    after = lt.HMM(model.transition[0], model.transition, model.emission)
    assert_allclose(model.smooth(y).probs[1:], after.smooth(y[1:]).probs, atol=1e-12)
    assert model.viterbi(y).states[1:].tolist() == after.viterbi(y[1:]).states.tolist()


@pytest.mark.parametrize("pattern", ["sticky", "left-to-right"])
def test_the_first_impossible_step_is_named(pattern, planning):
    shape = random_model("diagonal", pattern, 3, rng := np.random.default_rng(3))
    emission = lt.Categorical([[0.8, 0.2, 0], [0.3, 0.7, 0], [0.5, 0.5, 0]])
    model = lt.HMM(shape.initial, shape.transition, emission)
    y = rng.integers(2, size=9000)
    y[[6100, 8000]] = 2
    data = lt.Sequences([y[:50], [], y])
    assert np.isneginf(model.sequence_log_likelihoods(data)).tolist() == [False, False, True]
    assert np.isfinite(model.step_log_likelihoods(y)).tolist() == [True] * 6100 + [False] * 2900
    for verb in (model.filter, model.smooth, model.viterbi, model.forecast, model.fit):
        with pytest.raises(lt.ImpossibleEvidenceError, match="sequence 2, step 6100"):
            verb(data)


@pytest.mark.parametrize("pattern", ["dense", "left-to-right", "actions"])
def test_posterior_paths_have_the_right_frequencies(pattern):
    rng = np.random.default_rng(4)
    model = random_model("diagonal", pattern, 3, rng, spread=0.5)
    y, actions = random_data(model, 4, rng)
    _, scores = enumerate_paths(model, y, actions)
    expected = 20_000 * np.exp(scores - logsumexp(scores))
    drawn = np.bincount(model.sample_posterior(y, 20_000, 0, actions) @ [27, 9, 3, 1], minlength=81)
    assert drawn[expected == 0].sum() == 0
    tails = np.minimum(stats.poisson.cdf(drawn, expected), stats.poisson.sf(drawn - 1, expected))
    assert tails.min() > 1e-5


@pytest.mark.parametrize("pattern", PATTERNS)
def test_long_posterior_paths_agree_with_smoothing_and_ignore_the_cuts(pattern, monkeypatch):
    rng = np.random.default_rng(6)
    model = random_model("diagonal", pattern, 6, rng, spread=0.7)
    y, actions = random_data(model, 3000, rng, gaps=0.2)
    monkeypatch.setattr(batches, "_WORTH_CUTTING_NS", np.inf)
    whole = model.sample_posterior(y, 300, 0, actions)
    shares = (whole[:, :, None] == np.arange(6)).mean(0)
    assert abs(shares - model.smooth(y, actions).probs).max() < 0.15
    assert np.isfinite(model.log_joint(y, whole[0], actions))

    monkeypatch.setattr(batches, "_WORTH_CUTTING_NS", 0)
    monkeypatch.setattr(batches, "_WORTH_THREADS_NS", 0)
    monkeypatch.setattr(batches, "_BATCH_ELEMENTS", 4096)
    assert (model.sample_posterior(y, 5, 0, actions) == whole[:5]).all()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_forecast_is_filtering_through_gaps(pattern, planning):
    rng = np.random.default_rng(5)
    model = random_model("poisson", pattern, 5, rng)
    y, actions = random_data(model, 2004, rng)
    y[-4:] = np.nan
    expected = forward_backward(model, y, actions).filtered[-4:]
    assert_allclose(model.forecast(y[:-4], 4, actions).probs, expected, atol=1e-11)


def test_forecasts_of_observations_match_simulation():
    emission = lt.Product([lt.Gaussian([0, 6], [1, 4]), lt.Poisson([2, 20])])
    forecast = lt.HMM([0.3, 0.7], np.eye(2), emission).forecast([], 1)
    rng = np.random.default_rng(6)
    draws = emission.sample((rng.random(400_000) < 0.7).astype(int), rng)
    assert_allclose(forecast.means[0], draws.mean(0), rtol=0.01)
    assert_allclose(forecast.variances[0], draws.var(0), rtol=0.01)
    for q in (0.05, 0.6):
        assert_allclose(forecast.quantile(q)[0], np.quantile(draws, q, axis=0), atol=0.03)


@pytest.mark.parametrize("pattern", ["holes", "sparse"])
def test_samples_follow_the_transitions(pattern):
    model = random_model("categorical", pattern, 5, np.random.default_rng(7))
    states = model.sample(200_000, rng=0).states
    counts = np.zeros((5, 5))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    expected = sparse.csr_array(model.transition).toarray() * counts.sum(1, keepdims=True)
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all()


def test_a_huge_sparse_chain_is_never_made_dense():
    n = 200_000
    onward = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    emission = lt.Gaussian(np.arange(n) % 7, 1.0)
    model = lt.HMM(np.full(n, 1 / n), (sparse.eye_array(n) + onward) / 2, emission)
    y = model.sample(30, rng=0).observations
    probs, total = model.initial, 0.0
    for likelihoods in np.exp(stats.norm.logpdf(y[:, None], emission.means)):
        total += np.log(probs @ likelihoods)
        probs = probs * likelihoods / (probs @ likelihoods) @ model.transition
    assert_allclose(model.smooth(y).log_likelihood, total, rtol=1e-12)
    assert model.fit(y, max_iter=1).model.transition.nnz == 2 * n


@pytest.mark.parametrize("family", FAMILIES)
def test_log_densities_match_scipy(family):
    rng = np.random.default_rng(8)
    for n_states in (1, 5, 18):
        model = random_model(family, "dense", n_states, rng)
        y, _ = random_data(model, 203, rng, gaps=0.3)
        expected = log_densities(model.emission, y)
        assert_allclose(model.emission.log_density(y), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("pattern", ["sticky", "left-to-right"])
def test_the_number_of_threads_changes_nothing(pattern, monkeypatch):
    model = random_model("diagonal", pattern, 6, np.random.default_rng(9))
    y = model.sample(120_000, rng=0).observations
    results = []
    for threads in "123":
        monkeypatch.setenv("LATENS_THREADS", threads)
        learned = model.fit(y, max_iter=2)
        results.append((model.smooth(y).probs.tobytes(), learned.model.transition.tobytes()))
    assert results[0] == results[1] == results[2]
