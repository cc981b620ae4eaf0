import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latens as lt


def source(means, variances, stay=0.97, **options):
    moves = [[0.99, 0.01], [1 - stay, stay]]
    return lt.HMM([0.5, 0.5], moves, lt.Gaussian(means, variances), **options)


SOURCES = {"kettle": source([0, 30], [0.01, 4]), "pump": source([0, 8], [0.01, 0.25])}


def test_means_and_variances_add_up():
    emission = lt.FactorialHMM.compose(SOURCES, 1, offset=2).flatten().emission
    assert_allclose(emission.means, [2, 10, 32, 40])
    assert_allclose(emission.variances, [1.02, 1.26, 5.01, 5.25])


def test_the_sources_columns_are_matched_by_name():
    first = source([[0, 0], [1, 2]], 1, columns=["p", "q"])
    emission = lt.Gaussian([[0, 0], [30, 40]], covariances=[[3, 1], [1, 4]])
    second = lt.HMM(first.initial, first.transition, emission, columns=["q", "p"])
    flat = lt.FactorialHMM.compose([first, second]).flatten()
    assert flat.columns == ("p", "q")
    assert_allclose(flat.emission.means[-1], [41, 32])
    assert_allclose(flat.emission.covariances[-1], [[5, 1], [1, 4]])


def test_only_gaussian_sources_compose():
    counts = lt.HMM([1], [[1]], lt.Poisson([3]))
    with pytest.raises(lt.ModelError, match=r"chain 'door'.*emission='gaussian'"):
        lt.FactorialHMM.compose({**SOURCES, "door": counts})


@pytest.mark.parametrize("measured", [True, False])
def test_a_remainder_takes_up_what_no_source_explains(measured):
    truth = lt.FactorialHMM.compose({**SOURCES, "fridge": source([7, 10], [0.1, 0.1], 0.99)})
    past, later = truth.sample(2000, 0), truth.sample(1000, 1)
    known = lt.FactorialHMM.compose(SOURCES)
    parts = pd.DataFrame(past.contributions[:, 1::-1], columns=["pump", "kettle"])
    model = known.with_remainder(past.observations, parts if measured else None)
    assert model.names == ("kettle", "pump", "remainder")
    assert_allclose(model.means[0], known.means[0])
    found = model.smooth(later.observations)
    assert (known.smooth(later.observations).states == later.states[:, :2]).mean() < 0.8
    assert (found.states[:, :2] == later.states[:, :2]).mean() > 0.99
    assert abs(found.contributions - later.contributions).mean() < 0.3


@pytest.mark.parametrize("kind", ["exact sum", "float32", "rounded", "idle fit", "idle HMM"])
def test_constants_and_rounding_leave_the_answer_free_of_units(kind):
    truth = lt.FactorialHMM.compose(SOURCES).sample(600, 0).contributions.round(2)
    found = []
    for unit in (1.0, 1e-3):
        parts = pd.DataFrame(truth * unit, columns=list(SOURCES))
        if "idle" in kind:
            parts["idle"] = 5 * unit
        total = parts.sum(axis=1)
        if kind == "rounded":
            total = (truth.sum(1) + 1e-6).round(1) * unit
        fits = {name: lt.fit_hmm(parts[name], emission="gaussian", max_states=2) for name in parts}
        if kind == "idle HMM":
            fits["idle"] = fits["idle"].model
        model = lt.FactorialHMM.compose(fits)
        if kind != "idle fit":
            model = model.with_remainder(total.astype("f4" if kind == "float32" else "f8"), parts)
            assert kind == "rounded" or model.n_states[-1] == 1
        found.append(model.smooth(total).contributions / unit)
        assert abs(found[-1][:, :2] - truth).mean() < 0.2
    assert_allclose(*found, atol=1e-3)


def test_a_constant_column_of_a_correlated_source_adds_no_noise():
    rng = np.random.default_rng(0)
    own = [rng.normal(size=(200, 2)) * scales for scales in ([1e-3, 0], [0, 1e-3])]
    fits = [lt.fit_hmm(y, 1, "gaussian", covariance="full") for y in own]
    variances = lt.FactorialHMM.compose(fits).flatten().emission.moments()[1]
    assert_allclose(variances, 1e-6, rtol=0.3)


def test_parts_without_values_are_named_as_the_cause():
    with pytest.raises(lt.DataError, match="no step has the total and all parts"):
        lt.FactorialHMM.compose(SOURCES).with_remainder([1, 2], [[0, None], [None, 0]])
