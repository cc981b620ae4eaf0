"""Data in the form that the Gaussian filters read: numbers, controls and lengths of steps."""

from typing import Any, NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints, read_only
from latens.covariates import Covariates
from latens.errors import DataError, ModelError, RowError
from latens.future import split_off_future
from latens.kalman import timing
from latens.moments import names_of
from latens.numeric import as_numbers
from latens.readings import as_row, restated
from latens.sequences import Sequences, as_sequences


class Record(NamedTuple):
    y: Floats
    offsets: Ints
    inputs: Floats | None = None
    lengths: Floats | None = None
    """The time that leads into each row."""
    usual: float = 1.0
    """The commonest of those, or their median."""

    @property
    def ages(self) -> Ints:
        """Each row's number in its sequence."""
        return np.arange(len(self.y)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def into(self, row: int) -> tuple[Floats | None, float]:
        """The controls and the time that lead into a row."""
        controls = None if self.inputs is None else self.inputs[row]
        return controls, 1.0 if self.lengths is None else float(self.lengths[row])

    def sums(self, per_row: Floats) -> Floats:
        """Over each sequence."""
        lengths = np.diff(self.offsets)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        return np.asarray(np.bincount(owners, per_row, len(lengths)), float)

    def last_rows(self, count: int) -> Ints:
        return (self.offsets[1:, None] + np.arange(-count, 0)).ravel()


class Reader(NamedTuple):
    """What a model wants of its data."""

    n_columns: int
    columns: tuple[str, ...] | None
    controls: Covariates | None
    is_continuous: bool
    time_unit: float | None

    @classmethod
    def checked(
        cls,
        n_columns: int,
        columns: Any,
        controls: Covariates | None,
        is_continuous: bool,
        unit: Any,
    ) -> "Reader":
        if unit is not None and not is_continuous:
            raise ModelError("time_unit was given, but this model takes one step a row")
        names = names_of("columns", columns, n_columns)
        return cls(n_columns, names, controls, is_continuous, timing.seconds_in(unit))

    def sequences(self, y: Any, inputs: Any, times: Any) -> Sequences:
        if isinstance(y, np.ndarray) and y.ndim == 3:
            y = Sequences(y)
            if isinstance(inputs, np.ndarray) and inputs.shape[:2] == (len(y), y.lengths[0]):
                inputs = list(inputs)
        names = list(self.controls.names or ()) if self.controls else []
        data = as_sequences(y, inputs, self.columns, names.copy)
        if inputs is not None and self.controls is None:
            raise DataError("inputs were given, but this model reads none")
        if times is not None and not self.is_continuous:
            raise DataError(
                "times were given, but this model takes one step a row; mark skipped steps with "
                "rows of NaN, or use continuous=True or a transition that requires an argument dt"
            )
        return timing.with_times(data, times) if self.is_continuous else data

    def read(self, y: Any, inputs: Any, times: Any) -> tuple[Sequences, Record]:
        data = self.sequences(y, inputs, times)
        return data, self.record(data)

    def record(self, data: Sequences) -> Record:
        with data.naming_rows():
            y, inputs = as_numbers(data.values, self.n_columns), None
            if self.controls:
                inputs = self.controls.read(data, data.filled_offsets[:-1])
            if not self.is_continuous or data.times is None:
                return Record(y, data.offsets, inputs)
            stamps = timing.as_stamps(data.times)
            lengths, usual = timing.lengths_of_steps(stamps, data.offsets, self.time_unit)
        unit = self.unit_of(stamps, usual)
        if (
            self.time_unit is None
            and stamps.dtype.kind in "mM"
            and (lengths[lengths > 0] != usual).any()
        ):
            raise DataError(
                "the dates are uneven, so the model must say how long its unit of time is: pass "
                "time_unit, such as timedelta(days=1), or let fit choose it"
            )
        return Record(y, data.offsets, inputs, lengths / unit, usual / unit)

    def controls_in(self, given: Any, step: int) -> Floats | None:
        """One step's, from a value, a row or a mapping."""
        if not self.controls:
            if given is not None:
                raise DataError("an input was given, but this model reads none")
            return None
        named = given if isinstance(given, dict) else {} if given is None else {None: given}
        inputs = {name: as_row(own) for name, own in named.items()}
        try:
            return np.asarray(self.controls.read(Sequences._trusted(inputs=inputs))[0])
        except RowError as error:
            raise restated(error, step, ()) from None

    def unit_of(self, stamps: Any, usual: float) -> float:
        return (self.time_unit or usual) if stamps.dtype.kind in "mM" else 1.0

    def unit_for(self, data: Sequences) -> float | None:
        """The model's unit of time, or else the usual step of these dates."""
        if self.time_unit or not self.is_continuous or data.times is None:
            return self.time_unit
        stamps = timing.as_stamps(data.times)
        with data.naming_rows():
            usual = timing.lengths_of_steps(stamps, data.offsets)[1]
        return usual if stamps.dtype.kind in "mM" else None

    def unobserved(self, n: int, inputs: Any, times: Any) -> Record:
        blank = np.full((n, self.n_columns), np.nan)
        return self.read(blank, inputs, times)[1]

    def extended(
        self, y: Any, inputs: Any, times: Any, steps: int, future_inputs: Any, future_times: Any
    ) -> tuple[Sequences, Record, int]:
        """The data, a record with some gaps after each sequence, and their number."""
        steps = checks.whole_number("steps", steps, 1)
        if future_times is not None and steps == 1:
            steps = max(np.size(future_times), 1)
        if self.controls and future_inputs is None:
            bare = self.sequences(y, None, None)
            inputs, future_inputs = split_off_future(bare, inputs, steps)
        data, past = self.read(y, inputs, times)
        checks.check_size("this forecast", len(data) * steps * (1 + self.n_columns))
        coming = self.sequences(np.empty((steps, 0)), future_inputs, future_times)
        ends = np.repeat(data.offsets[1:], steps)

        def joined(own: Floats, later: Any) -> Floats:
            return np.insert(own, ends, later, axis=0)

        offsets = data.offsets + steps * np.arange(len(data) + 1)
        record = Record(read_only(joined(past.y, np.nan)), offsets, None, None, past.usual)
        if self.controls and past.inputs is not None:
            with coming.naming_rows():
                controls = np.tile(self.controls.read(coming), (len(data), 1))
            record = record._replace(inputs=joined(past.inputs, controls))
        if past.lengths is None:
            if future_times is not None:
                raise DataError("future_times were given, but the data has no times")
            return data, record, steps
        if future_times is None:
            return data, record._replace(lengths=joined(past.lengths, past.usual)), steps
        given, later = timing.as_stamps(data.times), timing.as_stamps(coming.times)
        timing.require_alike(given, later)
        stamps = joined(given.astype(np.result_type(given, later)), np.tile(later, len(data)))
        with data.replace(offsets=offsets).naming_rows():
            lengths = timing.lengths_of_steps(stamps, offsets, unit := self.unit_for(data))[0]
        unit = self.unit_of(given, unit or 1.0)
        return data, record._replace(lengths=lengths / unit), steps
