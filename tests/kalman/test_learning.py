import numpy as np
import pytest
from gaussians import random_model, with_gaps
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import latens as lt
from latens.kalman.climb import Problem, Round
from latens.kalman.coordinates import free_entries
from latens.kalman.score import Layout
from latens.progress import Progress

FLOW = nile.load().data["volume"].to_numpy()


def variances(model):
    return [*model.observation_noise.diagonal(), *model.process_noise.diagonal()]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e9)])
def test_the_nile_gives_the_published_variances_in_any_units(unit, offset):
    fit = lt.local_level().fit(unit * FLOW + offset)
    assert fit.converged
    assert np.divide(variances(fit.model), unit**2) == pytest.approx([15099, 1469.1], rel=2e-4)
    assert fit.log_likelihood + 99 * np.log(unit) == pytest.approx(-632.5456, abs=1e-4)


@pytest.mark.parametrize("start", [(1, 1), (1e-12, 1e8), (1e8, 1e-12)])
def test_a_climb_gets_off_the_plateau_of_a_tiny_variance(start):
    fit = lt.local_level(*start).fit(FLOW, search=False)
    assert variances(fit.model) == pytest.approx([15099, 1469.1], rel=1e-3)
    assert (np.diff(fit.history) >= 0).all()
    assert fit.history[-1] == fit.log_likelihood


@pytest.mark.parametrize("seed", range(4))
def test_a_trend_is_fitted_no_worse_than_by_statsmodels(seed):
    model = lt.local_trend(0.1 * seed, 0.01, 1, continuous=False)
    y = model.sample(150, rng=seed).observations[:, 0]
    peer = UnobservedComponents(y, "lltrend", use_exact_diffuse=True).fit(disp=False)
    assert lt.local_trend(continuous=False).fit(y).log_likelihood > peer.llf_obs[2:].sum() - 1e-4


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"process_noise": [1, 2, 3], "initial_covariance": [1, 1, 1]},
        {"initial_covariance": None},
    ],
)
def test_the_gradient_is_that_of_the_likelihood(changes):
    rng = np.random.default_rng(0)
    model = random_model(rng, 3, 2, control=rng.normal(size=(3, 2)), offset=[5, 6], **changes)
    y = lt.Sequences(
        with_gaps(rng.normal(size=(200, 2)), rng).reshape(5, 40, 2), rng.normal(size=(5, 40, 2))
    )
    layout = Layout(model._reader.read(y, None, None)[1])
    free = free_entries(model, {"transition": np.eye(3, dtype=bool)}, 5)
    own = Round(Problem(layout, free, {}, Progress()), model, 0.0)
    at, direction = rng.normal(size=(2, len(own.reaches))) / 3
    slope = (own.loss(at + 1e-5 * direction)[0] - own.loss(at - 1e-5 * direction)[0]) / 2e-5
    assert own.loss(at)[1] @ direction == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("start", [None, 1])
def test_unknown_dynamics_are_recovered_from_a_start_whose_states_are_alike(start):
    turn = 0.9 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    truth = lt.LinearGaussian(
        turn, 1, [[1, 0], [1, 2], [0, 1e3]], [1, 1, 1e6], 0, 5, offset=[0, 1e6, 0]
    )
    y, fresh = (truth.sample(1500, rng=seed).observations for seed in (0, 1))
    guess = lt.LinearGaussian(np.eye(2) / 2, np.eye(2), np.ones((3, 2)), 1, 0, start, offset=0)
    fit = guess.fit(with_gaps(y, np.random.default_rng(0), 0.03, 0.03))
    assert guess.log_likelihood(fresh) < truth.log_likelihood(fresh) - 1000
    assert fit.model.log_likelihood(fresh) > truth.log_likelihood(fresh) - 25
    assert np.sort(np.linalg.eigvals(fit.model.transition)) == pytest.approx(
        np.sort(np.linalg.eigvals(turn)), abs=0.03
    )
    assert np.count_nonzero(fit.model.observation_noise) == 3


def test_frozen_entries_stay_and_the_others_are_learned_from_many_sequences():
    rng = np.random.default_rng(1)
    truth = lt.LinearGaussian(
        [[0.9, 0.2], [0, 0.5]], [1, 0.5], np.eye(2), [0.3, 0.6], [5, -5], [4, 1], [1, 2]
    )
    inputs = rng.normal(size=(300, 20))
    y = lt.Sequences([truth.sample(20, rng, own).observations for own in inputs], inputs)
    guess = lt.LinearGaussian(np.eye(2), 9, np.eye(2), [0.3, 9], 0, 1, [0, 0])
    zero = np.array([[False, False], [True, False]])
    model = guess.fit(
        y, frozen={"observation": True, "transition": zero, "observation_noise": [True, False]}
    ).model
    assert (model.transition[1, 0], model.observation_noise[0, 0]) == (0, 0.3)
    assert model.observation.tolist() == [[1, 0], [0, 1]]
    for name in (
        "transition",
        "process_noise",
        "observation_noise",
        "control",
        "initial_mean",
        "initial_covariance",
    ):
        assert getattr(model, name) == pytest.approx(getattr(truth, name), rel=0.25), name


def test_a_drift_is_learned_at_uneven_times():
    times = np.random.default_rng(2).exponential(size=3000).cumsum()
    truth = lt.LinearGaussian(-0.3, 2, 1, 0.1, 0, "stationary", offset=50, continuous=True)
    y = truth.sample(3000, 0, times=times).observations
    model = (
        truth.replace(transition=-2, process_noise=1, offset=0)
        .fit(y, times=times, frozen="observation")
        .model
    )
    assert [model.transition.item(), *variances(model), *model.offset] == pytest.approx(
        [-0.3, 0.1, 2, 50], rel=0.2
    )


@pytest.mark.parametrize("free", ["offset", "initial_mean"])
def test_a_fit_does_not_depend_on_the_level_of_the_data(free):
    model = lt.LinearGaussian(0.8, 1, 1, 0.5, 0, "stationary", offset=0)
    model = (
        model if free == "offset" else lt.LinearGaussian(1, 1, 1, 0.5, 0, 1, frozen="transition")
    )
    y = model.sample(1000, rng=0).observations
    near, far = (model.fit(y + own, frozen="observation").log_likelihood for own in (0, 1e5))
    assert far == pytest.approx(near, abs=1e-3)


def test_a_fit_does_not_depend_on_the_unit_of_time():
    model, t = (
        lt.LinearGaussian(-0.3, 1, 1, 0.2, 0, "stationary", continuous=True),
        np.arange(400.0),
    )
    y = model.sample(400, 0, times=t).observations
    fits = [model.fit(y, times=unit * t, frozen="observation") for unit in (1, 1e4, 1e-4)]
    assert np.ptp([own.log_likelihood for own in fits]) < 1e-3


def test_an_autoregression_without_sensor_noise_is_least_squares():
    truth = lt.LinearGaussian([[0.5, 0.3], [1, 0]], [1, 0], [1, 0], 0)
    y = truth.sample(400, rng=0).observations[:, 0]
    kept = {"observation": True, "transition": np.array([[False] * 2, [True] * 2])}
    model = truth.replace(transition=[[0.1, 0.1], [1, 0]]).fit(y, frozen=kept).model
    expected = np.linalg.lstsq(np.column_stack([y[1:-1], y[:-2]]), y[2:])[0]
    assert model.transition[0] == pytest.approx(expected, abs=1e-4)
    assert (model.observation_noise.item(), model.process_noise[1, 1]) == (0, 0)


@pytest.mark.parametrize("y", [np.zeros(20), np.full(20, 7.1), 0.1 * np.arange(20)])
def test_data_without_noise_gives_a_usable_model(y):
    result = lt.local_trend().fit(y).model.forecast(y).observations
    assert result.means.item() == pytest.approx(2 * y[-1] - y[-2])
    assert 0 < result.variances.item() < 1e-12


def test_a_fit_that_is_cut_short_says_so():
    assert not lt.local_level().fit(FLOW, max_iter=1).converged
    assert variances(lt.local_level().fit(FLOW, max_iter=0).model) == [1, 1]
