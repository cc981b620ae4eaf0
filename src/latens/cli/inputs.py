"""From command-line options to data, and from results to tables."""

import contextlib
import errno
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from latens import catalog
from latens.arrays import Array, Floats, Ints
from latens.emissions import Categorical
from latens.errors import DataError, LatensError, ModelFileError
from latens.hmm.model import HMM
from latens.jit import compile_notice
from latens.sequences import tidy_column
from latens.tables.cells import counted
from latens.tables.reading import Dialect
from latens.tables.roles import Request, Series, read_series

compile_notice.always = True

STANDARD_INPUT = Path("-")


class Habits(NamedTuple):
    """How the file that a model learned from was read. None leaves a role to be found."""

    by: list[str] | None = None
    time: list[str] | None = None
    missing: list[str] | None = None


def load_model(path: Path) -> tuple[HMM, Habits]:
    model, notes = catalog.load_with_notes(path)
    return as_hmm(model, path), habits_in(notes)


def as_hmm(model: Any, path: Path) -> HMM:
    if not isinstance(model, HMM):
        wanted = "an HMM" if hasattr(model, "online") else "a whole model"
        raise ModelFileError(f"{path} holds a {type(model).__name__}, and not {wanted}")
    return model


def is_gaussian(model: Any) -> bool:
    """Asked by name, so that commands for HMMs never import these."""
    return type(model).__name__ in ("LinearGaussian", "SwitchingGaussian")


def is_factorial(model: Any) -> bool:
    return type(model).__name__ == "FactorialHMM"


def habits_in(notes: Mapping[str, Any]) -> Habits:
    def names(field: str) -> list[str] | None:
        own = notes["table"].get(field) if isinstance(notes.get("table"), dict) else None
        is_valid = isinstance(own, list) and all(isinstance(name, str) for name in own)
        return own if is_valid else None

    return Habits(*map(names, Habits._fields))


def listed(option: Sequence[str] | None) -> list[str]:
    return [name.strip() for item in option or () for name in item.split(",") if name.strip()]


def symbols_of_columns(model: HMM) -> list[tuple[Any, ...] | None]:
    parts = [model.emission.part_of(d)[0] for d in range(model.emission.n_dims)]
    return [part.symbols if isinstance(part, Categorical) else None for part in parts]


def input_roles(model: HMM) -> dict[str, Any]:
    action = model.action if model.actions else None
    return {"action": action, "known_actions": model.actions, "covariates": model.covariates}


@dataclass(frozen=True)
class Source:
    path: Path
    dialect: Dialect
    columns: list[str] | None
    by: list[str] | None
    time: list[str] | None

    def read(self, **roles: Any) -> Series:
        request = Request(self.columns, self.by, self.time, **roles)
        return read_series(self.path, self.dialect, request)

    def read_for(self, model: HMM, **roles: Any) -> Series:
        symbols = symbols_of_columns(model)
        roles |= {"known_symbols": symbols, **input_roles(model)}
        return self.read_columns(model.columns, len(symbols), **roles)

    def read_columns(self, names: Sequence[str] | None, count: int, **roles: Any) -> Series:
        """`--columns` stand in for the model's own, in order."""
        series = replace(self, columns=self.columns or list(names or ()) or None).read(**roles)
        if len(series.data.columns or ()) != count:
            raise DataError(
                f"{self.path}: the model observes {counted(count, 'column')}, but "
                f"{list(series.data.columns or ())} were read; name them with --columns"
            )
        return series

    def with_gaps_of(self, habits: Habits) -> "Source":
        missing = self.dialect.missing or tuple(habits.missing or ())
        return replace(self, dialect=replace(self.dialect, missing=missing))


def refuse_to_overwrite(targets: Iterable[Path], *sources: Path | None) -> None:
    existing = [path for path in sources if path is not None and path.exists()]
    for target in targets:
        if target.exists() and any(target.samefile(path) for path in existing):
            raise LatensError(f"writing {target} would replace the input; choose another place")


def check_folder(out: Path) -> None:
    """Fail before the work, and not after it."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "--out must be a folder", str(nearest))
    if not os.access(nearest, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(nearest))


@contextlib.contextmanager
def in_terms_of(source: Source, series: Series) -> Iterator[None]:
    """Restate an error about a step as one about a row of the file."""
    try:
        yield
    except DataError as error:
        if error.row is None:
            raise DataError(f"{source.path}: {error}") from None
        place = series.data.locate(error.row)[2]
        problem = re.sub(f"^{re.escape(place)}", f"row {series.row_numbers[error.row]}", str(error))
        raise DataError(f"{source.path}: {problem}") from None


def spare(name: str, taken: Container[str]) -> str:
    while name in taken:
        name = f"input_{name}"
    return name


def forecast_table(series: Series, frame: pl.DataFrame) -> pl.DataFrame:
    """With the sequences under the name that the file has for them."""
    name = spare(", ".join(series.by), set(frame.columns) - {"sequence"})
    return frame.rename({"sequence": name}, strict=False)


def states_table(
    series: Series, model: HMM, states: Ints, probs: Floats, extra: Mapping[str, Array]
) -> pl.DataFrame:
    results: dict[str, Any] = {"state": model.name_states(states)}
    results |= {f"p_{name}": p.round(6) for name, p in zip(model.states, probs.T, strict=True)}
    return beside_input(series, results | dict(extra))


def beside_input(series: Series, results: Mapping[str, Array]) -> pl.DataFrame:
    """A row for each row of the file, in its order: keys, observations and these results."""
    data = series.data
    observed = zip(data.columns or (), data.values.T, strict=True)
    echoed = {spare(name, results): tidy_column(values) for name, values in observed}
    keys = {spare(name, results): values for name, values in data.origin.keys.items()}
    frame: pl.DataFrame = replace(data.origin, keys=keys).frame({**echoed, **results})
    return frame.with_columns(_whole_if_possible(frame[name]) for name in echoed)


def _whole_if_possible(column: pl.Series) -> pl.Series:
    if not column.dtype.is_float():
        return column
    column = column.fill_nan(None)
    whole = column.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(column).all() else column
