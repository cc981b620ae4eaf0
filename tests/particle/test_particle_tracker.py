import copy
from pathlib import Path

import numpy as np
import pytest
from particle_models import GuidedLevel, Level, Plane

import latens as lt

INPUTS = np.sin(np.arange(20.0))


def readings(model):
    y = lt.ParticleFilter(model).sample(20, rng=0, inputs=INPUTS).observations
    y[5], y[9, 0] = np.nan, np.nan
    return y if y.shape[1] > 1 else y[:, 0]


@pytest.mark.parametrize("model", [Level(), GuidedLevel(), Plane()], ids=type)
def test_a_tracker_equals_the_batch_call_across_a_save(model, tmp_path):
    y, pf = readings(model), lt.ParticleFilter(model, 500, rng=4)
    batch, tracker = pf.filter(y, INPUTS), lt.Tracker(pf, lag=2)
    for t, reading in enumerate(y):
        if t in (0, 1, 11):
            lt.save(tracker, tmp_path / "tracker.json")
            tracker = lt.load(tmp_path / "tracker.json", [type(model)])
        now = tracker.step(reading, INPUTS[t])
        np.testing.assert_allclose(now.mean, batch.means[t], atol=1e-12)
        np.testing.assert_allclose(now.covariance, batch.covariances[t], atol=1e-12)
        assert (now.smoothed is None) == (t < 2)
    assert now.log_likelihood == pytest.approx(batch.log_likelihood)


def test_lagged_estimates_agree_with_kalman():
    y, tracker = readings(Plane()), lt.Tracker(lt.ParticleFilter(Plane(), 40_000), lag=3)
    for east, north in y:
        tracker.advance()
        tracker.observe({"e": east, "n": None})
        now = tracker.observe({"n": north, "e": None})
    score, _, (means, covariances) = Plane().exact(y)
    np.testing.assert_allclose(now.smoothed[0], means[-4], atol=0.05)
    np.testing.assert_allclose(tracker.pending()[1], covariances[-3:], atol=0.05)
    assert now.log_likelihood == pytest.approx(score, abs=0.15)


def test_a_failed_step_leaves_the_tracker_as_it_was():
    class Bounded(Plane):
        def log_observation(self, y, x, t):
            return super().log_observation(y, x, t) - (np.inf if y[0] > 50 else 0)

    pf = lt.ParticleFilter(Bounded(), 300)
    troubled, calm = lt.Tracker(pf, 1), lt.Tracker(pf, 1)
    for t, reading in enumerate(readings(Plane())):
        with pytest.raises(lt.ImpossibleEvidenceError, match=f"step {t}:"):
            troubled.step([99, 0])
        for bad in [[np.inf, 0]] + [[1, 2, 3]] * (t > 0):
            with pytest.raises(lt.DataError, match=f"step {t}"):
                troubled.step(bad)
        np.testing.assert_equal(troubled.step(reading), calm.step(reading))


def test_a_copy_of_a_tracker_goes_on_alike():
    tracker = lt.Tracker(lt.ParticleFilter(Level()))
    tracker.step(0.5)
    np.testing.assert_equal(copy.deepcopy(tracker).step(1.0), tracker.step(1.0))


def test_a_tracker_warns_when_the_weights_first_degenerate():
    tracker = lt.Tracker(lt.ParticleFilter(Level(), resampling=None))
    with pytest.warns(lt.DegeneracyWarning, match="step 1:") as caught:
        [tracker.step(reading) for reading in (0, 40, None, 40, 40)]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_saved_filter_opens_with_its_class():
    path = Path(__file__).parents[1] / "fixtures" / "format_1_particle_tracker.json"
    with pytest.raises(lt.ModelFileError, match="pass it to load"):
        lt.load(path)
    tracker = lt.load(path, [Level])
    assert (tracker.n_steps, tracker.model.model.a, tracker.model.resampling) == (
        2,
        0.5,
        "residual",
    )
    assert tracker.step(0.3).smoothed[0].shape == (1,)
