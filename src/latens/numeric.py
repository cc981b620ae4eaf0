"""Observations as columns of finite numbers."""

import numpy as np

from latens.arrays import Array, Floats, read_only
from latens.errors import DataError, RowError
from latens.math_kernels import LARGEST, any_too_large
from latens.sequences import is_missing


def as_columns(values: Array, n_dims: int) -> Array:
    if values.ndim == 2 and values.shape[1] == n_dims:
        return values
    if len(values) == 0 or (values.ndim == 1 and n_dims == 1):
        return values.reshape(len(values), n_dims)
    raise DataError(
        f"y has shape {values.shape}, but the model needs (steps, {n_dims}); "
        "time is axis 0, and several sequences go in Sequences"
    )


def as_numbers(values: Array, n_dims: int) -> Floats:
    """(T, D) float64, finite but for NaN where a value is missing."""
    values = as_columns(values, n_dims)
    if values.dtype.kind not in "fiub":
        values = _objects_to_numbers(values)
    numbers = read_only(np.ascontiguousarray(values, np.float64))
    if values.dtype.kind == "f" and any_too_large(numbers):
        too_large = abs(numbers) > LARGEST
        reject(numbers, too_large, f"is infinite or beyond {LARGEST:g}; use NaN for a gap")
    return numbers


def reject(values: Array, faulty: Array, problem: str) -> None:
    row, column = np.argwhere(faulty)[0].tolist()
    raise RowError(f"{values[row, column]:g} {problem}", row, column)


def _objects_to_numbers(values: Array) -> Floats:
    if values.dtype.kind not in "OUT":
        raise DataError(f"y must hold real numbers, not {values.dtype}")
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(values.shape)
    for (row, column), value in np.ndenumerate(values.astype(object)):
        try:
            numbers[row, column] = np.nan if is_missing(value) else float(value)
        except (TypeError, ValueError):
            raise RowError(f"{value!r} is not a number", row, column) from None
    return numbers
