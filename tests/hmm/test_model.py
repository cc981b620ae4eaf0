"""The model as a value: validation, data in its many forms, results and memory."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import STICKY, random_data, random_model, sticky
from numpy.testing import assert_allclose
from scipy import sparse, stats

import latens as lt

NORMAL = lt.Gaussian([0, 3], 1.0)
PAIR = lt.Gaussian([[0, 10], [3, 20]], 1.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lt.HMM([0.5, 0.6], STICKY, NORMAL), "initial sums to 1.1"),
        (lambda: lt.HMM([1], STICKY, NORMAL), r"transition has shape \(2, 2\)"),
        (lambda: lt.HMM([1], [[1]], NORMAL), "emission has 2 states"),
        (lambda: lt.HMM([1, 0], [[1, 0], [np.nan, 1]], NORMAL), r"transition\[1, 0\] is nan"),
        (lambda: lt.HMM([1, 0], [STICKY, np.ones((2, 2))], NORMAL), r"transition\[1\] row 0"),
        (lambda: lt.HMM([1, 0], sparse.csr_array([[1, 0], [0, 0]]), NORMAL), "row 1 sums to 0"),
        (lambda: lt.HMM([1, 0], STICKY, "gaussian"), "emission must be"),
        (lambda: lt.HMM([1, 0], STICKY, NORMAL, ["a", "a"]), "'a' twice"),
        (lambda: lt.Gaussian([0, 1], [1, 0]), r"variances\[1\] is 0"),
        (lambda: lt.Gaussian([0, 1]), "either variances or covariances"),
        (lambda: lt.Gaussian([[0, 0]], covariances=[[[1, 2], [2, 1]]]), "not positive definite"),
        (lambda: lt.Gaussian([[0, 0]], covariances=[[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: lt.Poisson([1, -1]), r"rates\[1\] is -1"),
        (lambda: lt.Categorical([[0.5, 0.4]]), "probs row 0 sums to 0.9"),
        (lambda: lt.Product([NORMAL, lt.Poisson([1])]), "numbers of states"),
        (lambda: sticky(NORMAL).forecast([0], 0), "steps must be"),
        (lambda: sticky(NORMAL).sample(10**12), "the limit is"),
        (lambda: sticky(NORMAL).fit([0, 1], tol=-1), "tol must be"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(lt.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("emission", "y", "message"),
    [
        (NORMAL, [0, np.inf], "step 1: inf is infinite"),
        (NORMAL, [0, "high"], "step 1: 'high' is not a number"),
        (NORMAL, [[0, 1], [2]], "wrap several sequences in Sequences"),
        (NORMAL, np.zeros((1, 5)), "time is axis 0"),
        (NORMAL, 3.0, r"shape \(\)"),
        (NORMAL, np.array([1j]), "real numbers"),
        (PAIR, lt.Sequences([[[0, 0]], [[0, 0], [1, -np.inf]]]), "sequence 1, step 1, column 1"),
        (lt.Poisson([1, 2]), [1, 2.5], "step 1: 2.5 is not a count"),
        (lt.Poisson([1, 2]), [1, -1], "step 1: -1 is not a count"),
    ],
)
def test_bad_data(emission, y, message):
    with pytest.raises(lt.DataError, match=message):
        sticky(emission).smooth(y)


def test_models_cannot_be_changed():
    means = np.array([0.0, 3.0])
    model = sticky(lt.Gaussian(means, 1.0)).fit([0, 1, 3, 4]).model
    means[0] = 9
    with pytest.raises(AttributeError):
        model.emission = NORMAL
    for array in (model.initial, model.transition, model.emission.means, model.emission.variances):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    assert pickle.loads(pickle.dumps(model)).log_likelihood([1]) == model.log_likelihood([1])


@pytest.mark.parametrize(
    "y",
    [
        [0, None, 3],
        np.array([3, np.nan, 0], np.float32)[::-1],
        np.ma.masked_equal([0, -9, 3], -9),
        np.array([[0], [np.nan], [3]], ">f8"),
        pd.Series([0, pd.NA, 3], dtype="Int8"),
        pd.Series([0, pd.NA, 3], dtype=object),
        pd.Index([0, np.nan, 3]),
        pl.Series([0, None, 3]),
        pl.DataFrame({"y": [0, None, 3]}),
    ],
)
def test_every_form_of_a_gap(y):
    assert_allclose(sticky(NORMAL).log_likelihood(y), -4.149296, atol=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        ["b", np.nan, "a"],
        pd.Series(["b", None, "a"]),
        pd.Series(["b", None, "a"], dtype="category"),
        pl.Series(["b", None, "a"], dtype=pl.Categorical),
    ],
)
def test_every_form_of_symbols(y):
    expected = sticky(lt.Categorical(STICKY)).log_likelihood([1, np.nan, 0])
    assert sticky(lt.Categorical(STICKY, "ab")).log_likelihood(y) == expected


def test_times_must_be_in_order():
    assert lt.Sequences([[0, 1], [2]], times=[[5, 6], [0]]).times.tolist() == [5, 6, 0]
    with pytest.raises(lt.DataError, match="sequence 0, step 2: time goes back"):
        lt.Sequences([[0, 3, 0]], times=[[0, 2, 1]])


def test_no_steps():
    model = sticky(NORMAL)
    assert model.log_likelihood([]) == 0
    assert model.smooth([], pairwise=True).probs.shape == (0, 2)
    assert model.viterbi([]).states.shape == model.sample(0).states.shape == (0,)
    assert model.sample_posterior([], 3).shape == (3, 0)
    assert_allclose(model.forecast(lt.Sequences([[], [9]]), 1).probs, [[0.5, 0.5], STICKY[1]], 1e-8)


@pytest.mark.parametrize("library", [pd, pl])
def test_interleaved_frames_come_back_in_their_own_order(library):
    columns = {"who": list("abab"), "t": [1, 1, 0, 0], "y": [0.0, 3.0, 0.1, 2.9]}
    frame = pd.DataFrame(columns, index=[7, 5, 9, 3]) if library is pd else pl.DataFrame(columns)
    data = lt.Sequences.from_frame(frame, by="who", time="t")
    assert [part.ravel().tolist() for part in data] == [[0.1, 0.0], [2.9, 3.0]]
    model = lt.HMM([0.5, 0.5], STICKY, NORMAL, states=["low", "high"])
    decoded, smoothed = model.viterbi(data).to_frame(), model.smooth(data).to_frame()
    assert isinstance(decoded, library.DataFrame)
    assert list(decoded["state"]) == ["low", "high", "low", "high"]
    plain = sticky(NORMAL).viterbi(data)
    assert_allclose(model.log_joint(data, plain.to_frame()["state"]), plain.log_prob)
    assert list(smoothed.columns) == ["who", "t", "low", "high"]
    assert library is pl or smoothed.index.tolist() == [7, 5, 9, 3]


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(sticky(PAIR).sample(50, rng=0).observations, columns=["a", "b"])
    model = sticky(PAIR).fit(frame).model
    assert model.log_likelihood(
        frame[["b", "a"]].assign(c=pd.Timestamp(0))
    ) == model.log_likelihood(frame.values)
    with pytest.raises(lt.DataError, match=r"lacks the columns \['b'\]"):
        model.smooth(frame[["a"]])


def test_named_actions():
    moves = {"stay": np.eye(2), "swap": [[0, 1], [1, 0]]}
    model = lt.HMM([1, 0], moves, NORMAL, action="move")
    frame = pl.DataFrame({"y": [1.5] * 4, "move": [None, "swap", "stay", "swap"]})
    data = lt.Sequences.from_frame(frame, inputs="move")
    assert model.viterbi(data).states.tolist() == [0, 1, 1, 0]
    assert model.sample(4, inputs=frame["move"]).states.tolist() == [0, 1, 1, 0]
    assert model.forecast(data, 2, future_inputs=["swap", "stay"]).probs[:, 1].tolist() == [1, 1]
    for inputs, message in [
        (None, "pass inputs"),
        (["stay"], "1 rows, but there are 2"),
        (["stay", "jump"], "step 1: the action 'jump'"),
        (["stay", None], "step 1: the action is missing"),
    ]:
        with pytest.raises(lt.DataError, match=message):
            model.filter([0, 0], inputs)
    with pytest.raises(lt.DataError, match="only one transition matrix"):
        sticky(NORMAL).filter([0, 0], [0, 0])


@pytest.mark.parametrize("pattern", ["sticky", "actions"])
def test_residuals_are_white_noise_only_under_the_true_model(pattern):
    rng = np.random.default_rng(0)
    model = random_model("product", pattern, 3, rng)
    y, actions = random_data(model, 5000, rng)
    for column in model.residuals(y, actions).T:
        assert stats.kstest(column[~np.isnan(column)], "norm").pvalue > 1e-3
    other = lt.HMM(model.initial, [[0.98, 0.01, 0.01]] * 3, model.emission)
    wrong = other.residuals(y)[:, 0]
    assert stats.kstest(wrong[~np.isnan(wrong)], "norm").pvalue < 1e-6


def test_every_result_plots_and_becomes_a_frame():
    matplotlib.use("Agg")
    emission = lt.Product([NORMAL, lt.Categorical(STICKY, ["$a", r"$\bad{$"])])
    model = lt.HMM([1, 0], STICKY, emission, [r"$\x$", "_b"], columns=["$x_$", "state"])
    sample = model.sample(60, rng=0)
    y = sample.observations
    for result in (sample, model.smooth(y), model.viterbi(y), model.forecast(y, 60), lt.fit_hmm(y)):
        figure = result.plot()
        figure.canvas.draw()
        matplotlib.pyplot.close(figure)
        assert result.to_frame().shape == result.to_frame("pandas").shape
        assert len(result.to_frame()) == len(getattr(result, "comparison", y))
        assert repr(result).startswith(type(result).__name__)


def peak_bytes(call):
    """In a new thread, which has no scratch memory yet."""
    call()
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(call).result()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pattern", ["sticky", "left-to-right"])
def test_memory(pattern, monkeypatch):
    monkeypatch.setenv("LATENS_THREADS", "1")
    model = random_model("diagonal", pattern, 33, np.random.default_rng(0))
    y = model.sample(400_000, rng=0).observations
    short, long = (peak_bytes(lambda n=n: model.log_likelihood(y[:n])) for n in (100_000, len(y)))
    assert long < 1.3 * short < 0.15 * len(y) * 33 * 8
    assert peak_bytes(lambda: model.smooth(y[:20_000])) < 3 * 20_000 * 33 * 8
