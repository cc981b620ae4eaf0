"""The estimators in scripts and in scikit-learn, and where hmmlearn goes wrong."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import latens as lt
from latens.sklearn import (
    GMMHMM,
    CategoricalHMM,
    ConvergenceMonitor,
    GaussianHMM,
    HMMClassifier,
    PoissonHMM,
)

Z = np.repeat([0, 1, 0, 1], 50)
X = (5 * Z + np.random.default_rng(0).normal(size=200))[:, None]
COUNTS = np.random.default_rng(0).poisson(1 + 4 * Z)[:, None]
WIDE = np.hstack([X, np.random.default_rng(1).normal(size=(200, 1))])
DATA = {GaussianHMM: WIDE, GMMHMM: WIDE, CategoricalHMM: COUNTS, PoissonHMM: COUNTS}


def with_attributes(model, **values):
    for name, value in values.items():
        setattr(model, name, value)
    return model


@pytest.mark.parametrize("seed", range(4))
def test_defaults_find_all_six_states(seed):
    z = np.tile(np.repeat(np.arange(6), 25), 3)
    y = (6 * z + np.random.default_rng(seed).normal(size=len(z)))[:, None]
    model = GaussianHMM(6, random_state=seed).fit(y)
    assert (model.predict(y) == z).mean() > 0.99
    assert model.monitor_.converged


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        *[(GaussianHMM(2), kind) for kind in ("diag", "full", "tied", "spherical")],
        (GMMHMM(2, 2), "tied"),
    ],
)
def test_units_offsets_and_types_do_not_matter(estimator, kind):
    model = clone(estimator).set_params(covariance_type=kind)
    for y in (X * 1e-4, X + 1e8, np.hstack([X, X]) * 1e7, (100 * X + 1000).astype(np.int16)):
        assert_array_equal(model.fit(y).predict(y), Z)
    constant = np.hstack([X, np.ones_like(X)])
    assert kind == "spherical" or (model.fit(constant).predict(constant) == Z).all()


def test_a_start_by_hand_has_no_absolute_floor_unless_one_is_passed():
    def variances(unit, **options):
        model = with_attributes(GaussianHMM(2, init_params="stc", **options), means_=[[0], [unit]])
        return clone(model).get_params(), model.fit(X * unit).covars_.ravel()

    params, small = variances(1e-4)
    assert_allclose(small, 1e-8 * variances(1)[1])
    assert_allclose(variances(1e-4, min_covar=params["min_covar"])[1], small)
    assert_allclose(variances(1e-4, min_covar=1e-3)[1], 1e-3)


@pytest.mark.parametrize("kind", ["diag", "full", "tied", "spherical"])
@pytest.mark.parametrize("options", [{}, {"covars_weight": 50}, {"params": "stm"}])
def test_min_covar_is_a_floor(kind, options):
    model = GaussianHMM(2, kind, min_covar=3, **options).fit(WIDE)
    assert np.linalg.eigvalsh(model.covars_).min() >= 3 - 1e-9


def test_repeated_values_do_not_collapse_a_mixture():
    y = X * Z[:, None]
    model = GMMHMM(2, 2).fit(y)
    assert_array_equal(model.predict(y), Z)
    assert model.set_params(init_params="", n_iter=30, tol=0).fit(y).covars_.min() > 1e-4


@pytest.mark.parametrize("estimator", [GaussianHMM, GMMHMM])
@pytest.mark.parametrize(("mean", "params"), [(0, "mc"), (10, "c")])
def test_one_step_gives_the_likeliest_variance(estimator, mean, params):
    model = estimator(n_iter=1, params=params, init_params="stc")
    model.means_ = np.full((1, 1, 1) if estimator is GMMHMM else (1, 1), mean)
    model.fit([[9], [11]] * 5)
    assert_allclose([model.means_.item(), model.covars_.item()], [10, 1])


def test_running_out_of_iterations_is_not_convergence():
    monitor = GaussianHMM(2, n_iter=1).fit(X).monitor_
    assert (monitor.converged, monitor.iter, len(monitor.history)) == (False, 1, 1)


def test_a_state_seen_only_at_the_end_has_a_usable_row():
    assert_allclose(GaussianHMM(2).fit(np.vstack([X[:50], [[50]]])).transmat_.sum(1), 1)


def test_seeds(monkeypatch):
    def under_global_seed(seed, act):
        monkeypatch.setattr(np.random.mtrand, "_rand", np.random.RandomState(seed))
        return act()

    fits = [under_global_seed(s, lambda: GMMHMM(3, 2).fit(WIDE)) for s in (1, 2)]
    assert_array_equal(fits[0].means_, fits[1].means_)
    draws = [under_global_seed(s, lambda: fits[0].sample(5)[0]) for s in (1, 1, 2)]
    assert_array_equal(draws[0], draws[1])
    assert (draws[0] != draws[2]).all()
    shared = np.random.RandomState(1)
    assert_array_equal(fits[0].sample(5, shared)[0], draws[0])
    assert (fits[0].sample(5, shared)[0] != draws[0]).all()
    assert [fits[0].sample(3, currstate=k)[1][0] for k in range(3)] == [0, 1, 2]


def test_left_to_right_states_follow_time():
    z = np.tile(np.repeat([0, 1, 2], 20), 4)
    y = (np.array([4, 8, 0])[z] + np.random.default_rng(0).normal(size=len(z)))[:, None]
    moves = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    model = GaussianHMM(3, init_params="cm", params="cmt")
    with_attributes(model, startprob_=[1, 0, 0], transmat_=moves).fit(y, [60] * 4)
    assert_allclose(model.means_.ravel(), [4, 8, 0], atol=0.3)
    assert_array_equal(model.transmat_ == 0, moves == 0)
    assert model.startprob_.tolist() == [1, 0, 0]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_what_is_set_by_hand_numbers_the_states(order):
    y = np.where(Z[:, None], 3 * X, X)
    model = GaussianHMM(2, params="stm", init_params="stm")
    with_attributes(model, covars_=np.array([[1], [9]])[order]).fit(y)
    assert_allclose(model.means_.ravel(), np.array([0, 15])[order], atol=1)


def test_states_with_the_same_frozen_mean_come_apart():
    y = (X - 5 * Z[:, None]) * (1 + 5 * Z[:, None])
    model = with_attributes(GaussianHMM(2, params="stc", init_params="stc"), means_=[[0], [0]])
    assert_allclose(np.sort(model.fit(y).covars_.ravel()), [1, 36], rtol=0.2)
    assert not model.means_.any()


@pytest.mark.parametrize("kind", ["diag", "full", "tied", "spherical"])
def test_attributes_can_be_copied_and_changed_in_place(kind):
    model = GaussianHMM(2, kind).fit(WIDE)
    names = ("startprob_", "transmat_", "means_", "covars_")
    copy = with_attributes(GaussianHMM(2, kind), **{n: getattr(model, n).copy() for n in names})
    assert model.covars_.shape == (2, 2, 2)
    assert copy.score(WIDE) == model.score(WIDE)
    copy.means_ += 1
    assert copy.score(WIDE + 1) == pytest.approx(model.score(WIDE))
    copy.means_[:] -= 1
    assert copy.score(WIDE) == pytest.approx(model.score(WIDE))


def test_replacing_an_attribute_set_by_hand_is_reported(caplog):
    model = GaussianHMM(2).fit(X).fit(WIDE)
    assert not caplog.text
    with_attributes(model, means_=[[0], [1]]).fit(X)
    assert "means_ was set" in caplog.text


def test_overriding_a_private_method_of_hmmlearn_is_refused():
    with pytest.raises(TypeError, match="_do_mstep"):
        type("Own", (GaussianHMM,), {"_do_mstep": lambda self, stats: None})


def test_a_monitor_of_ones_own():
    class Impatient(ConvergenceMonitor):
        converged = property(lambda self: self.iter == 4)

    model = with_attributes(GaussianHMM(2), monitor_=Impatient(0.1, 10, False))
    assert model.fit(X).monitor_.iter == 4


@pytest.mark.parametrize("estimator", DATA)
def test_frames_gaps_pickles_and_files(estimator, tmp_path):
    y = DATA[estimator].astype(float)
    y[5::17, 0] = np.nan
    frame = pd.DataFrame(y).add_prefix("x")
    model = estimator(2).fit(frame, pd.Series([120, 80]))
    assert (model.predict(frame) == Z).mean() > 0.95
    assert model.feature_names_in_.tolist() == list(frame)
    lt.save(model.model_, tmp_path / "model.json")
    scores = [
        model.score(frame.iloc[:, ::-1]),
        model.score(frame.add_prefix("other")),
        pickle.loads(pickle.dumps(model)).score(y),
        lt.load(tmp_path / "model.json").log_likelihood(frame),
    ]
    assert_allclose(scores, model.score(y))
    assert model.score([y[:120], y[120:]]) == model.score(y, [120, 80]) != model.score(y)
    assert clone(model).get_params() == estimator(2).get_params()
    with pytest.raises(NotFittedError, match="startprob_"):
        clone(model).score(y)


def test_symbols_may_lie_in_a_row():
    model = CategoricalHMM(2).fit(COUNTS.T)
    assert model.score(COUNTS.T) == model.score(COUNTS.ravel()) == model.score(COUNTS)
    assert model.n_features == COUNTS.max() + 1


def test_pipelines_pass_targets_and_lengths():
    scaled, lengths = StandardScaler().fit_transform(X), [50, 150]
    expected = GaussianHMM(2).fit(scaled, lengths).score(scaled, lengths)
    steps = make_pipeline(StandardScaler(), GaussianHMM(2))
    assert_array_equal(steps.fit(X, Z).predict(X), Z)
    assert steps.fit(X, Z, gaussianhmm__lengths=lengths).score(X, lengths) == expected
    with sklearn.config_context(enable_metadata_routing=True):
        routed = GaussianHMM(2).set_fit_request(lengths=True).set_score_request(lengths=True)
        steps = make_pipeline(StandardScaler(), routed).fit(X, lengths=lengths)
        assert steps.score(X, lengths=lengths) == expected


def test_cross_validation_by_rows_and_by_sequences():
    assert cross_val_score(PoissonHMM(2), COUNTS, cv=2).min() > -220
    for y in (X, [X[:70], X[70:130], X[130:]], X.reshape(2, 100, 1)):
        search = GridSearchCV(GaussianHMM(), {"n_components": [1, 2]}, cv=2, error_score="raise")
        assert search.fit(y).best_params_ == {"n_components": 2}


OTHER_VALUES = {
    **dict.fromkeys(
        ["startprob_prior", "transmat_prior", "weights_prior", "emissionprob_prior"], 9
    ),
    **dict.fromkeys(["covars_prior", "covars_weight", "lambdas_prior", "lambdas_weight"], 9),
    **dict.fromkeys(["means_prior", "means_weight", "min_covar"], 9),
    "tol": 1e6,
    "n_components": 2,
    "n_mix": 3,
    "n_features": 20,
    "covariance_type": "full",
    "algorithm": "map",
    "random_state": 1,
    "n_iter": 2,
    "verbose": True,
    "params": "s",
    "init_params": "",
}


@pytest.mark.parametrize("estimator", DATA)
def test_every_argument_has_an_effect_and_is_checked(estimator, capsys, monkeypatch):
    monkeypatch.setattr("latens.sklearn.base._SEARCH_ITERATIONS", 5)
    y, base = DATA[estimator], estimator(3, random_state=0, n_iter=3, tol=0)
    extra = {"n_mix": 2, "means_weight": 1}
    base.set_params(**{name: extra[name] for name in extra.keys() & base.get_params()})

    def outcome(**changes):
        model = clone(base).set_params(**changes)
        model.transmat_ = np.full((model.n_components,) * 2, 1 / model.n_components)
        model.fit(y)
        drawn = model.sample(9)[0].tolist()
        return model.decode(y)[0], model.monitor_.iter, drawn, capsys.readouterr().err

    usual = outcome()
    assert outcome(implementation="scaling") == usual
    for name in base.get_params():
        with pytest.raises(lt.LatensError, match=name):
            clone(base).set_params(**{name: "wrong"}).fit(y)
        if name == "algorithm":
            model, shuffled = clone(base).fit(y), np.random.default_rng(0).choice(y, 5000)
            best = model.predict(shuffled)
            assert (model.set_params(algorithm="map").predict(shuffled) != best).any()
        elif name != "implementation":
            assert outcome(**{name: OTHER_VALUES[name]}) != usual, name


def test_a_prior_without_weight_is_reported():
    with pytest.warns(UserWarning, match="means_weight is 0"):
        GaussianHMM(2, means_prior=3).fit(X)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: GaussianHMM(2).fit(X, [50, 50]), "adds up to 100"),
        (lambda: GaussianHMM(2).fit(X, [250, -50]), "negative"),
        (lambda: GaussianHMM(2).fit(X, [1] * 200), "lengths or targets"),
        (lambda: GaussianHMM(2).fit([X, X], lengths=[400]), "already a list"),
        (lambda: GaussianHMM(2).fit(X).score(WIDE), "2 columns"),
        (lambda: GaussianHMM(2).fit(X).sample(1, currstate=2), "currstate"),
        (lambda: GaussianHMM(2, "full", covars_prior=-1).fit(X), "eigenvalue"),
        (lambda: GaussianHMM(2, transmat_prior=[1, 2, 3]).fit(X), "transmat_prior has shape"),
        (lambda: with_attributes(GaussianHMM(2), covars_=[[1], [-1]]), "covars_"),
        (lambda: with_attributes(GaussianHMM(2), covars_=np.ones((2, 2, 2))), "not 'diag'"),
        (lambda: with_attributes(GaussianHMM(2).fit(X), startprob_=[1]).score(X), "startprob_"),
        (
            lambda: with_attributes(GaussianHMM(2).fit(X), transmat_=np.ones((2, 2))).score(X),
            "transmat_ row 0 sums to 2",
        ),
        (lambda: CategoricalHMM(2).fit([[0], [-1], [1]]), "step 1"),
        (lambda: CategoricalHMM(2, n_features=2).fit([[0], [2], [1]]), "step 1"),
        (lambda: PoissonHMM(2).fit(X), "not a count"),
        (lambda: HMMClassifier(1, covariance_type="full").fit(["ab", "bb"], [0, 1]), "covariance"),
        (lambda: HMMClassifier(1, emission="poisson", n_mix=2).fit([X, X], [0, 1]), "n_mix"),
    ],
)
def test_bad_input_names_its_cause(act, message):
    with pytest.raises(lt.LatensError, match=message):
        act()


def test_the_classifier():
    rng, labels = np.random.default_rng(0), np.array(["up", "down"] * 6)
    ramps = np.where(labels[:, None] == "up", 1, -1) * np.repeat([-2, 2], 10)
    cube = (ramps + rng.normal(size=ramps.shape))[:, :, None]
    model = HMMClassifier(2, transitions="left-to-right", covariance_type="diag", restarts=1)
    assert cross_val_score(model, cube, labels, cv=2, scoring="roc_auc").tolist() == [1, 1]
    ragged = [own[n % 3 :] for n, own in enumerate(cube)]
    assert model.fit(ragged, pd.Series(labels)).score(pd.DataFrame(cube[:, :, 0]), labels) == 1
    assert model.classes_.tolist() == ["down", "up"]
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(ragged), model.model_.probs(ragged))
    mixed = model.set_params(n_mix=3, class_prior=[0, 1]).fit(ragged, labels)
    assert mixed.model_.models["up"].emission.n_components == 3
    assert set(mixed.predict(ragged)) == {"up"}


def test_scikit_learn_is_optional():
    script = (
        "import sys; sys.modules['sklearn'] = None; import latens; latens.fit_classifier; "
        "import latens.sklearn"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: latens.sklearn needs scikit-learn" in ended.stderr
