"""Models to and from their files, which hold class names and arguments, and never code."""

import os
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from latens import emissions, storage
from latens.classify import Classifier
from latens.emissions import Emission
from latens.errors import ModelError, ModelFileError
from latens.hmm.chain import Transition
from latens.hmm.driven import LogisticTransition
from latens.hmm.model import HMM
from latens.hmm.semi_markov import SemiMarkov
from latens.speech import WordRecognizer
from latens.tracker import Tracker

Model = HMM | Emission | Transition | Tracker | Classifier | WordRecognizer | storage.Savable

_FAMILIES = [own for own in vars(emissions).values() if isinstance(own, type)]
_BUILT_IN = (HMM, *_FAMILIES, LogisticTransition, SemiMarkov, Tracker, Classifier, WordRecognizer)

# These load only when a file names them, so that commands for HMMs start no slower.
_MODULES: dict[str, str] = {
    "FactorialHMM": "latens",
    "GridMap": "latens.robot",
    "GridRobot": "latens.robot",
    "LinearGaussian": "latens",
    "MonteCarloLocalizer": "latens.robot.monte_carlo",
    "NonlinearGaussian": "latens",
    "ParticleFilter": "latens.particle",
    "SwitchingGaussian": "latens",
}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model as JSON. An earlier file is replaced whole, or not at all."""
    storage.write_files({Path(path): to_text(model)})


def load(path: str | os.PathLike[str], classes: Iterable[Any] = ()) -> Any:
    """Read a model. `classes` are any classes or functions of your own that it is made of."""
    return load_with_notes(Path(path), classes)[0]


def to_text(model: Model, attached: Any = None, **notes: Any) -> str:
    """`notes` are plain JSON, and `attached` is anything that a model's arguments may be."""
    if not isinstance(model, Model):
        hint = "; pass its .model" if hasattr(model, "model") else ""
        raise ModelError(f"a {type(model).__name__} is not a model that can be saved{hint}")
    notes |= {} if attached is None else {"attached": _encode(attached)}
    return storage.to_json({"model": _encode(model), **notes})


def load_with_notes(path: Path, classes: Iterable[Any] = ()) -> tuple[Any, dict[str, Any]]:
    fields = storage.read_json(path)
    known = {kind.__name__: kind for kind in (*_BUILT_IN, *classes)}
    try:
        model = _decode(fields["model"], known)
        fields["attached"] = _decode(fields.get("attached"), known)
    except KeyError as error:
        raise ModelFileError(f"{path} is damaged: it lacks the field {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ModelFileError(f"{path} does not hold a valid model: {error}") from None
    if not isinstance(model, Model):
        raise ModelFileError(f"{path} is damaged: its field 'model' is not a model")
    return model, fields


def _encode(value: Any) -> Any:
    # A user's model for a particle filter has no base class.
    if isinstance(value, Model) or callable(getattr(value, "parameters", None)):
        arguments = {name: _encode(item) for name, item in value.parameters().items()}
        return {"class": type(value).__name__, **arguments}
    if callable(value):
        if not (name := getattr(value, "__name__", "")).isidentifier():
            raise ModelError("a function is saved by name only, so make it with def and not lambda")
        return {"class": "function", "name": name}
    if isinstance(value, np.ndarray | np.generic):
        return _encode(value.tolist()) if value.dtype == object else value.tolist()
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"class": "dict", "keys": _encode([*value]), "values": _encode([*value.values()])}
    if hasattr(value, "tocoo"):
        entries = value.tocoo()
        lists = {"rows": entries.row, "columns": entries.col, "values": entries.data}
        return {"class": "sparse", "size": entries.shape[0]} | {
            name: array.tolist() for name, array in lists.items()
        }
    if (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and np.isfinite(value))
    ):
        return value
    raise ModelError(f"{value!r} cannot be saved; names and symbols must be text or numbers")


def _decode(value: Any, known: Mapping[str, type]) -> Any:
    """Lists become tuples, so that they can be names as well as arrays."""
    if isinstance(value, list):
        return tuple(_decode(item, known) for item in value)
    if not isinstance(value, dict):
        return value
    fields = {name: _decode(item, known) for name, item in value.items()}
    name = fields.pop("class")
    if name == "dict":
        return dict(zip(fields["keys"], fields["values"], strict=True))
    if name == "function":
        if (own := known.get(fields["name"])) is None or own in _BUILT_IN:
            raise ModelError(f"it needs your function {fields['name']!r}; pass that to load")
        return own
    if name == "sparse":
        from scipy.sparse import coo_array

        places = (np.array(fields["rows"]), np.array(fields["columns"]))
        return coo_array((np.array(fields["values"], float), places), shape=(fields["size"],) * 2)
    if name not in known and name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)(**fields)
    if name not in known:
        raise ModelError(f"the class {name!r} is not built in; if it is yours, pass it to load")
    return known[name](**fields)
