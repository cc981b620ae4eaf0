import pickle
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from factorials import random_model, switches, with_gaps
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal

import latens as lt
from latens.factorial import methods

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore::latens.errors.SamplingWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERBS = [
    ("smooth", {}),
    ("smooth", {"method": "mean-field"}),
    ("smooth", {"method": "gibbs", "sweeps": 10}),
    ("filter", {}),
    ("filter", {"method": "beam", "width": 4}),
    ("filter", {"method": "boyen-koller"}),
    ("viterbi", {}),
    ("viterbi", {"method": "beam"}),
    ("viterbi", {"method": "mean-field"}),
]


def named():
    return switches(
        [[1, 0], [3, 1]],
        0.1,
        names=["lamp", "pump"],
        states=[["off", "on"], None],
        columns=["p", "q"],
    )


def test_it_agrees_with_hmmlearn_on_a_long_series():
    model = random_model(np.random.default_rng(0), (3, 2, 3, 2), 3)
    y, flat, peer = model.sample(3000, 0).observations, model.flatten(), GaussianHMM(36)
    peer.startprob_, peer.transmat_ = flat.initial, flat.transition
    peer.means_, peer.covars_ = flat.emission.means, flat.emission.variances
    assert model.log_likelihood(y) == pytest.approx(peer.score(y), rel=1e-12)
    assert_array_equal(model.viterbi(y).states @ [12, 6, 2, 1], peer.predict(y))


@pytest.mark.parametrize(
    ("moves", "mean", "y", "answer"),
    [
        ([0, 1], 10, [0, 10, 0, 0], -53.991836),
        ([0, 1], 40, [0, 40, 0, 0], -803.991836),
        ([0, 1], 40, [40, 40], -804.140462),
    ],
)
@pytest.mark.parametrize("method", ["exact", "beam", "boyen-koller", "mean-field"])
def test_states_that_underflow_are_still_there_when_needed(moves, mean, y, answer, method):
    idle = [[0.5, 0.5]] * 2
    model = lt.FactorialHMM(
        [[1, 0], [0.5, 0.5]], [[[0.9, 0.1], moves], idle], [[0, mean], [0, 0]], 1
    )
    assert model.log_likelihood(y, method=method) == pytest.approx(answer, abs=1e-5)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(("verb", "options"), VERBS)
def test_units_and_offsets_change_nothing(verb, options, own):
    rng = np.random.default_rng(1)
    model = random_model(rng, (2, 3, 2), own=own)
    y, unit, shift = (
        with_gaps(rng, model.sample(30, rng).observations),
        np.array([1e-9, 1e3]),
        [0, 1e10],
    )
    moved = model.replace(
        means=[means * unit + np.multiply(shift, m == 1) for m, means in enumerate(model.means)],
        noise=model.noise * unit**2,
        offset=model.offset * unit,
        state_noise=model.state_noise and [noise * unit**2 for noise in model.state_noise],
    )
    before, after = (
        getattr(model, verb)(y, **options),
        getattr(moved, verb)(y * unit + shift, **options),
    )
    assert_allclose(after.contributions[:, 0] / unit, before.contributions[:, 0], atol=1e-5)


@pytest.mark.parametrize(("verb", "options"), VERBS)
def test_wild_empty_and_impossible_data(verb, options):
    model = switches([1, 3, 7], 0.05)
    call = getattr(model, verb)
    for wild in (1e4, 1e12, 1e140):
        found = call([4, 4, wild, 4, 4, 4], **options)
        assert found.states[[1, -1]].tolist() == [[1, 1, 0]] * 2
        assert np.isfinite(found.contributions).all()
    assert call([], **options).states.shape == (0, 3)
    assert call([None, None], **options).contributions.shape == (2, 3)
    sharp, data = model.replace(noise=1e-200), lt.Sequences([[1], [0, 1e100, 3]])
    with pytest.raises(lt.ImpossibleEvidenceError, match="sequence 1, step 1"):
        getattr(sharp, verb)(data, **options)
    assert sharp.log_likelihood(data, method="beam") == sharp.log_likelihood(data) == -np.inf


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_read_by_name_and_come_back_in_their_order(library):
    table = library.DataFrame({"q": [1, 0, 1, 0], "id": list("abab"), "p": [3, 1, 4, 0]})
    model = named()
    for found in (model.smooth(table), model.viterbi(lt.Sequences.from_frame(table, by="id"))):
        out = found.to_frame()
        assert isinstance(out, library.DataFrame)
        assert list(out["lamp_state"]) == ["off", "on", "on", "off"]
        assert_allclose(out["pump_p"], [3, 0, 3, 0], atol=1e-6)
    assert model.smooth(table).probs_of("pump")[:, 1].round().tolist() == [1, 0, 1, 0]


def test_results_describe_and_draw_themselves():
    model = named()
    sample = model.sample(20, 0)
    y = sample.observations
    results = [sample, model.smooth(y), model.viterbi(y), model.forecast(y, 20)]
    for result in results:
        assert "20 steps, 2 chains" in repr(result)
        assert len(result.to_frame()) == 20
        assert result.plot().axes[0].get_ylabel() == "p"
    matplotlib.pyplot.close("all")
    assert "lamp: 2" in repr(model)
    assert "mean-field, log_likelihood>=" in repr(model.smooth(y, method="mean-field"))
    assert pickle.loads(pickle.dumps(model.log_likelihood(y, method="mean-field"))).kind == "bound"


@pytest.mark.parametrize("full", [False, True])
def test_samples_have_the_models_moments(full):
    model = random_model(np.random.default_rng(2), (2, 3), own=True, full=full)
    sample, emission = model.sample(60_000, 0), model.flatten().emission
    joint = sample.states @ [3, 1]
    own = sample.observations[joint == (commonest := np.bincount(joint).argmax())]
    assert_allclose(own.mean(0), emission.means[commonest], atol=0.05)
    assert_allclose(np.cov(own.T), emission.covariances[commonest], atol=0.1)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-8), ("beam", 0.15)])
def test_forecasts_match_the_flattened_model(method, tolerance):
    model = random_model(np.random.default_rng(3), (2, 3), own=True, full=True)
    y = model.sample(9, 0).observations
    data = lt.Sequences([y[:5], y[:0], y[5:]])
    found, flat = model.forecast(data, 3, method=method), model.flatten().forecast(data, 3)
    assert_allclose(found.probs[:, 1], flat.probs.reshape(-1, 2, 3).sum(1))
    assert_allclose(found.means, flat.means)
    assert_allclose(found.variances, flat.variances, atol=tolerance)
    assert_allclose(found.quantile(0.9), flat.quantile(0.9), atol=tolerance)


@pytest.mark.parametrize("method", ["exact", "beam"])
def test_a_tracker_follows_the_batch_verbs_and_can_be_saved(method, tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "ALWAYS_EXACT", 100 * (method == "exact"))
    rng = np.random.default_rng(4)
    model = random_model(rng, (3, 2, 3), own=True, zeros=True)
    y = with_gaps(rng, model.sample(12, rng).observations, 0.4)
    tracker, filtered = lt.Tracker(model, lag=2), model.filter(y, method="exact")
    for t, row in enumerate(y):
        tracker.advance()
        lt.save(tracker, tmp_path / "tracker.json")
        tracker = lt.load(tmp_path / "tracker.json")
        with pytest.raises(lt.DataError, match=f"step {t}"):
            tracker.observe([np.inf, 0])
        tracker.observe([row[0], None])
        estimate = tracker.observe([None, row[1]])
        assert_allclose(estimate.probs, filtered.probs[t], atol=1e-10)
        if t >= 2:
            assert_allclose(estimate.smoothed, model.smooth(y[: t + 1]).probs[-3], atol=1e-10)
    assert estimate.method == method
    assert tracker.log_likelihood == pytest.approx(filtered.log_likelihood)
    assert_allclose(tracker.pending(), model.smooth(y).probs[-2:], atol=1e-10)


def test_a_tracker_of_many_chains_is_the_beam_filter():
    model = switches(np.linspace(1, 5, 20), 0.1)
    y, tracker = model.sample(25, 0).observations, lt.Tracker(model)
    assert_allclose(
        [tracker.step(row).probs for row in y], model.filter(y, width=128).probs, atol=1e-9
    )


@pytest.mark.parametrize("options", [{}, {"full": True, "own": True}])
def test_saving_keeps_every_parameter(options, tmp_path):
    model = random_model(np.random.default_rng(5), (2, 3), **options).replace(names=["a", 7])
    lt.save(model, tmp_path / "model.json")
    np.testing.assert_equal(lt.load(tmp_path / "model.json").parameters(), model.parameters())


def test_format_1_opens():
    tracker = lt.load(FIXTURES / "format_1_factorial_tracker.json")
    assert tracker.step({"p": 4, "q": 1}).smoothed.argmax(1).tolist() == [0, 1]
    assert lt.load(FIXTURES / "format_1_factorial.json").names == tracker.model.names


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": [[0.5, 0.5], [0.9, 0.9]]}, "chain 'pump': initial sums to 1.8"),
        ({"transition": [[[1.2, -0.2], [0, 1]]] * 2}, "chain 'lamp': transition row 0"),
        ({"means": [[0, 1]]}, "means has 1 entries, but there are 2 chains"),
        ({"means": [[0, 1], [[0, 0], [1, 1]]]}, "chain 'pump': means has 2 columns"),
        ({"noise": 0}, "noise must be positive"),
        ({"noise": [[1, 1], [1, 1]]}, "noise must be positive"),
        ({"noise": [1, 2, 3]}, "noise has shape"),
        ({"state_noise": [None, [1, -1]]}, "chain 'pump': state_noise"),
        ({"offset": [1, 2, 3]}, "offset has shape"),
        ({"names": ["a", "a"]}, "twice"),
    ],
)
def test_bad_parameters_are_named(changes, message):
    with pytest.raises(lt.ModelError, match=message):
        named().replace(**changes)


@pytest.mark.parametrize(
    ("verb", "options", "message"),
    [
        ("smooth", {"method": "beam"}, "method must be one of"),
        ("smooth", {"sweps": 3}, "no option 'sweps'"),
        ("smooth", {"method": "exact", "sweeps": 3}, "can be given to method='gibbs'"),
        ("filter", {"clusters": [["lamp"], ["fan"]]}, "no chain 'fan'"),
        ("filter", {"clusters": [["lamp"], [0]]}, "twice"),
        ("filter", {"clusters": ["lamp"]}, "list of lists"),
        ("filter", {"method": "beam", "width": 1}, "width"),
        ("log_joint", {"states": [[0, 2]]}, "indices"),
    ],
)
def test_bad_options_are_named(verb, options, message):
    with pytest.raises(lt.LatensError, match=message):
        getattr(named(), verb)([[0, 0]], **options)
