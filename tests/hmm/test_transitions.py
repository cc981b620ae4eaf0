"""Transitions that covariates drive, and explicit durations."""

import numpy as np
import pytest
import reference
from models import agreement, random_data, random_model
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import latens as lt
from latens.coordinates import Coordinates
from latens.hmm import passes

KINDS = ["driven", "driven-holes", "tabled", "timed"]


def problem(kind, k, n_steps, family="diagonal", seed=0):
    rng = np.random.default_rng(seed)
    model = random_model(family, kind, k, rng, spread=1.0)
    return model, *random_data(model, n_steps, rng)


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("family", ["diagonal", "categorical", "blend"])
@pytest.mark.parametrize("kind", [*KINDS, "holes", "left-to-right"])
def test_every_verb_matches_enumeration(kind, family, k):
    model, y, x = problem(kind, k, 9 - k, family, seed=k)
    paths, scores = reference.enumerate_paths(model, y, x)
    weights, members = np.exp(scores - logsumexp(scores)), np.eye(k)[paths]
    assert model.log_likelihood(y, x) == pytest.approx(logsumexp(scores), abs=1e-8)
    posterior = model.smooth(y, x, pairwise=True)
    assert_allclose(model.smooth(y, x).probs, np.einsum("p,ptk->tk", weights, members), atol=1e-8)
    assert_allclose(posterior.probs, model.smooth(y, x).probs, atol=1e-12)
    pairs = np.einsum("p,pti,ptj->tij", weights, members[:, :-1], members[:, 1:])
    assert_allclose(posterior.pairwise, pairs, atol=1e-8)
    assert_allclose(model.filter(y, x).probs[-1], posterior.probs[-1], atol=1e-12)
    assert model.viterbi(y, x).log_prob == pytest.approx(scores.max())
    assert_allclose([model.log_joint(y, path, x) for path in paths[::9]], scores[::9], atol=1e-7)

    best, possible = model.best_paths(y, 40, x), np.sort(scores[scores > -np.inf])[::-1]
    assert_allclose([path.log_prob for path in best], possible[:40], atol=1e-7)
    assert_allclose([model.log_joint(y, path.states, x) for path in best], possible[:40], atol=1e-7)
    assert len({tuple(path.states) for path in best}) == len(best)
    drawn = np.eye(k)[model.sample_posterior(y, 1500, 0, x)].mean(0)
    assert_allclose(drawn, posterior.probs, atol=0.06)

    unseen = np.concatenate([y[:-2], np.full_like(y[-2:], None)])
    assert_allclose(model.forecast(y[:-2], 2, x).probs, model.filter(unseen, x).probs[-2:])


@pytest.mark.parametrize("k", [3, 10])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_long_driven_chains_match_the_reference(kind, k):
    model, y, x = problem(kind, k, 12_000)
    expected = reference.forward_backward(model, y, x)
    assert_allclose(model.step_log_likelihoods(y, x), expected.steps, atol=1e-9)
    assert_allclose(model.smooth(y, x).probs, expected.smoothed, atol=1e-10)
    path = model.viterbi(y, x)
    assert_allclose([path.log_prob, model.log_joint(y, path.states, x)], expected.best)


def test_geometric_durations_are_a_plain_chain():
    emission, stays = lt.Gaussian([0, 1, 3], 1.0), np.array([0.9, 0.5, 0.8])
    jumps = np.array([[0, 0.3, 0.7], [1, 0, 0], [0.5, 0.5, 0]])
    plain = lt.HMM([1, 0, 0], np.diag(stays) + (1 - stays)[:, None] * jumps, emission)
    timed = lt.HMM(
        [1, 0, 0], lt.SemiMarkov(jumps, lt.NegativeBinomial(stays / (1 - stays), 1)), emission
    )
    y = np.append(plain.sample(9000, rng=0).observations, np.full(900, -3.0))
    assert timed.log_likelihood(y) == pytest.approx(plain.log_likelihood(y), abs=1e-5)
    assert_allclose(timed.smooth(y).probs, plain.smooth(y).probs, atol=1e-8)
    assert_allclose(timed.residuals(y), plain.residuals(y), atol=1e-7)
    assert (timed.viterbi(y).states == plain.viterbi(y).states).all()
    assert_allclose(timed.transition.mean_durations, 1 / (1 - stays))
    assert_allclose(timed.transition.duration_probs(300)[0], 0.1 * 0.9 ** np.arange(300), rtol=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_em_climbs_to_a_stationary_point(kind, frozen):
    model, y, x = problem(kind, 3, 900, seed=3)
    # Short sequences end in the middle of many stays.
    data = lt.Sequences(np.split(y, 45), None if x is None else np.split(x, 45))
    names = [name for name in model.learnable() if name.startswith("transition.")]
    for held in [{name: [0]} for name in names] if frozen else [()]:
        fit = model.fit(data, prior=0, tol=1e-7, frozen=held, max_iter=400)
        assert np.diff(fit.history).min() > -1e-6
        chain = fit.model._chain
        coordinates = Coordinates(chain.learnable(), fit._known)

        def at(point, chain=chain, coordinates=coordinates, emission=fit.model.emission):
            moved = chain.replace(coordinates.at(point))
            return lt.HMM(moved.opening, moved.transition, emission).log_likelihood(data)

        assert max(abs(at(s) - at(-s)) / 2e-4 for s in 1e-4 * np.eye(len(coordinates))) < 0.03
        for name in held:
            assert (
                fit.model.learnable()[name].values[0] == model.learnable()[name].values[0]
            ).all()


def test_covariate_effects_are_recovered_in_any_units():
    rng, emission = np.random.default_rng(0), lt.Gaussian([0, 3], 1.0)
    true = lt.HMM(
        [1, 0], lt.LogisticTransition([[0, -2], [-1, 0]], [[0, 1.0], [-1.5, 0]]), emission
    )
    x = rng.normal(size=20_000)
    y, expected = true.sample(len(x), rng, x).observations, true.transition.matrices([-1, 1])
    for scale, offset in ((1, 0), (1e-3, 2027)):
        found = lt.fit_hmm(y, inputs=offset + scale * x).model.transition
        assert_allclose(found.matrices(offset + scale * np.array([-1, 1])), expected, atol=0.03)
    assert abs(lt.fit_hmm(y).model.transition - expected).max() > 0.03


@pytest.mark.parametrize("law", ["poisson", "negative-binomial"])
def test_durations_are_recovered_and_decode_better(law):
    durations = lt.Poisson([9, 24]) if law == "poisson" else lt.NegativeBinomial([9, 24], 0.1)
    true = lt.HMM([1, 0], lt.SemiMarkov([[0, 1], [1, 0]], durations), lt.Gaussian([0, 1.2], 1.0))
    sample = true.sample(5000, rng=0)
    timed, plain = (lt.fit_hmm(sample.observations, durations=own).model for own in (law, None))
    assert_allclose(timed.transition.mean_durations, [10, 25], rtol=0.1)
    timed_share, plain_share = (
        agreement(model.smooth(sample.observations).states, sample.states)
        for model in (timed, plain)
    )
    assert timed_share > plain_share


@pytest.mark.parametrize("gap", [1, 25, 1e4])
@pytest.mark.parametrize("k", [2, 5])
def test_sums_by_age_equal_those_by_stage_when_the_data_defies_the_durations(k, gap, monkeypatch):
    rng = np.random.default_rng(k)
    jumps = np.roll(np.eye(k), 1, axis=1)
    jumps[-1] = np.eye(k)[-1] if k > 2 else jumps[-1]
    transition = lt.SemiMarkov(jumps, lt.Poisson(np.geomspace(0.2, 120, k)))
    model = lt.HMM(np.eye(k)[0], transition, lt.Gaussian(gap * np.arange(k), 1.0))
    levels = gap * np.repeat(rng.integers(k, size=60), rng.geometric(0.02, 60))
    data = lt.Sequences(np.split(levels + rng.normal(size=len(levels)), [1, 900]))

    def results():
        learned = model.fit(data, max_iter=1).model.learnable().values()
        per_step = model.filter(data).probs, model.smooth(data).probs
        return *per_step, model.step_log_likelihoods(data), *(own.values for own in learned)

    assert model._chain.laws is not None
    by_age = results()
    monkeypatch.setattr(passes, "_goes_by_stays", lambda job, task: False)
    # Logarithms as large as the squared gap round as such numbers do.
    for found, expected in zip(by_age, results(), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-10 + 1e-13 * gap**2)


def test_long_stays_and_one_that_never_ends():
    y = np.repeat([0, 4], 1500) + np.random.default_rng(0).normal(size=3000)
    fit = lt.fit_hmm(y, 2, durations="poisson")
    assert len(fit.history) < 10
    assert fit.model._chain.laws is not None
    first, last = fit.model.transition.mean_durations
    assert first == pytest.approx(1500, abs=2)
    assert last > 1500


def test_a_final_state_and_forbidden_durations():
    transition = lt.SemiMarkov([[0, 1], [0, 1]], [[0, 0, 1], [1, 0, 0]])
    model = lt.HMM([1, 0], transition, lt.Categorical(np.eye(2)))
    assert model.sample(6).states.tolist() == [0, 0, 0, 1, 1, 1]
    assert model.log_likelihood([0, 0, 1]) == model.log_joint([0] * 4, [0] * 4) == -np.inf
    assert model.fit([0, 0, 0, 1, 1]).log_likelihood == 0


@pytest.mark.parametrize("kind", KINDS)
def test_they_are_saved_exactly(kind, tmp_path):
    model, y, x = problem(kind, 3, 100)
    fitted = model.fit(y, x, max_iter=2).model
    lt.save(fitted, tmp_path / "model.json")
    assert lt.load(tmp_path / "model.json").log_likelihood(y, x) == fitted.log_likelihood(y, x)


def test_best_paths_of_long_and_several_sequences():
    model, y, _ = problem("sticky", 3, 60_000)
    data = lt.Sequences([y[:5], y[5:]])
    paths = model.best_paths(data, 6)
    assert (paths[0].states == model.viterbi(data).states).all()
    assert len({path.states.tobytes() for path in paths}) == 6
    assert_allclose(
        [p.log_prob for p in paths], [model.log_joint(data, p.states) for p in paths], rtol=1e-12
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.SemiMarkov([[0.5, 0.5], [1, 0]], lt.Poisson([1, 2])), r"diag\(jumps\)"),
        (lambda: lt.SemiMarkov([[0, 1], [1, 0]], lt.Gaussian([1, 2], 1.0)), "count family"),
        (lambda: lt.SemiMarkov([[0, 1], [1, 0]], lt.Poisson([1, 1e9])), "limit"),
        (lambda: lt.SemiMarkov([[0, 1], [1, 0]], [[1.0]]), "durations has 1 states"),
        (lambda: lt.LogisticTransition(np.eye(2), np.eye(3)), "intercepts has shape"),
        (lambda: lt.LogisticTransition(np.eye(40), np.eye(40)), "at most 32"),
        (lambda: lt.LogisticTransition(np.eye(2), np.eye(2), allowed=[[1, 1], [0, 0]]), "row 1"),
        (lambda: problem("driven", 2, 2)[0].smooth(np.ones((2, 3))), "needs inputs|has shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lt.LatensError, match=message):
        call()
