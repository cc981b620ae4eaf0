"""Runs to and from a file: NumPy's `.npz`, with a JSON header and no pickles."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from latens import storage
from latens.arrays import Array
from latens.errors import ModelError, ModelFileError
from latens.mcmc.walker import Draw, Walker, as_arrays

FORMAT, VERSION = "latens-checkpoint", 1


def write(path: Path, setting: dict[str, Any], burn_in: float, walkers: list[Walker]) -> None:
    """`setting` is all that must be the same for the runs to go on."""
    arrays: dict[str, Any] = {}
    runs = []
    for n, walker in enumerate(walkers):
        state = as_arrays(walker.state, "a state that is saved")
        runs.append(
            {
                "rng": walker.rng.bit_generator.state,
                "thin": walker.thin,
                "sweeps": walker.sweeps,
                "drawn_at": list(walker.draws),
                # Python's numbers, NumPy's and arrays of no axes each round in their own way.
                "kinds": {name: _kind(value) for name, value in walker.state.items()},
                "state": _pack([state], f"state{n}", arrays),
                "draws": _pack(list(walker.draws.values()), f"draws{n}", arrays),
            }
        )
    header = {"format": FORMAT, "version": VERSION, "setting": setting, "runs": runs}
    header["burn_in"] = None if burn_in == math.inf else burn_in
    content = io.BytesIO()
    np.savez(content, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    storage.write_files({path: content.getvalue()})


def read(path: Path, setting: dict[str, Any]) -> tuple[float, list[Walker]]:
    """The burn-in and the runs."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if (header["format"], header["version"]) != (FORMAT, VERSION):
                raise ValueError(f"it has version {header['version']!r}; upgrade latens")
            saved, burn_in = dict(header["setting"]), header["burn_in"]
            walkers = [_walker(run, n, arrays) for n, run in enumerate(header["runs"])]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        reason = "it is another kind of file" if "pickle" in str(error) else error
        raise ModelFileError(f"{path} is not a checkpoint, or is damaged: {reason}") from None
    for name, value in setting.items():
        if saved.get(name) != value:
            raise ModelError(
                f"{path} is the checkpoint of a run that differs in its {name}; ask for the same "
                "again, or name another file"
            )
    return math.inf if burn_in is None else burn_in, walkers


def _kind(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray):
        return "array" if isinstance(value, np.ndarray) else "scalar"
    return "plain"


def _pack(draws: list[Draw], prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """Each value's draws go end to end in one array. Returns their shapes."""
    names = list(draws[0]) if draws else []
    for n, name in enumerate(names):
        arrays[f"{prefix}_{n}"] = np.concatenate([draw[name].ravel() for draw in draws])
    return {name: [draw[name].shape for draw in draws] for name in names}


def _unpack(shapes: dict[str, Any], prefix: str, arrays: Any) -> list[Draw]:
    columns = []
    for n, own in enumerate(shapes.values()):
        parts = np.split(arrays[f"{prefix}_{n}"], np.cumsum([*map(math.prod, own)])[:-1])
        columns.append([part.reshape(shape).copy() for part, shape in zip(parts, own, strict=True)])
    return [dict(zip(shapes, values, strict=True)) for values in zip(*columns, strict=True)]


def _walker(run: dict[str, Any], n: int, arrays: Any) -> Walker:
    (saved,) = _unpack(run["state"], f"state{n}", arrays) or [{}]
    state = {
        name: {"array": array, "scalar": array[()]}[kind] if kind != "plain" else array.tolist()
        for (name, array), kind in zip(saved.items(), run["kinds"].values(), strict=True)
    }
    rng = np.random.default_rng(0)
    rng.bit_generator.state = run["rng"]
    draws = dict(zip(run["drawn_at"], _unpack(run["draws"], f"draws{n}", arrays), strict=True))
    return Walker(state, rng, run["thin"], run["sweeps"], draws)
