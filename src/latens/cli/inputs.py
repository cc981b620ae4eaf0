"""From command-line options to data, and from results to tables."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from latens.arrays import Floats, Ints
from latens.errors import DataError, LatensError
from latens.hmm.model import HMM
from latens.jit import compile_notice
from latens.sequences import tidy_column
from latens.tables.reading import Dialect
from latens.tables.roles import Request, Series, read_series

compile_notice.always = True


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


def refuse_to_overwrite(targets: Iterable[Path], *sources: Path) -> None:
    for target in targets:
        if any(target.exists() and path.exists() and target.samefile(path) for path in sources):
            raise LatensError(f"writing {target} would replace the input; choose another --out")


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


def states_table(series: Series, model: HMM, states: Ints, probs: Floats) -> pl.DataFrame:
    """A row for each row of the file, in its order: keys, observations, state, probabilities."""
    data = series.data
    results: dict[str, Any] = {"state": model.name_states(states)}
    results |= {f"p_{name}": p.round(6) for name, p in zip(model.states, probs.T, strict=True)}

    def spare(name: str) -> str:
        while name in results:
            name = f"input_{name}"
        return name

    observed = zip(data.columns or (), data.values.T, strict=True)
    echoed = {spare(name): tidy_column(values) for name, values in observed}
    keys = {spare(name): values for name, values in data.origin.keys.items()}
    frame: pl.DataFrame = replace(data.origin, keys=keys).frame(echoed | results)
    return frame.with_columns(_whole_if_possible(frame[name]) for name in echoed)


def _whole_if_possible(column: pl.Series) -> pl.Series:
    if not column.dtype.is_float():
        return column
    column = column.fill_nan(None)
    whole = column.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(column).all() else column
