import numpy as np
import pytest
import reference
from models import FAMILIES, RICHER, agreement, random_data, random_model, sticky, two_levels
from numpy.testing import assert_allclose
from scipy import stats

import latens as lt
from latens.coordinates import Coordinates


def problem(family, k=3, n_steps=300, gaps=0.08, seed=0):
    rng = np.random.default_rng(seed)
    model = random_model(family, "sticky", k, rng)
    return model, *random_data(model, n_steps, rng, gaps)


@pytest.mark.parametrize("k", [1, 3, 9])
@pytest.mark.parametrize("family", RICHER)
def test_densities_match_scipy(family, k):
    model, y, x = problem(family, k, 61)
    expected = reference.log_densities(model.emission, y, x)
    assert_allclose(model.emission.log_density(y, x), expected, rtol=1e-11, atol=1e-11)
    assert_allclose(
        model.smooth(y, x).probs, reference.forward_backward(model, y, x).smoothed, atol=1e-11
    )


def slopes(model, y, x, known=None):
    """The log-likelihood's slope along each free number of the emission."""
    coordinates = Coordinates(model.emission.learnable(), known or {})

    def at(point):
        emission = model.emission.replace(coordinates.at(point))
        return lt.HMM(model.initial, model.transition, emission).log_likelihood(y, x)

    return np.array([(at(step) - at(-step)) / 2e-5 for step in 1e-5 * np.eye(len(coordinates))])


@pytest.mark.parametrize("family", RICHER)
def test_em_climbs_to_a_stationary_point_with_gaps(family):
    model, y, x = problem(family, 2, 1500, 0.04)
    fit = model.fit(y, x, prior=0, tol=1e-9)
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-7
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y, x), abs=1e-8)
    assert abs(slopes(fit.model, y, x)).max() < 0.02


@pytest.mark.parametrize("family", [*RICHER, "full", "spherical", "tied", "poisson"])
def test_each_parameter_can_be_frozen_and_the_rest_is_then_the_best(family):
    model, y, x = problem(family, 2, 800, 0.02)
    for name, parameter in model.emission.learnable().items():
        states = None if parameter.state_axis is None else [1]
        fit = model.fit(y, x, prior=0, tol=1e-9, frozen={name: states})
        new = fit.model.learnable()[name].values
        assert (new[states] == parameter.values[states]).all()
        assert states is None or (new[0] != parameter.values[0]).any()
        assert abs(slopes(fit.model, y, x, fit._known)).max() < 0.03, name


@pytest.mark.parametrize("family", [*RICHER, *FAMILIES])
def test_a_heavy_prior_wins_and_a_weightless_one_changes_nothing(family):
    model, y, x = problem(family, 2)
    values = {name: own.values for name, own in model.learnable().items()}
    plain = model.fit(y, x, max_iter=3).model.learnable()
    for weight, expected in ((1e12, values), (0, {n: own.values for n, own in plain.items()})):
        priors = {name: (own, weight) for name, own in values.items()}
        for name, own in model.fit(y, x, max_iter=3, priors=priors).model.learnable().items():
            assert_allclose(own.values, expected[name], atol=1e-6, rtol=1e-6, err_msg=name)


def distance(found, true):
    """The largest error of a parameter, as a share of 1 plus its size, in the better order."""

    def error(emission):
        pairs = zip(emission.learnable().values(), true.learnable().values(), strict=True)
        return max((abs(a.values - b.values) / (1 + abs(b.values))).max() for a, b in pairs)

    return min(error(found), error(found.take(np.array([1, 0]))))


@pytest.mark.parametrize("family", RICHER)
def test_em_recovers_the_parameters_from_a_start_that_is_far_off(family):
    true, y, x = problem(family, 2, 40_000, 0.01, seed=1)
    coordinates = Coordinates(true.emission.learnable())
    signs = np.random.default_rng(0).choice([-1, 1], len(coordinates))
    emission = true.emission.replace(coordinates.at(0.7 * signs))
    found = lt.HMM([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], emission).fit(y, x, tol=0.01).model
    assert distance(found.emission, true.emission) < 0.08 < distance(emission, true.emission)
    assert_allclose(found.transition, true.transition, atol=0.02)


@pytest.mark.parametrize("family", sorted(set(RICHER) - {"blend"}))
def test_fit_hmm_finds_what_em_finds_from_the_truth(family):
    true, y, x = problem(family, 3, 2000, 0.01, seed=2)
    name, _, kind = family.rpartition("-")
    name, options = (name, {"covariance": kind}) if kind in ("full", "tied") else (family, {})
    options = options or {"covariance": "auto" if name == "binomial" else "diagonal"}
    options |= {"order": 2} if name == "autoregressive" else {}
    emission = {"binomial": true.emission, "student": "student-t"}.get(name, name)
    fit = lt.fit_hmm(y, 3, emission, inputs=x, **options)
    assert type(fit.model.emission) is type(true.emission)
    assert fit.log_likelihood > true.fit(y, x).log_likelihood - 0.5


@pytest.mark.parametrize("family", RICHER)
def test_residuals_of_the_true_model_are_standard_normal(family):
    model, y, x = problem(family, 3, 3000, 0.02)
    assert model.residuals(y[:0], None if x is None else x[:0]).size == 0
    residuals = model.residuals(y, x)
    for column in residuals.T:
        assert np.isnan(column).mean() < 0.2
        assert stats.kstest(column[~np.isnan(column)], "norm").pvalue > 1e-4


@pytest.mark.parametrize("family", RICHER)
def test_models_are_saved_exactly(family, tmp_path):
    model, y, x = problem(family)
    fitted = model.fit(y, x, max_iter=2).model
    lt.save(fitted, tmp_path / "model.json")
    assert lt.load(tmp_path / "model.json").log_likelihood(y, x) == fitted.log_likelihood(y, x)


@pytest.mark.parametrize(
    "family", ["mixture", "student-t", "autoregressive", "regression", "gamma"]
)
def test_units_and_offsets_change_nothing(family):
    _, y = two_levels()
    y, x = np.exp(y / 2), np.random.default_rng(1).normal(size=200)

    def fitted(y, x):
        x = x if family == "regression" else None
        return lt.fit_hmm(y, 2, family, inputs=x).model.smooth(y, x).probs

    expected = fitted(y, x)
    assert_allclose(fitted(1e-6 * y, 1e5 * x + 1e9), expected, atol=1e-3)
    assert_allclose(fitted(1e6 * y + 1e12 * (family != "gamma"), 1e-7 * x), expected, atol=1e-3)


def test_h15_mixtures_with_a_state_of_exact_zeros():
    states, y = two_levels()
    model = lt.fit_hmm(y * states, 2, "mixture", components=2).model
    assert all(np.isfinite(own.values).all() for own in model.learnable().values())
    assert (model.viterbi(y * states).states == states).all()


@pytest.mark.parametrize(("prior", "tolerance"), [(0, 1e-12), (0.01, 1e-2)])
def test_h16_and_h17_the_variance_is_taken_around_the_new_or_the_frozen_mean(prior, tolerance):
    y = [9, 11] * 5
    mixture = lt.HMM([1], [[1]], lt.GaussianMixture([[1]], [[0]], 1.0))
    found = mixture.fit(y, max_iter=1, prior=prior).model.emission
    assert_allclose([found.means[0, 0], found.variances[0, 0]], [10, 1], atol=tolerance)
    for mean, variance in ((10, 1), (8, 5)):
        for emission in (lt.Gaussian([mean], 7.0), lt.GaussianMixture([[1]], [[mean]], 7.0)):
            found = lt.HMM([1], [[1]], emission).fit(y, prior=prior, frozen="means").model.emission
            assert_allclose(
                [found.means.item(), found.variances.item()], [mean, variance], atol=tolerance
            )


@pytest.mark.parametrize(
    "family", ["mixture", "student-t", "autoregressive", "regression", "gamma", "von-mises"]
)
@pytest.mark.parametrize("damage", ["coded", "rounded"])
def test_no_state_collapses_onto_repeated_values(family, damage):
    rng = np.random.default_rng(0)
    states = np.repeat([0, 1] * 5, 60)
    y = 1 + 1.4 * states + 0.25 * rng.normal(size=600)
    y = (
        np.where(rng.random(600) < 0.25, 1.0 + 1.4 * states, y)
        if damage == "coded"
        else np.round(4 * y) / 4
    )
    x = rng.normal(size=600) if family == "regression" else None
    assert agreement(lt.fit_hmm(y, 2, family, inputs=x).model.viterbi(y, x).states, states) > 0.98
    # With states to spare, none may earn a density far above that of the clean data.
    assert lt.fit_hmm(y, 4, family, inputs=x).model.emission.log_density(y, x).max() < 4


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(100, 6), (200, 10)])
def test_no_state_collapses_onto_a_few_rows_that_lie_on_a_line(n_rows, n_inputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_inputs))
    y = x.sum(1) + rng.normal(size=n_rows)
    assert lt.fit_hmm(y, emission="regression", inputs=x).model.n_states == 1
    assert lt.fit_hmm(x, emission="autoregressive").model.n_states == 1
    assert lt.fit_hmm(y, 3, "regression", inputs=x).model.emission.variances.min() > 0.03


def test_rows_that_an_autoregression_cannot_score_are_counted():
    y = np.random.default_rng(0).normal(size=300)
    y[::5] = np.nan
    assert "120 of 300 rows" in lt.fit_hmm(y, 1, "autoregressive", order=2).notes[-1]
    with pytest.raises(lt.DataError, match="no row is observed together with the 4 rows"):
        lt.fit_hmm(y, 1, "autoregressive", order=4)
    with pytest.raises(lt.DataError, match="only 4 rows"):
        lt.fit_hmm(y[:10], 1, "autoregressive", order=2)


def test_the_interval_of_an_angle_lies_around_its_mean():
    forecast = sticky(lt.VonMises([3.1, 3.1], 50.0)).forecast([3.0])
    ends = [forecast.quantile(q).item() for q in (0.05, 0.95)]
    assert_allclose(ends, stats.vonmises.ppf([0.05, 0.95], 50, 3.1), atol=1e-4)


def test_a_state_without_data_keeps_its_parameters():
    for family in RICHER:
        model, y, x = problem(family, 2)
        lonely = lt.HMM([1, 0], np.eye(2), model.emission).fit(y, x, max_iter=3, prior=0).model
        for name, own in model.emission.learnable().items():
            if own.state_axis == 0:
                assert_allclose(lonely.learnable()[name].values[1], own.values[1], err_msg=family)


def test_autoregression_is_least_squares_and_never_reaches_across_sequences():
    rng = np.random.default_rng(0)
    parts = [100 * n + rng.normal(size=size).cumsum() for n, size in enumerate([50, 1, 2, 0, 80])]
    start = lt.HMM([1], [[1]], lt.Autoregressive([[0, 0]], variances=1.0))
    found = start.fit(lt.Sequences(parts), prior=0).model
    rows = np.array([[1, y[t - 1], y[t - 2], y[t]] for y in parts for t in range(2, len(y))])
    line, squares, *_ = np.linalg.lstsq(rows[:, :3], rows[:, 3])
    assert_allclose([*found.emission.intercepts, *found.emission.coefficients[0]], line, rtol=1e-7)
    assert_allclose(found.emission.variances, squares / len(rows))
    assert found.smooth(lt.Sequences(parts)).probs.shape == (133, 1)


@pytest.mark.parametrize("family", [lt.BernoulliRegression, lt.PoissonRegression])
def test_newton_steps_never_overshoot(family):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_t(3, 500).clip(-9, 9), np.ones(500)])
    y = lt.HMM([1], [[1]], family([[0.5, 0]], 1.0)).sample(500, rng, x).observations
    fit = lt.HMM([1], [[1]], family([[-4, 0]], -12.0)).fit(y, x, prior=0)
    assert np.diff(fit.history).min() > -1e-9
    assert_allclose(fit.model.emission.coefficients, [[0.5, 0]], atol=0.2)
    separated = lt.HMM([1], [[1]], family([[0, 0]])).fit(x[:, 0] > 0, x)
    assert separated.converged
    assert abs(separated.model.emission.coefficients).max() < 100


def test_forecasts_of_an_autoregression_match_simulation():
    emission = lt.Autoregressive([[0.9, -0.3], [-0.5, 0.2]], [1.0, -2.0], variances=[0.5, 2.0])
    model, rng, n = sticky(emission), np.random.default_rng(0), 200_000
    y = model.sample(30, rng).observations
    forecast = model.forecast(y, steps=4)
    states = 1 * (rng.random(n) < model.filter(y).probs[-1, 1])
    recent = np.tile(y[:-3:-1], (n, 1))
    for step in range(4):
        states = np.where(rng.random(n) < 0.9, states, 1 - states)
        noise = np.sqrt(emission.variances[states]) * rng.normal(size=n)
        drawn = (
            emission.intercepts[states] + (emission.coefficients[states] * recent).sum(1) + noise
        )
        recent = np.column_stack([drawn, recent[:, 0]])
        assert forecast.means[step, 0] == pytest.approx(drawn.mean(), abs=0.02)
        assert forecast.variances[step, 0] == pytest.approx(drawn.var(), rel=0.02)
        assert (drawn < forecast.quantile(0.9)[step, 0]).mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("family", RICHER)
def test_one_step_forecasts_match_the_residuals_scale(family):
    model, y, x = problem(family, 2, 21, gaps=0)
    forecast = model.forecast(y[:20], 1, x)
    assert len(forecast.to_frame()) == 1
    median, score = forecast.quantile(0.5)[0], model.residuals(y, x)[-1]
    for d in np.flatnonzero(~np.isnan(median)):
        value = float(y.reshape(21, -1)[-1, d])
        if not model.emission.part_of(d)[0].is_circular:
            assert value == median[d] or (value > median[d]) == (score[d] > 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lt.Gamma([1], 2).log_density([0]), "give it zero_probs"),
        (lambda: lt.Gamma([1], 2, 0.1).log_density([-1]), "negative"),
        (lambda: lt.Gamma([1, 2], [1, 2, 3]), "shapes has shape"),
        (lambda: lt.VonMises([0], 1).log_density([170]), "radians"),
        (lambda: lt.Bernoulli([0.5]).log_density([2]), "0 or 1"),
        (lambda: sticky(lt.PoissonRegression([1, 1])).sample(1, 0, [99]), "too large"),
        (lambda: sticky(lt.Autoregressive([9, 9], 0, 1.0)).forecast([1], 999).means, "explosive"),
        (lambda: lt.Bernoulli([1.5]), "between 0 and 1"),
        (lambda: lt.NegativeBinomial([1], 1).log_density([0.5]), "not a count"),
        (lambda: lt.StudentT([0], 1.0, dof=0), "dof is 0"),
        (lambda: lt.GaussianMixture([[0.5, 0.6]], [[0, 1]], 1.0), "sums to 1.1"),
        (lambda: lt.GaussianMixture([[1]], [[0, 1]], 1.0), "means has shape"),
        (lambda: lt.Autoregressive(np.zeros((2, 3, 2)), variances=1.0), "columns, columns"),
        (lambda: sticky(lt.Multinomial([[1, 0], [0, 1]])).sample(3), "needs n_trials"),
        (lambda: sticky(lt.PoissonRegression([1, 2])).smooth([1, 2]), "needs inputs"),
        (lambda: sticky(lt.PoissonRegression([1, 2])).smooth([1, 2], [1, None]), "step 1.*missing"),
        (
            lambda: sticky(lt.PoissonRegression([1, 2])).smooth([1, 2], [1, "a"]),
            "'a', not a number",
        ),
        (lambda: sticky(lt.PoissonRegression([1, 2], inputs="a")).smooth([1], {"b": [1]}), "lacks"),
        (
            lambda: sticky(lt.Autoregressive([0, 1], 0, 1.0)).forecast([1, None]).means,
            "without gaps",
        ),
        (lambda: sticky(lt.Autoregressive([9, 9], 0, 1.0)).sample(999), "explosive"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lt.LatensError, match=message):
        call()
