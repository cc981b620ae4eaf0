import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import latens as lt

STICKY, RESTLESS = [[0.9, 0.1], [0.1, 0.9]], [[0.2, 0.8], [0.8, 0.2]]


def coin(heads, symbols="HT"):
    return lt.HMM([1], [[1]], lt.Categorical([[heads, 1 - heads]], symbols))


def draws(emission, seed, count=12):
    """Two classes that differ only in their dynamics."""
    rng = np.random.default_rng(seed)
    models = {"sticky": STICKY, "restless": RESTLESS}
    labels = list(models) * count
    sample = [lt.HMM([0.5, 0.5], models[label], emission).sample(50, rng) for label in labels]
    return [one.observations for one in sample], labels


def test_written_down_models_follow_bayes_rule():
    coins = lt.Classifier({"fair": coin(0.5), "bent": coin(0.9)}, class_probs=[0.75, 0.25])
    likelihoods = np.array([[0.125, 0.081], [0.0625, 0.6561], [1, 1]])
    tosses = ["HHT", "HHHH", []]
    assert_allclose(coins.log_likelihoods(tosses), np.log(likelihoods), atol=1e-12)
    joint = likelihoods * [0.75, 0.25]
    assert_allclose(coins.probs(tosses), joint / joint.sum(1, keepdims=True))
    assert coins.predict(tosses).tolist() == ["fair", "bent", "fair"]


def test_models_with_different_symbols():
    coins = lt.Classifier({1: coin(0.5, "HT"), 2: coin(0.5, "HE")})
    assert_allclose(coins.probs(["HH", "HT", "EH"]), [[0.5, 0.5], [1, 0], [0, 1]])
    with pytest.raises(lt.ImpossibleEvidenceError, match="sequence 1"):
        coins.predict(["H", "TE"])
    with pytest.raises(lt.DataError, match="sequence 1, step 2: the symbol 'x'"):
        coins.predict(["H", "HHx"])


def test_an_end_makes_models_finish():
    def spelling(word):
        moves = np.eye(len(word), k=1)
        moves[-1, -1] = 1
        return lt.HMM(np.eye(len(word))[0], moves, lt.Categorical(np.eye(len(word)), word))

    models = {"to": spelling("to."), "top": spelling("top.")}
    assert_allclose(lt.Classifier(models).probs(["to"]), [[0.5, 0.5]])
    assert_allclose(lt.Classifier(models, end=".").probs(["to", "top"]), np.eye(2))


@pytest.mark.parametrize(
    "emission",
    [
        lt.Gaussian([0, 4], 1.0),
        lt.Poisson([2, 12]),
        lt.Categorical([[0.9, 0.1, 0], [0, 0.1, 0.9]], "abc"),
        lt.Product([lt.Gaussian([0, 4], 1.0), lt.Categorical([[0.9, 0.1], [0.1, 0.9]], "ab")]),
    ],
)
def test_learning_and_saving(emission, tmp_path):
    learned = lt.fit_classifier(*draws(emission, 0), n_states=2, restarts=2)
    fresh, labels = draws(emission, 1)
    assert learned.labels == ("restless", "sticky")
    assert learned.predict(fresh).tolist() == labels
    lt.save(learned, tmp_path / "model.json")
    for copy in (lt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(learned))):
        assert np.array_equal(copy.log_likelihoods(fresh), learned.log_likelihoods(fresh))


def test_a_symbol_that_one_class_never_saw_does_not_veto_it():
    learned = lt.fit_classifier(["ab" * 20, "ab" * 20, "aabbcc" * 7], [7, 7, 3], n_states=2)
    assert learned.predict(["ab" * 10 + "c" + "ab" * 10, "ccaabb"]).tolist() == [7, 3]
    assert_allclose(learned.class_probs, [1 / 3, 2 / 3])


def test_classes_share_a_family():
    rng = np.random.default_rng(0)
    counts = [rng.integers(0, 2, 60), rng.poisson(4, 60)]
    learned = lt.fit_classifier(counts, ["few", "many"], n_states=1)
    assert learned.predict([[0, 1, 1, 0], [3, 25, 4]]).tolist() == ["few", "many"]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_constant_class_is_found_in_any_units(unit):
    noise = np.random.default_rng(0).normal(size=(2, 40)) * unit
    learned = lt.fit_classifier([np.zeros(40), noise[0]], ["off", "on"], n_states=1)
    assert learned.predict([np.zeros(9), noise[1]]).tolist() == ["off", "on"]


def test_frames_are_matched_by_column_name():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": np.repeat([1, 2], 30), "x": rng.normal(size=60), "y": rng.normal(size=60)}
    )
    frame.loc[:29, "x"] += 5
    frame.loc[30:, "y"] += 5
    learned = lt.fit_classifier(lt.Sequences.from_frame(frame, "id"), pd.Series(["a", "b"]), 1)
    swapped = lt.Sequences.from_frame(frame[["id", "y", "x"]], "id")
    assert learned.predict(swapped).tolist() == ["a", "b"]


def test_options_reach_fit_hmm():
    rng, signs = np.random.default_rng(0), [1, -1] * 4
    frames = [
        pd.DataFrame({"y": sign * x + rng.normal(0, 0.3, 30), "x": x})
        for sign, x in zip(signs, rng.normal(size=(8, 30)), strict=True)
    ]
    learned = lt.fit_classifier(frames[:2], signs[:2], 1, "gaussian-regression", regressors="x")
    assert learned.predict(frames).tolist() == signs


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lt.Classifier({}), "an HMM for each label"),
        (lambda: lt.Classifier({"a": coin(0.5).emission}), "not an HMM"),
        (lambda: lt.Classifier({"a": coin(0.5)}, [0.5, 0.5]), "2 entries for 1 models"),
        (lambda: lt.Classifier({"a": coin(0.5)}, end="."), "end must be one observation"),
        (
            lambda: lt.Classifier({"a": coin(0.5), "b": lt.HMM([1], [[1]], lt.Gaussian([0], 1))}),
            "cannot be compared",
        ),
        (lambda: lt.Classifier({"a": coin(0.5)}).predict("HT"), "put a single one in a list"),
        (lambda: lt.fit_classifier([0.1, 0.2], "ab"), "put a single one in a list"),
        (lambda: lt.fit_classifier(["ab", "ba"], ["x"]), "1 labels for 2 sequences"),
        (lambda: lt.fit_classifier(["ab", "ba"], ["x", None]), r"labels\[1\] is missing"),
        (lambda: lt.fit_classifier(["ab", "ba"], [["x"], ["y"]]), "flat list"),
        (lambda: lt.fit_classifier([[0.5, 1], [np.inf]], "xy", 1), "class 'y': sequence 1, step 0"),
        (lambda: lt.fit_classifier([[0.5, 1, 2], [0.5]], "xy", 3), "class 'y'.*too few"),
    ],
)
def test_errors_name_the_cause(call, words):
    with pytest.raises(lt.LatensError, match=words):
        call()


def test_a_zero_that_only_one_gamma_class_showed():
    rng = np.random.default_rng(0)
    dry = [rng.gamma(2, 1, 60) * (rng.random(60) > 0.2) for _ in range(4)]
    wet = [rng.gamma(5, 1, 60) for _ in range(4)]
    classifier = lt.fit_classifier(dry + wet, "ddddwwww", 1, "gamma")
    assert "".join(classifier.predict([*dry, *wet, [0, *wet[0]]])) == "ddddwwwww"
