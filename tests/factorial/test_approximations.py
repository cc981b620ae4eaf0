from functools import reduce

import numpy as np
import pytest
from factorials import Flat, random_model, switches, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import latens as lt
from latens import mcmc
from latens.factorial import beam, blocks, gibbs
from latens.factorial.mean_field import MeanField
from latens.factorial.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::latens.errors.SamplingWarning")

KINDS = [{}, {"full": True}, {"own": True}, {"own": True, "full": True}, {"zeros": True}]


def case(kind, sizes=(2, 3, 2, 2), n=30):
    rng = np.random.default_rng(5)
    model = random_model(rng, sizes, **kind)
    y = with_gaps(rng, model.sample(n, rng).observations)
    return model, lt.Sequences([y[:20], y[:0], y[20:]])


def distance(a, b):
    return abs(a.probs - b.probs).sum(2).mean() / 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"method": "beam"}, {"clusters": [[2, 0, 3, 1]]}])
def test_a_whole_beam_or_one_cluster_is_exact(kind, options):
    model, y = case(kind)
    found, exact = model.filter(y, **options), model.filter(y)
    assert found.method != exact.method
    assert found.log_likelihood.kind == "exact"
    assert found.log_likelihood == pytest.approx(exact.log_likelihood, rel=1e-12)
    assert_allclose(found.probs, exact.probs, atol=1e-12)
    assert_allclose(found.contributions, exact.contributions, atol=1e-10)
    assert model.viterbi(y, method="beam").log_prob == pytest.approx(model.viterbi(y).log_prob)


def test_boyen_koller_updates_exactly_and_then_projects():
    rng = np.random.default_rng(1)
    model = random_model(rng, (2, 3, 2), own=True)
    y = model.sample(25, rng).observations
    flat, moves = Flat(model, y), reduce(np.kron, model.transition)
    belief, expected, score = reduce(np.kron, model.initial), [], 0
    for evidence in np.exp(flat.evidence):
        score += np.log(belief @ evidence)
        joint = (belief * evidence / (belief @ evidence)).reshape(2, 3, 2)
        expected.append(joint.ravel())
        belief = (joint.sum(1, keepdims=True) * joint.sum((0, 2), keepdims=True)).ravel() @ moves
    found = model.filter(y, clusters=[[0, 2]])
    assert (found.method, found.log_likelihood.kind) == ("boyen-koller", "estimate")
    assert found.log_likelihood == pytest.approx(score)
    assert_allclose(found.probs, flat.marginals(np.array(expected)), atol=1e-12)


def test_boyen_kollers_error_does_not_grow_with_time():
    model = random_model(np.random.default_rng(2), (2,) * 5)
    y = model.sample(6000, 0).observations
    errors = abs(model.filter(y, method="boyen-koller").probs - model.filter(y).probs).mean((1, 2))
    assert 0 < errors[-2000:].mean() < 1.2 * errors[:2000].mean() < 0.05


def test_a_narrow_beams_likelihood_is_unbiased():
    model = random_model(np.random.default_rng(3), (2,) * 6, 1)
    series = [model.sample(6, seed).observations for seed in range(400)]
    gaps = [
        model.log_likelihood(y, method="beam", width=8) - model.log_likelihood(y) for y in series
    ]
    assert np.std(gaps) > 0.05
    assert np.exp(gaps).mean() == pytest.approx(1, abs=0.08)


def test_a_path_is_traced_across_batches_of_records(monkeypatch):
    model, y = case({"zeros": True}, n=200)
    whole, _ = beam.Beam(Problem(model, y), summing=False).search()
    monkeypatch.setattr(beam, "_RECORD_NUMBERS", 400)
    assert_array_equal(beam.Beam(Problem(model, y), summing=False).search()[0], whole)
    assert_array_equal(whole, model.viterbi(y).states)


def test_similar_levels_in_one_column_do_not_trap_the_approximations():
    model = switches(np.linspace(1, 1.5, 10) ** 2, 0.03)
    y = model.sample(500, 0).observations
    exact = model.smooth(y)
    assert distance(model.filter(y, method="beam", width=256), model.filter(y)) < 0.02
    assert distance(model.smooth(y, method="gibbs", width=256, sweeps=60), exact) < 0.04
    assert (
        model.smooth(y, method="mean-field", width=256).log_likelihood > exact.log_likelihood - 20
    )
    trapped = MeanField(Problem(model, y))
    trapped.settle()
    assert trapped.bound < exact.log_likelihood - 200


@pytest.mark.parametrize("kind", [kind for kind in KINDS if len(kind) < 2])
def test_mean_fields_bound_is_true_and_never_falls(kind):
    model, y = case(kind)
    found = model.smooth(y, method="mean-field")
    assert len(found.history) > 3
    assert (np.diff(found.history) > -1e-10).all()
    assert found.history[0] < found.log_likelihood < model.log_likelihood(y)
    assert found.log_likelihood >= model.viterbi(y).log_prob
    assert found.log_likelihood.kind == "bound"


def test_mean_fields_bound_is_the_divergence_from_the_posterior():
    rng = np.random.default_rng(4)
    model = random_model(rng, (2, 3), full=True)
    y = model.sample(1, rng).observations
    found, flat = model.smooth(y, method="mean-field"), Flat(model, y)
    q = np.kron(found.probs_of(0)[0], found.probs_of(1)[0])
    assert found.log_likelihood == pytest.approx(
        flat.log_likelihood - q @ np.log(q / flat.smoothed[0])
    )


@pytest.mark.parametrize("own", [False, True])
def test_mean_field_is_exact_where_states_are_certain(own):
    model = random_model(np.random.default_rng(0), (2, 3, 2), 4, own=own, scale=300.0)
    y = model.sample(20, 0).observations
    y[::3, 0] = np.nan
    found, exact = model.smooth(y, method="mean-field"), model.smooth(y)
    assert_allclose(found.contributions, exact.contributions, atol=1e-6)
    assert found.log_likelihood == pytest.approx(exact.log_likelihood)


@pytest.mark.parametrize("kind", KINDS)
def test_gibbs_sampling_nears_the_exact_posterior(kind):
    model, y = case(kind)
    found, exact = model.smooth(y, method="gibbs", runs=1, sweeps=500, burn_in=20), model.smooth(y)
    assert found.draws["states"].shape == (1, 480, 30, 4)
    assert distance(found, exact) < 0.025
    assert abs(found.contributions - exact.contributions).mean() < 0.05


@pytest.mark.parametrize("kind", [{}, {"zeros": True, "scale": 40.0}])
def test_exact_draws_have_the_posteriors_moves(kind):
    rng = np.random.default_rng(6)
    model = random_model(rng, (3, 4, 4), **kind)
    y = model.sample(6, rng).observations[::-1]
    joint = model.sample_posterior(y, 3000, rng) @ [16, 4, 1]
    counts = np.zeros((48, 48))
    np.add.at(counts, (joint[:, :-1], joint[:, 1:]), 1 / 3000)
    assert_allclose(counts, Flat(model, y).moves, atol=0.04)


def geweke_scores(own):
    model = random_model(np.random.default_rng(7), (2, 3, 2, 2), 1)
    model = model.replace(state_noise=[[0, 9], [1, 0, 4], None, [0.3, 0]] if own else None)
    problem = Problem(model, np.empty((0, 1)))

    def simulate(states, rng):
        return rng.normal(problem.base + problem.means_at(states), problem.noise_at(states) ** 0.5)

    def measure(states, y):
        return {
            "joint": model.log_joint(y, states),
            "stays": (states[1:] == states[:-1]).sum(),
            **{f"chain {m}": states[:, m].sum() for m in range(4)},
        }

    def step(states, y, rng):
        return gibbs.sweep(Problem(model, y), states, rng)

    scores = mcmc.geweke(lambda rng: model.sample(5, rng).states, simulate, step, measure, 700)
    return max(map(abs, scores.values()))


@pytest.mark.parametrize("own", [False, True])
def test_gibbs_passes_the_joint_distribution_test(own):
    assert geweke_scores(own) < 4


def test_the_joint_distribution_test_fails_without_the_determinant(monkeypatch):
    monkeypatch.setattr(blocks, "weigh", lambda gaps, noise: (None, -(gaps**2 / noise).sum(-1) / 2))
    assert 4 < geweke_scores(True) < np.inf


def test_auto_goes_over_to_approximations_past_the_limit():
    rng = np.random.default_rng(8)
    model = switches(rng.normal(size=(24, 20)), 0.3, stay=0.95)
    sample = model.sample(150, rng)
    y = sample.observations
    found = [
        model.filter(y, width=64),
        model.smooth(y, width=64, sweeps=16),
        model.viterbi(y, width=64),
    ]
    assert [own.method for own in found] == ["beam", "gibbs", "beam"]
    assert all((own.states == sample.states).all() for own in found)
    score = model.log_likelihood(y, width=64)
    assert (score.kind, "estimate" in repr(score)) == ("estimate", True)
    assert score == pytest.approx(model.log_joint(y, sample.states), abs=1)
    assert model.sample_posterior(y[:9], 7, 0, sweeps=8).shape == (7, 9, 24)
    with pytest.raises(lt.ModelError, match="16,777,216 joint states, and the limit is 262,144"):
        model.smooth(y, method="exact")
    with pytest.raises(lt.ModelError, match="4,096"):
        model.flatten()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("gaps", [np.s_[:0], np.s_[3], np.s_[3, 0]])
def test_mean_field_of_one_chain_is_exact_for_any_noise_and_gaps(full, gaps):
    model = random_model(np.random.default_rng(2), (5,), full=full)
    y = model.sample(40, 0).observations.copy()
    y[gaps] = np.nan
    found, exact = model.smooth(y, method="mean-field"), model.smooth(y)
    assert found.log_likelihood == pytest.approx(exact.log_likelihood, rel=1e-12)
    assert_allclose(found.probs, exact.probs, atol=1e-12)


def test_long_paths_score_as_the_sum_of_short_ones():
    """Only long ones are summed through merged tables."""
    model = random_model(np.random.default_rng(3), (2, 3, 1, 4, 2, 5))
    samples = [model.sample(20, seed) for seed in range(50)]
    y, states = [own.observations for own in samples], [own.states for own in samples]
    whole = model.log_joint(lt.Sequences(y), np.vstack(states))
    assert whole == pytest.approx(sum(map(model.log_joint, y, states)), rel=1e-12)


def test_long_data_gets_more_sweeps_only_while_the_runs_disagree(monkeypatch):
    model, y = case({})
    monkeypatch.setattr(gibbs, "_BUDGET", 1)
    for agree, sweeps in ((True, 12), (False, 48)):
        monkeypatch.setattr(mcmc.Draws, "converged", agree)
        assert model.smooth(y, method="gibbs").draws.sweeps == sweeps


@pytest.mark.parametrize("verb", ["log_likelihood", "filter", "smooth", "viterbi"])
def test_a_width_is_checked_whatever_the_method(verb):
    model, y = case({})
    for options in ({"width": -1}, {"width": 8, "method": "exact"}):
        with pytest.raises(lt.ModelError, match="width"):
            getattr(model, verb)(y, **options)
