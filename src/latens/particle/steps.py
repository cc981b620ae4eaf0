"""Data as the readings and inputs that a model is given, one step at a time."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Array, read_only
from latens.errors import RowError
from latens.numeric import as_numbers
from latens.sequences import Inputs, Sequences, is_missing


class Step(NamedTuple):
    y: Any
    """None for a gap."""
    is_partial: bool
    input: Any


GAP = Step(None, False, None)


def as_readings(values: Array) -> tuple[Array, Array]:
    """A private copy of (T,) or (T, p) values, and which are missing.

    Whole numbers and symbols stay as they are, so that a model can look them up.
    """
    if values.dtype.kind == "O":
        missing = np.array(np.frompyfunc(is_missing, 1, 1)(values), bool)
        present = np.array(values[~missing].tolist())
        if present.dtype.kind not in "fiub" or present.ndim != 1:
            return read_only(np.where(missing, np.array(None), values)), missing
        has_partial_rows = values.ndim == 2 and (missing.any(1) != missing.all(1)).any()
        values = np.zeros(values.shape, float if has_partial_rows else present.dtype)
        values[~missing] = present
        if values.dtype.kind != "f":
            return read_only(values), missing
        values[missing] = np.nan
    if values.dtype.kind in "iubUT":
        # Narrow integers would overflow in the model's arithmetic.
        wide = np.int64 if values.dtype.kind in "iu" else values.dtype
        return read_only(values.astype(wide)), np.zeros(values.shape, bool)
    numbers = as_numbers(values, values.shape[1] if values.ndim == 2 else 1).reshape(values.shape)
    return read_only(numbers.copy()), np.isnan(numbers)


class Steps:
    """Each sequence's steps. They can be gone through again, whatever happens to `data`."""

    def __init__(self, data: Sequences) -> None:
        with data.naming_rows():
            self._values, missing = as_readings(data.values)
        missing = missing[:, None] if missing.ndim == 1 else missing
        self._gaps, self._partial = np.array([missing.all(1), missing.any(1)])
        self._inputs = {name: read_only(values.copy()) for name, values in data.inputs.items()}
        self.data = data

    def of(self, sequence: int) -> Iterator[Step]:
        rows = slice(*self.data.offsets[sequence : sequence + 2])
        inputs = each_input({name: values[rows] for name, values in self._inputs.items()})
        flags = self._gaps[rows].tolist(), self._partial[rows].tolist()
        for y, is_gap, is_partial, given in zip(self._values[rows], *flags, inputs, strict=False):
            yield Step(None, False, given) if is_gap else Step(y, is_partial, given)


def each_input(inputs: Inputs) -> Iterator[Any]:
    if not inputs:
        return repeat(None)
    if None in inputs:
        return iter(inputs[None])
    return (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))


def one_step(row: Array, given: Any, t: int) -> Step:
    """From (1,) or (1, p) values."""
    try:
        values, missing = as_readings(row)
    except RowError as error:
        raise RowError(error.problem, t, error.column) from None
    return (
        Step(None, False, given) if missing.all() else Step(values[0], bool(missing.any()), given)
    )
