from itertools import pairwise

import numpy as np
import pytest
from factorials import Flat, random_model, with_gaps
from numpy.testing import assert_allclose

import latens as lt
from latens.factorial import walk
from latens.factorial.expectations import expect
from latens.factorial.problem import Problem

SIZES = [(3,), (2, 2), (1, 3, 2), (3, 2, 5), (2, 3, 2, 2, 3), (2, 37)]
KINDS = [
    {},
    {"full": True},
    {"own": True},
    {"own": True, "full": True},
    {"zeros": True},
    {"zeros": True, "scale": 40.0},
]


def case(sizes, kind, n=12):
    """With large means, the data runs backwards, against what the zeros allow."""
    rng = np.random.default_rng([*sizes, KINDS.index(kind)])
    model = random_model(rng, sizes, **kind)
    return model, with_gaps(rng, model.sample(n, rng).observations[:: -1 if "scale" in kind else 1])


@pytest.fixture(params=["whole", "cut"])
def stretches(request, monkeypatch):
    if request.param == "cut":
        monkeypatch.setattr(walk, "_STRETCH_NUMBERS", 1)
        monkeypatch.setattr(walk, "_UNCUT_NUMBERS", 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sizes", SIZES)
def test_verbs_match_the_product_chain(sizes, kind, stretches):
    model, y = case(sizes, kind)
    flat = Flat(model, y)
    assert model.log_likelihood(y) == pytest.approx(flat.log_likelihood, rel=1e-11)
    assert model.flatten().log_likelihood(y) == pytest.approx(flat.log_likelihood, rel=1e-11)
    for result, joint in ((model.filter(y), flat.filtered), (model.smooth(y), flat.smoothed)):
        assert (result.method, result.log_likelihood.kind) == ("exact", "exact")
        assert_allclose(result.probs, flat.marginals(joint), atol=1e-8)
        assert_allclose(result.contributions, flat.contributions(joint), atol=1e-6)
    path = model.viterbi(y)
    assert path.log_prob == pytest.approx(flat.best, rel=1e-11)
    assert Problem(model, y).log_joint(path.states) == pytest.approx(flat.best, rel=1e-11)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "own" not in kind])
@pytest.mark.parametrize("sizes", SIZES)
def test_expected_counts_add_over_sequences(sizes, kind, stretches):
    model, y = case(sizes, kind)
    pieces = [y[:7], y[7:8], y[8:]]
    found = expect(model, lt.Sequences([y[:0], *pieces]), "exact")
    flats = [Flat(model, piece) for piece in pieces]
    ones = flats[0].ones
    assert found.score == pytest.approx(sum(flat.log_likelihood for flat in flats), rel=1e-11)
    assert_allclose(np.hstack(found.firsts), sum(f.smoothed[0] for f in flats) @ ones, atol=1e-8)
    moves = ones.T @ sum(flat.moves for flat in flats) @ ones
    for own, (a, b) in zip(found.moves, pairwise(np.cumsum([0, *sizes])), strict=True):
        assert_allclose(own, moves[a:b, a:b], atol=1e-7)


@pytest.mark.parametrize("method", ["exact", "mean-field"])
@pytest.mark.parametrize("full", [False, True])
def test_expected_sums_give_the_slope_of_the_score(method, full):
    rng = np.random.default_rng(3)
    model = random_model(rng, (2, 3), 3, full=full)
    y = with_gaps(rng, model.sample(40, rng).observations, 0.3)
    found = expect(model, y, method)
    found = expect(model, y, method, found.probs, 100)
    means, noise = np.vstack(model.means).T, model.noise if full else np.diag(model.noise)
    precision, fitted = np.linalg.inv(noise), (means[:, None] @ found.ss)[:, 0]
    squares = found.yy - means @ found.ys.T - found.ys @ means.T + fitted @ means.T
    squares = squares if full else np.diag(squares.diagonal())
    by_noise = precision @ (squares - noise * found.counts) @ precision / 2

    def slope(means_step, noise_step, h=1e-4):
        def score(size):
            levels = np.split((means + size * means_step).T, [2])
            changed = noise + size * noise_step
            moved = model.replace(means=levels, noise=changed if full else changed.diagonal())
            return expect(moved, y, method, found.probs, 3).score

        return (score(h) - score(-h)) / (2 * h)

    step = rng.normal(size=means.shape)
    assert slope(step, 0) == pytest.approx((precision @ (found.ys - fitted) * step).sum(), rel=2e-2)
    step = noise * rng.uniform(0.5, 1, (3, 3))
    assert slope(0, step + step.T) == pytest.approx((by_noise * (step + step.T)).sum(), rel=2e-2)
