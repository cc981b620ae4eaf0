import tracemalloc

import numpy as np
import pandas as pd
import pytest
from models import FAMILIES, PATTERNS, RICHER, STICKY, random_data, random_model, sticky
from numpy.testing import assert_allclose

import latens as lt

CASES = [(family, "sticky") for family in FAMILIES + RICHER] + [
    (family, pattern)
    for pattern in [*PATTERNS, "driven", "driven-holes", "tabled", "timed"]
    for family in (["product"] if pattern == "actions" else ["product", "blend"])
]


def problem(family, pattern, n_steps=40):
    rng = np.random.default_rng(0)
    model = random_model(family, pattern, 5, rng)
    y, x = random_data(model, n_steps, rng)
    return model, y, x, [(y[t], None if x is None else x[t]) for t in range(n_steps)]


@pytest.mark.parametrize(("family", "pattern"), CASES)
def test_it_agrees_with_the_batch_verbs_and_resumes(family, pattern, tmp_path):
    model, y, x, steps = problem(family, pattern)
    tracker, results = lt.Tracker(model, lag=3), []
    for t, step in enumerate(steps):
        if t in (0, 2, 17):
            lt.save(tracker, tmp_path / "tracker.json")
            tracker = lt.load(tmp_path / "tracker.json")
        results.append(tracker.step(*step))
    assert_allclose([r.probs for r in results], model.filter(y, x).probs, rtol=0, atol=1e-12)
    assert_allclose([-r.surprise for r in results], model.step_log_likelihoods(y, x), atol=1e-11)
    assert results[-1].log_likelihood == pytest.approx(model.log_likelihood(y, x), rel=1e-12)
    assert [r.smoothed is None for r in results[:4]] == [True, True, True, False]
    for t in (3, 18, 39):
        smoothed = model.smooth(y[: t + 1], None if x is None else x[: t + 1]).probs
        assert_allclose(results[t].smoothed, smoothed[t - 3], rtol=0, atol=1e-12)
    assert_allclose(tracker.pending(), smoothed[-3:], rtol=0, atol=1e-12)


def test_a_state_that_underflowed_comes_back():
    model = lt.HMM([1, 0], [[0.9, 0.1], [0, 1]], lt.Gaussian([0, 50], 1.0))
    y = [0, 50, 50, 50, 0, 0, 0, 0, 1e6]
    tracker = lt.Tracker(model, lag=7)
    results = [tracker.step(value) for value in y]
    assert_allclose([r.probs for r in results], model.filter(y).probs, atol=1e-12)
    assert_allclose(results[7].smoothed, model.smooth(y[:8]).probs[0], atol=1e-12)
    assert_allclose(tracker.pending(), model.smooth(y).probs[2:], atol=1e-12)


@pytest.mark.parametrize("lag", [0, 2])
@pytest.mark.parametrize("pattern", ["sticky", "driven"])
def test_a_refused_reading_changes_nothing(pattern, lag):
    model, _, _, steps = problem("blend", pattern, 12)
    plain, troubled = lt.Tracker(model, lag), lt.Tracker(model, lag)
    for t, (reading, x) in enumerate(steps):
        for bad, message in (
            ((["?"] * len(reading), x), f"step {t}, column"),
            (([1, 2], x), "values"),
        ):
            with pytest.raises(lt.DataError, match=message):
                troubled.step(*bad)
        with pytest.raises(lt.DataError, match="inputs"):
            troubled.step(reading)
        np.testing.assert_equal(tuple(troubled.step(reading, x)), tuple(plain.step(reading, x)))


def test_impossible_evidence_raises_and_changes_nothing():
    tracker = lt.Tracker(lt.HMM([1, 0], np.eye(2), lt.Categorical(np.eye(2), "ab")))
    tracker.step("a")
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 1"):
        tracker.step("b")
    assert (tracker.step(None).step, tracker.log_likelihood) == (1, 0)


def test_named_readings_and_sensors_that_report_one_by_one():
    emission = lt.GaussianRegression(np.ones((2, 2, 1)), [[0, 0], [1, 2]], 1.0, inputs=["x"])
    model = lt.HMM([0.5, 0.5], STICKY, emission, columns=["a", "b"])
    frame = pd.DataFrame({"b": [0.3, 2.0], "x": [0.0, 1.0], "a": [0.1, 1.5]})
    whole, apart = lt.Tracker(model), lt.Tracker(model)
    for _, row in frame.iterrows():
        apart.advance(row["x"])
        apart.observe({"a": row["a"], "b": None})
        assert_allclose(apart.observe([None, row["b"]]).probs, (last := whole.step(row)).probs)
    assert_allclose(last.probs, model.filter(frame).probs[-1])


def test_memory_does_not_grow():
    tracker = lt.Tracker(sticky(lt.Autoregressive([0.5, -0.5], variances=1.0)), lag=5)
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for value in np.linspace(0, 1, 1000):
            tracker.step(value)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 8000


@pytest.mark.parametrize("field", ["actions", "log_beliefs", "rows", "n_steps"])
def test_a_damaged_state_is_refused(field):
    tracker = lt.Tracker(sticky(lt.Poisson([1, 2])))
    tracker.step(1)
    arguments = tracker.parameters()
    with pytest.raises(lt.ModelError, match=field):
        lt.Tracker(
            **arguments
            | {"state": arguments["state"] | {field: [[7, 7]] if field == "rows" else [7, 7]}}
        )
