"""Learning factorial HMMs with a given number of chains."""

import numpy as np
import pandas as pd
import pytest
from factorials import with_gaps
from mixtures import f1, mixture

import latens as lt
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import Climb, changed
from latens.factorial.learn_kernels import cut_levels
from latens.factorial.learn_moves import Moves
from latens.progress import Progress

KINDS = {
    "normal": {"n_dims": 8},
    "few columns": {"n_dims": 2, "noise": 0.15},
    "overlapping": {"levels": "positive", "noise": 0.2},
    "appliances": {"n_dims": 1, "levels": "ladder", "noise": 0.2},
    "fast": {"n_dims": 8, "stay": 2},
    "rare": {"on": (0.03, 0.08), "stay": 10, "noise": 0.2},
    "three states": {"n_chains": 3, "n_states": 3},
    "many": {"n_chains": 10, "n_dims": 12, "noise": 0.2},
    "long": {"n_chains": 3, "n_steps": 20_000},
}


@pytest.mark.parametrize("kind", KINDS)
def test_sources_are_recovered_as_well_as_by_the_true_model(kind):
    model, states, y = mixture(100, **{"n_steps": 2000} | KINDS[kind])
    fit = lt.fit_factorial(y, model.n_chains, model.n_states[0])
    known = model.smooth(y)
    assert f1(states, fit.states) > max(0.95, f1(states, known.states) - 0.01)
    assert fit.log_likelihood > known.log_likelihood - 5
    assert fit.converged


def standard(y, is_full):
    return Signal(y, np.array([0, 150, len(y)]), np.full(y.shape[1], 1e-6), is_full)


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("is_full", [True, False])
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_em_never_falls_from_a_poor_start(is_exact, is_full, gaps):
    y = with_gaps(np.random.default_rng(0), mixture(0, 3, 3, 400, n_states=3, stay=8)[2], gaps)
    start = mixture(1, 3, 3, 1, n_states=3, stay=8)[0].replace(noise=np.eye(3) if is_full else 1)
    climb = Climb(standard(y, is_full), start, is_exact)
    for _ in range(25):
        climb.step()
    assert np.diff(climb.history).min() > -1e-8
    assert climb.history[-1] > climb.history[0] + 100


@pytest.mark.parametrize("method", ["exact", "mean-field"])
def test_the_score_is_that_of_the_model(method):
    y = mixture(2, 3, 3, 500, noise=1.0)[2] * [1, 50, 1e-3]
    fit = lt.fit_factorial(y, method=method, max_iter=8, tol=0)
    exact = fit.model.smooth(y)
    assert len(fit.history) == 8
    assert np.diff(fit.history).min() > -1e-8
    assert fit.log_likelihood == fit.history[-1]
    if method == "exact":
        assert fit.log_likelihood == pytest.approx(exact.log_likelihood)
        np.testing.assert_allclose(fit.probs, exact.probs, atol=1e-5)
    else:
        assert fit.log_likelihood.kind == "bound"
        assert exact.log_likelihood - 30 < fit.log_likelihood < exact.log_likelihood


def test_repairs_undo_a_recoding_in_which_em_is_stuck():
    model, states, y = mixture(4, 2, 1, 1500, levels="ladder", noise=0.1, on=(0.1, 0.2))
    moves = Moves(standard(y, False), np.random.default_rng(0), Progress())
    a, b = model.means
    stuck = moves.climb(model.replace(means=[a, b - a]), most=50)
    assert f1(states, stuck.paths.T) < 0.97
    assert f1(states, moves.rebased(stuck).paths.T) > 0.99


def test_a_chain_that_holds_two_similar_sources_is_parted():
    steps = np.arange(1000)
    states = np.column_stack([steps % 200 < 20, (steps + 60) % 100 < 10]).astype(int)
    y = states @ [[1.1, 0.8], [1.3, 0.9]] + np.random.default_rng(0).normal(0, 0.1, (1000, 2))
    moves = Moves(standard(y, False), np.random.default_rng(0), Progress())
    assert f1(states, moves.parted(moves.along(states.any(1)[None], y)).paths.T) > 0.99


def test_an_assembled_model_is_the_checked_one():
    model = mixture(0, 3, 2, 1, n_states=3)[0].replace(offset=[1, 2])
    other = changed(
        mixture(1, 3, 2, 1, n_states=3)[0],
        **{
            name: getattr(model, name)
            for name in ("initial", "transition", "means", "noise", "offset")
        },
    )
    np.testing.assert_equal(vars(other), vars(model))


def test_cuts_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(size=(5, 2)) * 2, 4, 0) + rng.normal(size=(20, 2))
    sums, previous = np.vstack([[0, 0], y.cumsum(0)]), np.zeros(21, np.int64)
    cut_levels(sums, 5.0, np.empty((2, 50)), np.empty(30, np.int64), previous)
    best = [0.0]
    for t in range(1, 21):
        costs = [best[s] + ((y[s:t] - y[s:t].mean(0)) ** 2).sum() + 5 for s in range(t)]
        best.append(min(costs))
        assert previous[t] == np.argmin(costs)


def test_units_offset_and_dtype_change_nothing():
    y = np.round(mixture(5, 3, 2, 800)[2] * 100)
    plain, scales = lt.fit_factorial(y), np.array([1e-9, 1e7])
    other = lt.fit_factorial((y + 1e6) * scales)
    np.testing.assert_array_equal(other.states, plain.states)
    np.testing.assert_array_equal(lt.fit_factorial(y.astype(np.int16)).probs, plain.probs)
    np.testing.assert_allclose(other.contributions / scales, plain.contributions, atol=1e-3)
    assert other.log_likelihood == pytest.approx(plain.log_likelihood - 800 * np.log(scales).sum())


@pytest.mark.parametrize(
    "options",
    [
        {"n_dims": 1, "levels": "ladder", "on": (0.5, 0.6)},
        {"n_dims": 6, "levels": "positive", "on": (0.3, 0.9)},
        {"n_dims": 6, "on": (0.05, 0.15)},
    ],
)
def test_state_one_means_on(options):
    _, states, y = mixture(6, 3, n_steps=2000, noise=0.08, stay=10, **options)
    fit = lt.fit_factorial(y - 40)
    assert f1(states, fit.states, flips=False) > 0.98
    assert not np.array(fit.model.means)[:, 0].any()
    np.testing.assert_allclose(fit.model.offset, -40, atol=0.1)
    strengths = (fit.contributions / y.std(0)).var(0).sum(1)
    assert (np.diff(strengths) < 0).all()


def test_chains_of_different_sizes_keep_their_places():
    _, two, first = mixture(7, 1, 4, 1500, noise=0.1)
    _, three, second = mixture(8, 1, 4, 1500, noise=0.1, n_states=3)
    for sizes in ([2, 3], [3, 2]):
        fit = lt.fit_factorial(first + second, 2, sizes)
        assert list(fit.model.n_states) == sizes
        assert f1(two, fit.states[:, [sizes.index(2)]]) > 0.99
        assert f1(three, fit.states[:, [sizes.index(3)]]) > 0.99


def test_frames_sequences_gaps_and_constant_columns(tmp_path):
    _, states, y = mixture(9, 3, 4, 1200, noise=0.2)
    table = pd.DataFrame(with_gaps(np.random.default_rng(0), y), columns=list("abcd"))
    table = table.assign(fixed=7.0, home=np.arange(1200) // 200).set_axis(np.arange(1200) + 50)
    fit = lt.fit_factorial(data := lt.Sequences.from_frame(table, by="home"))
    assert f1(states, fit.states) > 0.98
    assert fit.to_frame().index.equals(table.index)
    assert "Constant columns take no part: fixed" in repr(fit)
    assert fit.plot("b").axes
    lt.save(fit.model, tmp_path / "model.json")
    assert lt.load(tmp_path / "model.json").log_likelihood(data) == pytest.approx(
        fit.log_likelihood
    )


def test_correlated_noise_is_learned_only_where_there_is_some():
    _, states, y = mixture(10, 2, 3, 1000)
    assert lt.fit_factorial(y, 2).model.noise.ndim == 1
    fit = lt.fit_factorial(y + np.random.default_rng(0).normal(size=(1000, 1)), 2)
    assert fit.model.noise[0, 1] == pytest.approx(1, abs=0.15)
    assert f1(states, fit.states) > 0.98


@pytest.mark.parametrize("spoil", ["no noise", "rounded", "outliers", "copied column", "spare"])
def test_awkward_data(spoil):
    noise = 1e-30 if spoil == "no noise" else 0.2
    _, states, y = mixture(11, 3, 1, 1000, levels="ladder", noise=noise)
    if spoil == "outliers":
        y[[50, 300, 301, 700], 0] = 1e9, -999, 25, 11
    y = {"rounded": np.round(2 * y), "copied column": y * [1, 3]}.get(spoil, y)
    fit = lt.fit_factorial(y, 5 if spoil == "spare" else 3)
    assert f1(states, fit.states) > (0.9999 if spoil == "no noise" else 0.98)
    assert ("Wild values" in repr(fit)) == (spoil == "outliers")
    assert ("2 of the chains" in repr(fit)) == (spoil == "spare")


def test_a_fit_that_leaves_no_residual_can_still_grow():
    y = np.repeat([0.0, 1.0], 3)
    assert f1(y[:, None].astype(int), lt.fit_factorial(y).states) == 1


@pytest.mark.parametrize("n_steps", [5, 8, 20])
def test_tiny_data(n_steps):
    y = np.random.default_rng(n_steps).normal(size=n_steps)
    fit = lt.fit_factorial(y.tolist())
    assert fit.states.shape == fit.contributions.shape == (n_steps, 3)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y), abs=1e-3)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([], {}, "no steps"),
        ([3.0] * 9, {}, "constant"),
        ([1, 2, 3], {}, "need at least 5"),
        ([[1, None], [2, None]], {}, "column 1 of y has no values"),
        (list("abcdef"), {}, "not a number"),
        ([1, 2, np.inf, 4, 5], {}, "infinite"),
        (range(9), {"n_chains": 0}, "n_chains"),
        (range(9), {"n_chains": 10**9}, "at most 128"),
        (range(9), {"n_states": 1}, "n_states"),
        (range(9), {"n_states": 99}, "at most 16"),
        (range(9), {"n_states": [2, 3]}, "2 entries"),
        (range(9), {"n_chains": "auto", "n_states": 3}, "two states"),
        (range(9), {"min_noise": -1}, "min_noise"),
        (range(9), {"min_noise": [1, 2]}, "2 entries for 1 col"),
        (range(9), {"max_chains": 5}, "max_chains can only be given with"),
        (range(9), {"sweeps": 5}, "only be given with n_chains='auto'"),
        (range(9), {"n_chain": 5}, "no option 'n_chain'"),
        (range(99), {"n_chains": 30, "method": "exact"}, "joint states"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(lt.LatensError, match=message):
        lt.fit_factorial(list(y), **options)
