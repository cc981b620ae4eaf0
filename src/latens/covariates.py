"""The numeric inputs that a part of a model reads."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, read_only
from latens.errors import DataError, ModelError, RowError
from latens.sequences import Sequences, is_missing

LARGEST = 1e100


class Covariates(NamedTuple):
    size: int
    names: tuple[str, ...] | None = None

    @classmethod
    def checked(cls, count: int, names: Iterable[str] | str | None) -> "Covariates":
        if names is None:
            return cls(count)
        listed = checks.labels("inputs", [names] if isinstance(names, str) else names, count)
        if not all(isinstance(name, str) for name in listed):
            raise ModelError("inputs must be the names of columns")
        return cls(count, listed)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{p}" for p in range(self.size))

    def read(self, data: Sequences, unused: Array | None = None) -> Floats:
        """(T, size). Only the `unused` rows may have gaps, which other rows' values fill."""
        x = self._numbers(self._gather(data))
        if not abs(x).max(initial=0) < LARGEST:
            faulty = ~(abs(x) < LARGEST)
            needed = faulty.copy()
            if unused is not None:
                needed[unused] = False
            for row, column in np.argwhere(needed)[:1].tolist():
                fault = "missing" if np.isnan(x[row, column]) else f"beyond {LARGEST:g}"
                raise RowError(f"the input {self.labels[column]!r} is {fault}", row)
            filler = np.where(faulty.all(0), 0.0, x[faulty.argmin(0), np.arange(self.size)])
            x = np.where(faulty, filler, x)
        return read_only(x)

    def _gather(self, data: Sequences) -> list[Array]:
        inputs = data.inputs
        wanted = f"the columns {list(self.names)}" if self.names else f"{self.size} a step"
        if not inputs:
            raise DataError(f"this model needs inputs: {wanted}")
        if self.names is None or None in inputs:
            parts = list(inputs.values())
        elif absent := [name for name in self.names if name not in inputs]:
            raise DataError(f"inputs lacks the columns {absent}; it has {list(inputs)}")
        else:
            parts = [inputs[name] for name in self.names]
        columns = [own for part in parts for own in (part.T if part.ndim == 2 else [part])]
        if len(columns) != self.size:
            raise DataError(f"inputs has {len(columns)} columns, but this model needs {wanted}")
        return columns

    def _numbers(self, columns: list[Array]) -> Floats:
        x = np.empty((len(columns[0]), self.size))
        for p, (name, column) in enumerate(zip(self.labels, columns, strict=True)):
            if column.dtype.kind in "fiub":
                x[:, p] = column
                continue
            if column.dtype.kind not in "OUT":
                raise DataError(f"the input {name!r} must hold real numbers, not {column.dtype}")
            for row, value in enumerate(column.tolist()):
                try:
                    x[row, p] = np.nan if is_missing(value) else float(value)
                except (TypeError, ValueError):
                    raise RowError(
                        f"the input {name!r} is {value!r}, not a number; code categories as "
                        "columns of 0 and 1",
                        row,
                    ) from None
        return x


class Scales:
    """Where the columns of `x` lie. Sums are taken in these terms, so that units cost no digits."""

    def __init__(self, x: Floats) -> None:
        self._x = x

    @cached_property
    def _ordered(self) -> tuple[Floats, Array]:
        """A sample of each column in order, and how many of those are not gaps."""
        sample = self._x[:: 1 + len(self._x) // 1024]
        ordered = np.sort(sample if (sample == sample).any(0).all() else self._x, axis=0)
        return ordered, (ordered == ordered).sum(0)

    @cached_property
    def centres(self) -> Floats:
        """Values that occur, so that a constant column becomes exactly zero."""
        ordered, counts = self._ordered
        middles: Floats = ordered[counts // 2, np.arange(len(counts))]
        return np.nan_to_num(middles)

    @cached_property
    def reaches(self) -> Floats:
        """The greatest distances from the centres."""
        pairs = zip(self._x.T, self.centres, strict=True)
        return np.array([np.fmax.reduce(abs(own - centre), initial=0) for own, centre in pairs])

    @cached_property
    def sizes(self) -> Floats:
        ordered, counts = self._ordered
        sizes = np.sqrt(np.nansum((ordered - self.centres) ** 2, axis=0) / np.maximum(counts, 1))
        if sizes.all():
            return np.asarray(sizes)
        return np.where(sizes > 0, sizes, np.where(self.reaches > 0, self.reaches, 1))
