import datetime
import json
import os
from pathlib import Path

import numpy as np
import pytest
from models import FAMILIES, PATTERNS, STICKY, random_data, random_model, sticky

import latens as lt
from latens import storage

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(("family", "pattern"), list(zip(FAMILIES, PATTERNS, strict=True)))
def test_a_round_trip_is_exact(family, pattern, tmp_path):
    rng = np.random.default_rng(0)
    model = random_model(family, pattern, 3, rng)
    y, actions = random_data(model, 200, rng)
    model = model.fit(y, actions, max_iter=2).model
    lt.save(model, tmp_path / "model.json")
    loaded = lt.load(tmp_path / "model.json")
    assert repr(loaded) == repr(model)
    assert type(loaded.transition) is type(model.transition)
    assert loaded.log_likelihood(y, actions) == model.log_likelihood(y, actions)


def test_names_keep_their_types(tmp_path):
    emission = lt.Categorical(np.full((2, 4), 0.25), ["1", 1.5, ("a", 2), False])
    model = lt.HMM([1, 0], {"é": STICKY, 3: STICKY}, emission, [(0, 1), "x"], columns=["c"])
    lt.save(model, tmp_path / "model.json")
    loaded = lt.load(tmp_path / "model.json")
    for name in ("states", "actions", "columns"):
        assert getattr(loaded, name) == getattr(model, name)
    assert repr(loaded.emission.symbols) == repr(emission.symbols)


def test_the_richer_models_of_format_1_open():
    timed = lt.load(FIXTURES / "format_1_durations.json")
    assert timed.transition.mean_durations == pytest.approx([5, 20])
    tracker = lt.load(FIXTURES / "format_1_tracker.json")
    result = tracker.step([0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 1, 1, 1], {"x": 0})
    normals, halves = (2 * np.pi) ** -1.5, 0.5**6
    assert (result.step, result.smoothed.tolist()) == (1, [1, 0])
    assert result.surprise == pytest.approx(-np.log(normals * halves / (2 * np.pi**2 * np.e)))


def test_a_file_of_format_1_opens():
    """The fixtures of a format must never be rewritten."""
    model = lt.load(FIXTURES / "format_1.json")
    kinds = [getattr(part, "kind", type(part).__name__) for part in model.emission.parts]
    assert kinds == ["diagonal", "spherical", "full", "tied", "Poisson", "Categorical"]
    assert (model.states, model.actions, model.action) == (("off", "on"), ("wait", "press"), "do")
    assert model.transition[1].toarray().tolist() == [[0, 1], [1, 0]]
    y = [[0, 0, 0, 0, 0, 0, 0, 1, "dark"]]
    assert model.log_likelihood(y, ["wait"]) == pytest.approx(
        -3.5 * np.log(2 * np.pi) - 1 + np.log(0.9)
    )


class Mine(lt.Poisson):
    pass


def test_a_class_of_ones_own_is_passed_to_load(tmp_path):
    lt.save(sticky(Mine([1, 2])), tmp_path / "model.json")
    assert type(lt.load(tmp_path / "model.json", [Mine]).emission) is Mine
    with pytest.raises(lt.ModelFileError, match="'Mine' is not built in"):
        lt.load(tmp_path / "model.json")


def test_damaged_files_get_a_clear_error(tmp_path):
    path, text = tmp_path / "model.json", (FIXTURES / "format_1.json").read_text()
    rng = np.random.default_rng(0)
    for end in rng.integers(len(text) - 2, size=20):
        path.write_text(text[:end])
        with pytest.raises(lt.ModelFileError, match="cut short"):
            lt.load(path)
    refused = 0
    for _ in range(500):
        fields = place = json.loads(text)
        while True:
            keys = list(place) if isinstance(place, dict) else range(len(place))
            key = keys[rng.integers(len(keys))]
            if not isinstance(place[key], dict | list) or rng.random() < 0.15:
                break
            place = place[key]
        place[key] = [None, "x", -1, 10**30, [], {}, [[1]], {"class": []}][rng.integers(8)]
        path.write_text(json.dumps(fields))
        try:
            assert isinstance(lt.load(path), lt.HMM)
        except lt.ModelFileError:
            refused += 1
    assert refused > 300


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    with pytest.raises(lt.ModelError, match="cannot be saved"):
        lt.save(sticky(lt.Categorical(STICKY, [datetime.date(2020, 1, 1), 2])), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_files_are_replaced_together_or_not_at_all(failure, tmp_path, monkeypatch):
    paths = [tmp_path / name for name in "ab"]
    storage.write_files(dict.fromkeys(paths, "old"))
    calls = []

    def fail_on_the_second(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            raise failure

    monkeypatch.setattr(os, "fsync", fail_on_the_second)
    with pytest.raises(type(failure)):
        storage.write_files(dict.fromkeys(paths, "new"))
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["old", "old"]
