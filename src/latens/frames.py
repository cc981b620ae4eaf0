"""pandas and polars objects to arrays, and results back to the same kind of frame."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from latens.arrays import Array, Ints
from latens.errors import DataError, ModelError


def is_frame(value: object) -> bool:
    """Whether this is a data frame or a series, without importing any library for it."""
    return any(
        kind.__name__ in ("DataFrame", "LazyFrame", "Series", "Table")
        and kind.__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")
        for kind in type(value).__mro__
    )


@dataclass(frozen=True)
class Origin:
    """What a result needs to line up with the frame that its data came from."""

    backend: str = "polars"
    index: Any = None
    keys: Mapping[Any, Any] = field(default_factory=dict)
    """Columns that say which sequence and time a row is, in the frame's own order."""
    rows: Ints | None = None
    """The frame's row for each step, where the two orders differ."""

    def frame(self, columns: Mapping[Any, Array]) -> Any:
        """A frame of per-step columns, in the order of the original rows."""
        if self.rows is not None:
            original = np.argsort(self.rows)
            columns = {name: values[original] for name, values in columns.items()}
        if clash := self.keys.keys() & columns.keys():
            raise DataError(f"the result needs the column name {clash.pop()!r}; rename that column")
        if self.backend == "pandas":
            import pandas

            return pandas.DataFrame({**self.keys, **columns}, index=self.index)
        import polars

        plain = {str(n): v.tolist() if v.dtype == object else v for n, v in columns.items()}
        return polars.DataFrame({**self.keys, **plain}, strict=False)


Backend = Literal["pandas", "polars"] | None


def frame(origin: Origin, columns: dict[Any, Array], backend: Backend) -> Any:
    if backend not in (None, "pandas", "polars"):
        raise ModelError(f"backend must be 'pandas' or 'polars', not {backend!r}")
    if backend not in (None, origin.backend):
        keys = {name: np.asarray(values) for name, values in origin.keys.items()}
        origin = replace(origin, backend=backend, index=None, keys=keys)
    return origin.frame(columns)


class Columns:
    """A frame or a series, read one column at a time."""

    def __init__(self, native: Any) -> None:
        import narwhals

        if type(native).__name__ == "LazyFrame":
            raise DataError("a LazyFrame holds no data yet; call .collect() on it")
        try:
            wrapped = narwhals.from_native(native, eager_only=True, allow_series=True)
        except (TypeError, ValueError) as error:
            raise DataError(f"cannot read a {type(native).__name__} as a frame: {error}") from None
        self._series: dict[Hashable, Any]
        if isinstance(wrapped, narwhals.Series):
            self._series = {wrapped.name: wrapped}
        else:
            self._series = {name: wrapped.get_column(name) for name in wrapped.columns}
        self.names = list(self._series)
        self.is_series = isinstance(wrapped, narwhals.Series)
        self._is_pandas = wrapped.implementation.is_pandas()
        self._index = native.index if self._is_pandas else None

    def _get(self, name: Hashable) -> Any:
        if name not in self._series:
            raise DataError(f"there is no column {name!r}; the columns are {self.names}")
        return self._series[name]

    def values(self, name: Hashable) -> Array:
        """Numbers with NaN, dates with NaT, or objects with None, where a value is missing."""
        series = self._get(name)
        missing = series.is_null().to_numpy()
        if series.dtype.is_temporal() or (series.dtype.is_numeric() and not missing.any()):
            return np.asarray(series.to_numpy())
        values = np.fromiter(series.to_list(), object, len(series))
        values[missing] = None
        return values.astype(np.float64) if series.dtype.is_numeric() else values

    def origin(self, keys: list[Hashable], rows: Ints | None) -> Origin:
        if self._is_pandas:
            kept = {name: self._get(name).to_native().array for name in keys}
            return Origin("pandas", self._index, kept, rows)
        return Origin("polars", None, {name: self._get(name).to_polars() for name in keys}, rows)
