from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import latens as lt
from latens.speech import END, lexicon, say, word_model

TOMATO = {"T AH M EY T OW": 0.6, "T AH M AA T OW": 0.3, "T AH M": 0.1}


def test_a_word_is_said_and_scored_in_its_proportions():
    tomato, rng = word_model(TOMATO), np.random.default_rng(0)
    said = Counter(" ".join(say(tomato, rng)) for _ in range(1000))
    assert said.keys() == TOMATO.keys()
    for way, chance in TOMATO.items():
        assert abs(said[way] / 1000 - chance) < 0.05
        assert_allclose(np.exp(tomato.log_likelihood([*way.split(), END])), chance)


def test_slow_speech_is_not_cut_short():
    slow, rng = word_model("A B", stay=0.98), np.random.default_rng(0)
    assert abs(np.mean([len(say(slow, rng)) for _ in range(300)]) - 100) < 12


def test_a_lexicon_bears_repeats_and_mistakes(tmp_path):
    words = {"tomato": TOMATO, "potato": "P AH T EY T OW", "toe": "T OW", "total": "T OW T AH L"}
    lt.save(lexicon(words, stay=0.2, noise=0.05), tmp_path / "words.json")
    heard = ["T T AH M AA AA T OW", "P AH T AA T OW", "T OW", "T OW T OW L"]
    assert lt.load(tmp_path / "words.json").predict([*map(str.split, heard)]).tolist() == [*words]
    with pytest.raises(lt.ImpossibleEvidenceError):
        lexicon(words).predict([heard[1].split()])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: word_model([]), "at least one"),
        (lambda: word_model([["T", "UW"]]), "spaces between"),
        (lambda: word_model({"A": 0.5, "B": 0.2}), "sums to 0.7"),
        (lambda: word_model("A", stay=1), "stay must be less than 1"),
        (lambda: say(lt.HMM([1], [[1]], lt.Categorical([[1]]))), "can emit '#'"),
        (lambda: say(lt.HMM([1], [[1]], lt.Categorical([[1, 0]], "A#"))), "did not emit"),
    ],
)
def test_errors_name_the_cause(call, words):
    with pytest.raises(lt.ModelError, match=words):
        call()
