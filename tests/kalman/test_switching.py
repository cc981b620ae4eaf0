from itertools import product

import numpy as np
import pytest
from gaussians import assert_same_moments, random_model, with_gaps
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import latens as lt


def textbook_imm(model, y):
    probs, total, results = model.initial, 0.0, []
    beliefs = [(own.initial_mean, own.initial_covariance) for own in model.models]

    def merged(weights):
        mean = sum(w * m for w, (m, _) in zip(weights, beliefs, strict=True))
        pairs = zip(weights, beliefs, strict=True)
        return mean, sum(w * (c + np.outer(m - mean, m - mean)) for w, (m, c) in pairs)

    for t, row in enumerate(y):
        if t:
            joint = probs[:, None] * model.transition
            mixed, probs = [merged(own / own.sum()) for own in joint.T], joint.sum(0)
            moves = [(own.transition, own.process_noise) for own in model.models]
            beliefs = [
                (f @ m, f @ c @ f.T + q) for (f, q), (m, c) in zip(moves, mixed, strict=True)
            ]
        densities = []
        for k, (own, (mean, covariance)) in enumerate(zip(model.models, beliefs, strict=True)):
            spread = own.observation @ covariance @ own.observation.T + own.observation_noise
            gain, error = (
                covariance @ own.observation.T @ np.linalg.inv(spread),
                row - own.observation @ mean,
            )
            densities.append(multivariate_normal.pdf(error, cov=spread))
            beliefs[k] = mean + gain @ error, covariance - gain @ spread @ gain.T
        total, probs = total + np.log(probs @ densities), probs * densities / (probs @ densities)
        results.append((*merged(probs), probs))
    return total, *map(np.array, zip(*results, strict=True))


def test_the_filter_is_the_textbook_one():
    rng = np.random.default_rng(0)
    model = lt.SwitchingGaussian(
        [random_model(rng, 3, 2) for _ in range(3)], rng.dirichlet([1] * 3, 3), [0.2, 0.3, 0.5]
    )
    y = model.sample(80, rng).observations
    total, means, covariances, probs = textbook_imm(model, y)
    result = model.filter(y)
    assert model.log_likelihood(y) == pytest.approx(total)
    assert result.probs == pytest.approx(probs)
    assert_same_moments(result, means, covariances)


@pytest.mark.parametrize("start", [1, None])
def test_equal_modes_are_one_kalman_filter(start):
    rng = np.random.default_rng(1)
    linear = random_model(rng, 3, 2, initial_covariance=start, offset=[1, 2])
    model = lt.SwitchingGaussian([linear, linear], [[0.9, 0.1], [0.3, 0.7]])
    y = lt.Sequences([with_gaps(rng.normal(size=(n, 2)), rng) for n in (40, 0, 9)])
    assert model.sequence_log_likelihoods(y) == pytest.approx(linear.sequence_log_likelihoods(y))
    for verb in (
        lambda m: m.filter(y),
        lambda m: m.smooth(y),
        lambda m: m.forecast(y, 2).observations,
    ):
        assert verb(model).means == pytest.approx(verb(linear).means)
        assert verb(model).covariances == pytest.approx(verb(linear).covariances)


def test_modes_that_never_switch_are_weighed_exactly_however_unlikely():
    models = [lt.LinearGaussian(0, 1, 1, 1, 0, 1, offset=own) for own in (0, 100)]
    y = [0.0] * 3 + [100.0] * 4
    model = lt.SwitchingGaussian(models, transition=1)
    assert model.log_likelihood(y) == pytest.approx(
        np.logaddexp(*(own.log_likelihood(y) for own in models)) - np.log(2)
    )
    assert model.smooth(y).probs[:, 1] == pytest.approx(np.ones(7))


def test_the_smoother_is_close_to_listing_every_path_of_modes():
    noises = np.array([0.01, 9.0])
    model = lt.SwitchingGaussian([lt.LinearGaussian(1, own, 1, 1, 0, 4) for own in noises], 0.8)
    paths, errors = np.array(list(product(range(2), repeat=7))), []
    priors = np.log(model.transition[paths[:, :-1], paths[:, 1:]]).sum(1)
    given = [model.models[0].replace(process_noise=noises[path, None, None]) for path in paths]
    for seed in range(8):
        y = model.sample(7, rng=seed).observations
        results = [own.smooth(y) for own in given]
        scores = priors + [own.log_likelihood for own in results]
        weights = np.exp(scores - logsumexp(scores))
        means, probs = weights @ [own.means[:, 0] for own in results], weights @ paths
        errors.append(
            [
                [abs(r.means[:, 0] - means).mean(), abs(r.probs[:, 1] - probs).mean()]
                for r in (model.smooth(y), model.filter(y))
            ]
        )
    smoothed, filtered = np.mean(errors, axis=0)
    assert (smoothed < [0.1, 0.06]).all()
    assert (smoothed < filtered / 2.5).all()


def test_switching_beats_every_single_filter_on_a_manoeuvre():
    t = np.arange(300.0)
    push = 1.0 * ((t > 100) & (t < 115)) - 1.5 * ((t > 200) & (t < 210))
    truth = push.cumsum().cumsum()
    y = truth + 10 * np.random.default_rng(0).normal(size=(10, 300))

    def error(model, verb="filter"):
        found = getattr(model, verb)(y[..., None]).means[:, 0].reshape(y.shape)
        return np.sqrt(np.mean((found - truth)[:, 10:] ** 2))

    model = lt.SwitchingGaussian(
        {"cruise": lt.constant_velocity(1e-4, 100), "turn": lt.constant_acceleration(0.1, 100)},
        [[0.99, 0.01], [0.1, 0.9]],
    )
    singles = [
        make(noise, 100)
        for make in (lt.constant_velocity, lt.constant_acceleration)
        for noise in np.logspace(-4, 1, 16)
    ]
    assert model.states == ("position", "velocity", "acceleration")
    for verb in ("filter", "smooth"):
        assert error(model, verb) < 0.9 * min(error(own, verb) for own in singles)
    turning = model.smooth(y[0]).to_frame()["p_turn"].to_numpy()
    assert turning[push != 0].mean() > 0.6 > 0.15 > turning[push == 0].mean()


def test_each_mode_is_seen_through_its_own_sensor():
    plain, y = lt.LinearGaussian(1, 1, 1, 0.01, 0, 100), [5.0, 5.0, 5.0]
    model = lt.SwitchingGaussian([plain, plain.replace(offset=10)])
    assert model.smooth(y).signal.variances == pytest.approx(np.full((3, 1), 0.01), rel=0.02)
    grid = np.linspace(-15, 25, 401)
    density = np.exp(model.sequence_log_likelihoods(lt.Sequences([[*y, own] for own in grid])))
    variance = np.cov(grid, aweights=density, ddof=0)
    assert model.forecast(y).observations.variances.item() == pytest.approx(variance, rel=1e-3)


def test_samples_follow_the_chain_and_the_modes():
    models = [
        lt.LinearGaussian(0, 1, 1, noise, 0, 1, offset=offset)
        for noise, offset in ((3, 0), (8, 50))
    ]
    sample = lt.SwitchingGaussian(models, [[0.9, 0.1], [0.3, 0.7]]).sample(20_000, rng=0)
    assert sample.modes.mean() == pytest.approx(0.25, abs=0.02)
    own = sample.observations[sample.modes == 1]
    assert (own.mean(), own.std()) == pytest.approx((50, 3), abs=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([lt.local_level()],), "at least two"),
        (([lt.local_level(), lt.local_level(axes=2)],), "in common|number of columns"),
        (([lt.local_level(), lt.local_level(continuous=False)],), "kind of time"),
        (([lt.local_trend(), lt.LinearGaussian(1, 1, 1, 1)],), "need names"),
        (([lt.local_level()] * 2, [[1, 1], [0, 1]]), "row 0 sums to 2"),
    ],
)
def test_models_that_do_not_go_together_are_refused(arguments, message):
    with pytest.raises(lt.ModelError, match=message):
        lt.SwitchingGaussian(*arguments)
