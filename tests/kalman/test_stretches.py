"""Lanes, windows and threads must give what one plain pass does."""

import numpy as np
import pytest
from gaussians import assert_same_moments, random_model, with_gaps

import latens as lt
from latens.kalman import stretches


@pytest.fixture
def taken(monkeypatch):
    """Whether each attempt at stretches gave a result."""
    outcomes, run = [], stretches.run

    def noting(*arguments, **options):
        outcomes.append(run(*arguments, **options))
        return outcomes[-1]

    monkeypatch.setattr(stretches, "run", noting)
    return outcomes


def assert_as_plain(monkeypatch, model, y, *inputs, **options):
    def results():
        smoothed = model.smooth(y, *inputs, **options, pairwise=True)
        return (
            model.sequence_log_likelihoods(y, *inputs, **options),
            model.filter(y, *inputs, **options),
            smoothed,
        )

    found = results()
    monkeypatch.setattr(stretches, "run", lambda *arguments, **options: None)
    expected = results()
    assert found[0] == pytest.approx(expected[0], rel=1e-11)
    for ours, plain in zip(found[1:], expected[1:], strict=True):
        assert ours.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-11)
        assert_same_moments(ours, plain.means, plain.covariances, 1e-9)
        assert ours.signal.variances == pytest.approx(plain.signal.variances, rel=1e-8, abs=1e-12)
    np.testing.assert_allclose(found[2].lagged, expected[2].lagged, atol=1e-9)


@pytest.mark.parametrize(("n", "p", "n_steps"), [(1, 1, 20_011), (3, 2, 9_000), (9, 5, 6_007)])
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_long_sequence_in_windows(n, p, n_steps, gaps, taken, monkeypatch):
    rng = np.random.default_rng(n)
    model = random_model(rng, n, p, 0.8, control=np.ones(n), initial_covariance=None)
    inputs = rng.normal(size=n_steps)
    y = with_gaps(model.sample(n_steps, rng, inputs).observations, rng, gaps, gaps)
    assert_as_plain(monkeypatch, model, y, inputs)
    assert [own is not None for own in taken] == [True] * 3


def test_uneven_steps_in_windows(taken, monkeypatch):
    times = np.random.default_rng(0).exponential(size=12_000).cumsum()
    model = lt.constant_velocity(axes=2)
    assert_as_plain(
        monkeypatch, model, model.sample(12_000, 0, times=times).observations, times=times
    )
    assert [own is not None for own in taken] == [True] * 3


def test_windows_that_meet_in_a_long_gap_are_not_used(taken, monkeypatch):
    y = lt.local_level().sample(12_000, rng=0).observations
    y[5_000:7_000] = np.nan
    assert_as_plain(monkeypatch, lt.local_level(), y)
    assert taken == [None] * 3


def test_windows_that_have_not_forgotten_their_start_are_not_used(taken, monkeypatch):
    monkeypatch.setattr(stretches, "_MARGIN", 1.0)
    model = lt.LinearGaussian(1, 1e-2, 1, 1, 0, 1)
    assert_as_plain(monkeypatch, model, model.sample(20_000, rng=0).observations)
    assert taken == [None] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"initial_covariance": None},
        {"observation_noise": [0, 1]},
        {"observation": np.random.default_rng(0).normal(size=(90, 2, 5))},
    ],
)
def test_series_with_the_same_gaps_in_lanes(changes, taken, monkeypatch):
    rng = np.random.default_rng(1)
    model = random_model(rng, 5, 2, control=np.ones(5), **changes)
    y = rng.normal(size=(37, 90, 2)) + with_gaps(np.zeros((90, 2)), rng, 0.02, 0.02)
    assert_as_plain(monkeypatch, model, lt.Sequences(y, rng.normal(size=(37, 90))))
    assert [own is not None for own in taken] == [True] * 3


@pytest.mark.parametrize("noise", [1, 0])
def test_many_series_equal_each_alone_on_any_number_of_threads(noise, monkeypatch):
    rng = np.random.default_rng(2)
    model = random_model(rng, 3, 1, initial_covariance=None, observation_noise=noise)
    parts = [
        with_gaps(rng.normal(size=(rng.choice([0, 1, 200, 200, 200]), 1)), rng, 0.002, 0)
        for _ in range(200)
    ]
    together = model.smooth(lt.Sequences(parts))
    alone = [model.smooth(part) for part in parts]
    assert_same_moments(
        together,
        *(
            np.concatenate([getattr(own, name) for own in alone])
            for name in ("means", "covariances")
        ),
    )
    monkeypatch.setenv("LATENS_THREADS", "1")
    assert np.array_equal(model.smooth(lt.Sequences(parts)).means, together.means)
