"""Observations in any form that users have, as one array with the bounds of its sequences."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from latens.arrays import Array, Ints
from latens.checks import Frozen
from latens.errors import DataError, RowError
from latens.frames import Columns, Origin, is_frame

Inputs = Mapping[Any, Array]
"""Per-step columns by name. A bare array has the name None."""


class Sequences(Frozen):
    """Independent sequences of any lengths, accepted wherever observations are.

    `inputs` and `times` are lists with one entry for each sequence. The steps are stored one
    sequence after another, as are per-step results.

    >>> data = Sequences([[0.1, 0.3, 2.9], [3.2, None]])
    >>> data.lengths.tolist(), data.n_steps
    ([3, 2], 5)
    """

    values: Array
    """All steps: (T,) or (T, D)."""
    offsets: Ints
    """Sequence i is rows `offsets[i] : offsets[i + 1]`."""
    inputs: Inputs
    times: Array | None = None
    names: tuple[Any, ...] | None = None
    columns: tuple[str, ...] | None = None
    origin: Origin = Origin()

    def __init__(
        self,
        observations: Iterable[Any],
        inputs: Iterable[Any] | None = None,
        times: Iterable[Any] | None = None,
    ) -> None:
        if is_frame(observations):
            raise DataError("Sequences takes a list; for one frame use Sequences.from_frame")
        parts = list(observations)
        if not parts:
            raise DataError("Sequences needs at least one sequence")
        if np.isscalar(parts[0]) and not isinstance(parts[0], str):
            raise DataError("Sequences takes a list of sequences; pass a single one as it is")
        vars(self)["inputs"] = {}
        # Thousands of plain arrays should cost no more than joining them.
        if set(map(type, parts)) != {np.ndarray} or parts[0].ndim not in (1, 2):
            read = [as_sequences(part) for part in parts]
            columns = next((part.columns for part in read if part.columns), None)
            parts = [part.select(columns).values for part in read]
            vars(self)["columns"] = columns
            if all(part.origin.backend == "pandas" for part in read):
                first, *rest = (part.origin.index for part in read)
                vars(self)["origin"] = Origin("pandas", first.append(rest))
        values = _concatenate("sequence", parts)
        vars(self).update(values=values, offsets=np.cumsum([0, *map(len, parts)], dtype=np.int64))
        if inputs is not None:
            vars(self)["inputs"] = self._join("inputs", inputs)
        if times is not None:
            vars(self)["times"] = stamps = self._join("times", times)[None]
            for row in np.setdiff1d(np.flatnonzero(stamps[1:] < stamps[:-1]) + 1, self.offsets)[:1]:
                raise DataError(f"{self.locate(row)[2]}: time goes back; put the steps in order")

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        by: Hashable | list[Hashable] | None = None,
        *,
        columns: Sequence[Hashable] | Hashable | None = None,
        inputs: Sequence[Hashable] | Hashable | None = None,
        time: Hashable | None = None,
    ) -> "Sequences":
        """Split a pandas or polars frame into one sequence for each value of `by`.

        Sequences are in order of first appearance, and their rows in order of `time` if that
        is given. The observations are `columns`, or else every column without another role.
        """
        table = Columns(frame)
        groups, input_names = _listed(by), _listed(inputs)
        keys = groups + _listed(time)
        observed = _listed(columns) or [n for n in table.names if n not in keys + input_names]
        if not observed:
            raise DataError("the frame has no column left to observe")
        measured = [table.values(name) for name in observed]
        for name, column in zip(observed, measured, strict=True):
            if column.dtype.kind in "mM":
                raise DataError(
                    f"column {name!r} holds times, which cannot be observations; leave it out, "
                    f"or use Sequences.from_frame(frame, time={name!r})"
                )
        values = stack_columns(measured)

        names, owner = None, np.zeros(len(values), np.int64)
        if groups:
            seen: dict[Any, int] = {}
            labels = zip(*(_complete(table, name).tolist() for name in groups), strict=True)
            owner[:] = [seen.setdefault(label, len(seen)) for label in labels]
            names = tuple(label if len(groups) > 1 else label[0] for label in seen)
        times = None if time is None else _complete(table, time)
        if times is not None and len(times) and isinstance(times[0], str):
            raise DataError(f"column {time!r} is text; parse it as dates or numbers to sort by it")
        rows = np.lexsort([owner] if times is None else [times, owner]) if keys else None
        order = slice(None) if rows is None else rows
        named = all(isinstance(name, str) and name for name in observed)
        return cls._trusted(
            values=values[order, 0] if table.is_series else values[order],
            offsets=np.append(0, np.bincount(owner, minlength=1).cumsum()),
            inputs={name: table.values(name)[order] for name in input_names},
            times=None if times is None else times[order],
            names=names,
            columns=tuple(observed) if named else None,
            origin=table.origin(keys, rows),
        )

    @property
    def n_steps(self) -> int:
        return len(self.values)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def filled_offsets(self) -> Ints:
        """The offsets without those of empty sequences."""
        offsets = self.offsets
        if len(offsets) == 2 and offsets[1]:
            return offsets
        return offsets.compress(np.append(True, offsets[1:] > offsets[:-1]))

    @property
    def gaps(self) -> Array:
        """Which of `values` are missing."""
        return np.asarray((self.values != self.values) | np.equal(self.values, None))  # type: ignore[call-overload]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        return iter(self.split(self.values))

    def __repr__(self) -> str:
        return f"Sequences({len(self)} sequences, {self.n_steps} steps)"

    def split(self, per_step: Array) -> list[Array]:
        """Cut a per-step result into one piece for each sequence."""
        if len(per_step) != self.n_steps:
            raise DataError(f"there are {self.n_steps} steps, but {len(per_step)} rows to split")
        return [per_step[start:stop] for start, stop in pairwise(self.offsets)]

    def replace(self, **fields: Any) -> "Sequences":
        return self._trusted(**{**vars(self), **fields})

    def select(self, columns: tuple[str, ...] | None) -> "Sequences":
        """These columns in this order. Data without column names goes by position."""
        if columns is None or self.columns is None or columns == self.columns:
            return self
        if absent := [name for name in columns if name not in self.columns]:
            raise DataError(f"the data lacks the columns {absent}; it has {list(self.columns)}")
        positions = [self.columns.index(name) for name in columns]
        return self.replace(values=self.values[:, positions], columns=columns)

    def take(self, rows: Ints) -> "Sequences":
        """Some steps. Where steps are left out, a new sequence starts."""
        firsts = np.flatnonzero(np.isin(rows, self.offsets) | (np.diff(rows, prepend=-2) != 1))
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        offsets, times = (
            np.append(firsts, len(rows)),
            None if self.times is None else self.times[rows],
        )
        return self._trusted(
            values=self.values[rows],
            offsets=offsets,
            inputs=inputs,
            times=times,
            columns=self.columns,
        )

    def with_inputs_from(self, names: list[str]) -> "Sequences":
        """Turn any observed columns of these names into inputs."""
        columns = self.columns or ()
        moved = {name: columns.index(name) for name in names if name in columns}
        if not moved or len(moved) == len(columns):
            return self
        inputs = {name: tidy_column(self.values[:, d]) for name, d in moved.items()}
        kept = self.select(tuple(name for name in columns if name not in moved))
        return kept.replace(inputs={**inputs, **self.inputs})

    def locate(self, row: int) -> tuple[int, int, str]:
        """A row's sequence and step, and the two in words."""
        sequence = int(np.searchsorted(self.offsets, row, "right")) - 1
        step = row - int(self.offsets[sequence])
        name = repr(self.names[sequence]) if self.names else sequence
        return sequence, step, f"sequence {name}, step {step}"

    def restate(self, error: RowError) -> DataError:
        place = self.locate(error.row)[2]
        if error.column is not None and (self.columns or self.values.ndim > 1):
            place += f", column {self.columns[error.column] if self.columns else error.column!r}"
        restated = DataError(f"{place}: {error.problem}")
        restated.row = error.row
        return restated

    @contextlib.contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Restate the faults at rows by sequence and step."""
        try:
            yield
        except RowError as error:
            raise self.restate(error) from None

    def _join(self, what: str, parts: Iterable[Any]) -> Inputs:
        named = [named_columns(part) for part in parts]
        if len(named) != len(self):
            raise DataError(f"{what} has {len(named)} entries for {len(self)} sequences")
        for sequence, (columns, length) in enumerate(zip(named, self.lengths, strict=True)):
            if columns.keys() != named[0].keys():
                raise DataError(
                    f"the {what} of sequence {sequence} have other names than the first"
                )
            _check_rows(f"the {what} of sequence {sequence}", columns, length)
        return {name: _concatenate(what, [part[name] for part in named]) for name in named[0]}


def as_sequences(
    y: Any,
    inputs: Any = None,
    wanted: tuple[str, ...] | None = None,
    named_inputs: Callable[[], list[str]] = list,
) -> Sequences:
    """Whatever a verb was given, as `Sequences`, with the `wanted` columns if it names any.

    A frame's columns that are among `named_inputs` become inputs.
    """
    if was_split := isinstance(y, Sequences):
        data: Sequences = y
    elif type(y) is not np.ndarray and is_frame(y):
        names = Columns(y).names
        present = wanted and set(wanted) <= set(names)
        own = [name for name in named_inputs() if name in names] if inputs is None else []
        data = Sequences.from_frame(y, columns=wanted if present else None, inputs=own)
    else:
        values = as_array("y", y)
        data = Sequences._trusted(values=values, offsets=np.array((0, len(values))), inputs={})
    if was_split and data.columns and inputs is None:
        data = data.with_inputs_from(named_inputs())
    data = data.select(wanted)
    if inputs is None:
        return data
    if was_split and isinstance(inputs, list | tuple) and inputs and np.ndim(inputs[0]) != 0:
        return data.replace(inputs=data._join("inputs", inputs))
    columns = named_columns(inputs)
    _check_rows("inputs", columns, data.n_steps)
    if (rows := data.origin.rows) is not None:
        # They line up with the frame's rows, which were regrouped.
        columns = {name: values[rows] for name, values in columns.items()}
    return data.replace(inputs=columns)


def as_array(name: str, y: Any) -> Array:
    if type(y) is not np.ndarray:
        if isinstance(y, np.ma.MaskedArray):
            y = y.tolist()
        try:
            array = np.asarray(list(y) if isinstance(y, str) else y)
        except ValueError:
            raise DataError(
                f"{name} has rows of different lengths; wrap several sequences in Sequences"
            ) from None
        # NumPy would turn the numbers and the NaN in a list with text into text too.
        y = np.array(y, object) if array.dtype.kind == "U" and not isinstance(y, str) else array
    if not 1 <= y.ndim <= 2:
        raise DataError(
            f"{name} has shape {y.shape}, but must be (steps,) or (steps, columns); "
            "wrap several sequences in Sequences"
        )
    return np.asarray(y)


def named_columns(inputs: Any) -> Inputs:
    if isinstance(inputs, Mapping):
        return {name: as_sequences(values).values for name, values in inputs.items()}
    if is_frame(inputs):
        table = Columns(inputs)
        return {None if table.is_series else name: table.values(name) for name in table.names}
    return {None: as_array("inputs", inputs)}


def visits(path: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """The first step and the length of each unbroken stay, in sequences that are not empty."""
    firsts = np.union1d(np.flatnonzero(np.diff(path)) + 1, offsets[:-1])
    return firsts, np.diff(firsts, append=len(path))


def stack_columns(columns: list[Array]) -> Array:
    """Columns side by side; as objects, unless all are numbers."""
    if any(column.dtype.kind not in "iuf" for column in columns):
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns)


def tidy_column(column: Array) -> Array:
    """Objects that are all numbers of one type, as an array of that type."""
    if column.dtype == object and set(map(type, column)) in ({int}, {float}, {bool}):
        return np.array(column.tolist())
    return column


def is_missing(value: object) -> bool:
    # pandas' NA is not a float, and its comparisons are neither true nor false.
    return value is None or (value != value) is True or type(value).__name__ == "NAType"


def _listed(names: Any) -> list[Hashable]:
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def _complete(table: Columns, name: Hashable) -> Array:
    values = table.values(name)
    for row, value in enumerate(values.tolist()):
        if is_missing(value):
            raise DataError(f"column {name!r} is empty in row {row}, so that row has no place")
    return values


def _check_rows(what: str, columns: Inputs, n_steps: int) -> None:
    for values in columns.values():
        if len(values) != n_steps:
            raise DataError(f"{what} have {len(values)} rows, but there are {n_steps} steps")


def _concatenate(what: str, arrays: list[Array]) -> Array:
    with contextlib.suppress(ValueError, TypeError):
        return np.concatenate(arrays, casting="no")
    # They differ: in type, in having one axis or two, or in being empty.
    filled = [(number, array) for number, array in enumerate(arrays) if len(as_array(what, array))]
    if not filled:
        return arrays[0]
    first = filled[0][1]
    for number, array in filled:
        if array[0:1].size != first[0:1].size:
            raise DataError(
                f"{what} {number} has shape {array.shape}, but an earlier one has {first.shape}"
            )
    shaped = [array.reshape(-1, *first.shape[1:]) for _, array in filled]
    kinds = {array.dtype.kind for array in shaped}
    return np.concatenate(shaped, dtype=object if len(kinds) > 1 and "U" in kinds else None)
