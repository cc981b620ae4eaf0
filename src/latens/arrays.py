"""Array types, and the padded layout that the kernels share."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Seed: TypeAlias = "int | np.random.Generator | None"

GROUP = 4
"""States per vector. Kernels pad the state axis to a multiple of this."""

AnyArray = TypeVar("AnyArray", bound=Array)


def padded(n_states: int) -> int:
    return (n_states + GROUP - 1) // GROUP * GROUP


def pad_columns(values: Array, fill: float) -> Floats:
    """Copy (rows, K) into (rows, padded K)."""
    out = np.empty((len(values), padded(values.shape[1])))
    out[:, : values.shape[1]], out[:, values.shape[1] :] = values, fill
    return out


def read_only(array: AnyArray) -> AnyArray:
    """A view that cannot be written. Numba compiles once more for each kind that it meets."""
    view = array.view()
    view.setflags(write=False)
    return view


def log(values: Array) -> Floats:
    """The logarithm, with zero going to -inf quietly."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values))
