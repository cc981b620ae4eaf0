import numpy as np
import pytest
from gaussians import assert_same_moments, random_covariance, random_model, with_gaps

import latens as lt
from latens.parameters import wrapped


def as_functions(model):
    def transition(x, input):
        return x @ model.transition.T + model.control @ input

    parts = (
        transition,
        model.process_noise,
        lambda x: x @ model.observation.T,
        model.observation_noise,
    )
    return lt.NonlinearGaussian(*parts, model.initial_mean, model.initial_covariance)


def swing(x, dt):
    speed = x[:, 1] - dt * 9.8 * np.sin(x[:, 0])
    return np.column_stack([x[:, 0] + dt * speed, speed])


def height(x):
    return np.sin(x[:, 0])


@pytest.mark.parametrize("is_singular", [False, True])
def test_sigma_points_agree_with_kalman_on_linear_models(is_singular):
    rng = np.random.default_rng(0)
    changes = {
        "process_noise": random_covariance(rng, 5, 2),
        "initial_covariance": 0,
        "observation_noise": [0, 1],
    }
    linear = random_model(rng, 5, 2, control=np.ones(5), **(changes if is_singular else {}))
    inputs = [rng.normal(size=n) for n in (60, 0, 9)]
    y = lt.Sequences(
        [with_gaps(linear.sample(len(own), rng, own).observations, rng) for own in inputs], inputs
    )
    model = as_functions(linear)
    assert model.sequence_log_likelihoods(y) == pytest.approx(linear.sequence_log_likelihoods(y))
    for verb in (
        lambda m: m.filter(y),
        lambda m: m.smooth(y),
        lambda m: m.smooth(y).signal,
        lambda m: m.forecast(y, 2, future_inputs=[1, 2]).observations,
    ):
        found, expected = verb(model), verb(linear)
        assert found.means == pytest.approx(expected.means, abs=1e-8)
        assert found.covariances == pytest.approx(expected.covariances, abs=1e-8)


def test_particles_agree_with_kalman_on_a_linear_model():
    rng = np.random.default_rng(1)
    model = random_model(rng, 2, 2, control=[1, 2], observation_noise=[[2, 1], [1, 2]])
    inputs = rng.normal(size=30)
    y = with_gaps(model.sample(30, rng, inputs).observations, rng)
    for seen in (model, as_functions(model)):
        particles = lt.ParticleFilter(seen, 20_000)
        assert particles.log_likelihood(y, inputs) == pytest.approx(
            model.log_likelihood(y, inputs), abs=0.3
        )
        for found, exact in (
            (own.smooth(y, inputs) for own in (particles, model)),
            (own.filter(y, inputs) for own in (particles, model)),
        ):
            assert_same_moments(
                lt.moments.Moments(
                    found.means, (found.covariances + found.covariances.mT) / 2, "ab", y
                ),
                exact.means,
                exact.covariances,
                0.2,
            )


def test_the_moments_of_a_square_are_exact():
    model = lt.NonlinearGaussian(np.square, 0.5, lambda x: x, 1, 3, 2)
    ahead = model.forecast([None])
    assert (ahead.means.item(), ahead.variances.item()) == pytest.approx(
        (9 + 2, 4 * 9 * 2 + 2 * 4 + 0.5)
    )


def test_a_pendulum_is_tracked_within_its_bands():
    model = lt.NonlinearGaussian(swing, [1e-4, 0.02], height, 0.01, [1.2, 0], 0.05, angles=[0])
    times = np.random.default_rng(0).uniform(0.01, 0.03, 1500).cumsum()
    sample = model.sample(1500, rng=1, times=times)
    errors = []
    for result in (
        model.filter(sample.observations, times=times),
        model.smooth(sample.observations, times=times),
    ):
        errors.append(np.std(result.means - sample.states, axis=0))
        assert np.mean((result.means - sample.states) ** 2 / result.variances) == pytest.approx(
            1, abs=0.35
        )
    assert (errors[1] < 0.8 * errors[0]).all()


@pytest.mark.parametrize("spread", [0.1, 30.0])
def test_angles_cross_the_cut_as_if_there_were_none(spread):
    line = lt.LinearGaussian([[1, 1], [0, 1]], [1e-3, 1e-4], [1, 0], 0.01, [3, 0.3], [spread, 1e-3])
    turned = line.replace(initial_covariance=[0.1, 1e-3]).sample(200, rng=0).observations
    model = lt.NonlinearGaussian(
        lambda x: np.column_stack([wrapped(x[:, 0] + x[:, 1]), x[:, 1]]),
        line.process_noise,
        lambda x: wrapped(x[:, 0]),
        0.01,
        line.initial_mean,
        line.initial_covariance,
        states=["heading", "rate"],
        angles="heading",
        observed_angles=[0],
    )
    found, expected = model.smooth(wrapped(turned)), line.smooth(turned)
    assert np.ptp(turned) > 20
    assert found.log_likelihood == pytest.approx(expected.log_likelihood)
    assert found.means[:, 0] == pytest.approx(wrapped(expected.means[:, 0]))
    assert found.covariances == pytest.approx(expected.covariances)


def test_functions_are_saved_by_name(tmp_path):
    model, path = lt.NonlinearGaussian(swing, 0.1, height, 0.1, [1, 0], 1), tmp_path / "model.json"
    lt.save(model, path)
    assert lt.load(path, [swing, height]).log_likelihood([0.5, 0.2]) == model.log_likelihood(
        [0.5, 0.2]
    )
    with pytest.raises(lt.ModelFileError, match="your function 'swing'"):
        lt.load(path)
    with pytest.raises(lt.ModelError, match="lambda"):
        lt.save(model.replace(observation=lambda x: x[:, 0]), path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": lambda x: np.array([x[0] + x[1], x[1]])}, r"gave shape \(2, 2\)"),
        ({"transition": lambda x: x / np.linalg.norm(x)}, "each row of states by itself"),
        ({"transition": lambda x, u: x}, "argument 'u'"),
        ({"transition": np.eye(2)}, "must be a function"),
        ({"observation": lambda x: x[1]}, r"x\[:, 0\]"),
        (
            {"observation": lambda x: np.where(x[:, 0] > 0, x[:, 0], np.nan)},
            "step 0: observation is not finite",
        ),
        ({"angles": ["yaw"]}, "angles lists 'yaw'"),
    ],
)
def test_faulty_functions_are_named(changes, message):
    with pytest.raises(lt.ModelError, match=message):
        lt.NonlinearGaussian(swing, 0.1, height, 0.1, [1, 0], 1).replace(**changes).filter(
            [0.5, 0.2]
        )
