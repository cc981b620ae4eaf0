"""One step of data, in any form that a `Tracker` is given it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latens.arrays import Array
from latens.errors import DataError, RowError
from latens.sequences import as_array, is_missing


def as_reading(reading: Any, n_dims: int, names: Sequence[str] | None) -> Array:
    """(1, n_dims). A mapping is read by `names`, or else in its own order."""
    if hasattr(reading, "keys"):
        if absent := [name for name in names or () if name not in reading]:
            raise DataError(f"the reading lacks the columns {absent}; use None for a gap")
        reading = [reading[name] for name in names or list(reading.keys())]
    if reading is None:
        return np.full((1, n_dims), np.nan)
    is_symbol = n_dims == 1 and isinstance(reading, tuple) and len(reading) != 1
    row = single(reading) if is_symbol else as_row(reading)
    if row.shape != (1, n_dims):
        raise DataError(f"a reading is one step of {n_dims} values, not {row.size}")
    return row


def inputs_in(reading: Any, observed: Sequence[str]) -> dict[Any, Any]:
    """A row with named columns may hold the inputs too."""
    return {name: reading[name] for name in list(reading.keys()) if name not in observed}


def restated(error: RowError, step: int, names: Sequence[str]) -> DataError:
    column = "" if error.column is None or len(names) == 1 else f", column {names[error.column]!r}"
    named = DataError(f"step {step}{column}: {error.problem}")
    named.row = step
    return named


def single(value: Any) -> Array:
    row = np.empty((1, 1), object)
    row[0, 0] = value
    return row


def as_row(values: Any) -> Array:
    if isinstance(values, float | int | np.number):
        return np.array(values, ndmin=2)
    if isinstance(values, str) or not np.iterable(values):
        return single(values.item() if isinstance(values, np.ndarray) else values)
    row = as_array("a reading", values)
    return row if row.ndim == 2 and len(row) == 1 else row.reshape(1, -1)


def listed(values: Array) -> list[list[Any]]:
    return [[None if is_missing(value) else value for value in row] for row in values.tolist()]
