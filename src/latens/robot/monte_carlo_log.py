"""Landmarks, odometry and readings as users have them, and the filter's steps through them."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats
from latens.errors import DataError, ModelError, RowError
from latens.frames import Columns, Origin, is_frame
from latens.numeric import as_numbers
from latens.particle.steps import Step, Steps
from latens.robot import monte_carlo_checks as plausible
from latens.sequences import Sequences, as_array, is_missing

ODOMETRY = ("time", "v", "omega")
READINGS = ("time", "subject", "range", "bearing")

Landmarks = Mapping[Hashable, tuple[float, float]]


def columns_of(what: str, table: Any, names: tuple[str, ...]) -> list[Array]:
    """From a frame or a mapping by name, and from anything else by position."""
    if is_frame(table) or hasattr(table, "keys"):
        columns = Columns(table) if is_frame(table) else None
        present = list(table.keys()) if columns is None else columns.names
        if absent := [name for name in names if name not in present]:
            raise DataError(f"{what} lacks the columns {absent}; it has {present}")
        found = [np.ravel(table[n]) if columns is None else columns.values(n) for n in names]
        if len(set(map(len, found))) > 1:
            raise DataError(f"the columns of {what} differ in length")
        return found
    rows = as_array(what, table)
    if rows.size == 0 or rows.shape == (len(names),):
        rows = rows.reshape(-1, len(names))
    if rows.shape[1:] != (len(names),):
        raise DataError(f"{what} has shape {rows.shape}, but needs the columns {list(names)}")
    return list(rows.T)


def numbers(what: str, name: str, column: Array, may_lack: bool = False) -> Floats:
    if column.dtype.kind not in "fiubOUT":
        raise DataError(
            f"{what}: {name} must hold numbers, with times in seconds, not {column.dtype}"
        )
    try:
        values = as_numbers(column, 1)[:, 0]
    except RowError as error:
        raise DataError(f"{what}, row {error.row}, {name}: {error.problem}") from None
    for row in () if may_lack else np.flatnonzero(np.isnan(values))[:1]:
        raise DataError(f"{what}, row {row}: {name} is missing")
    return values


def read_landmarks(landmarks: Any) -> Landmarks:
    if isinstance(landmarks, Mapping) and set(landmarks) != {"subject", "x", "y"}:
        subjects, places = list(landmarks), list(landmarks.values())
    else:
        named, x, y = columns_of("landmarks", landmarks, ("subject", "x", "y"))
        subjects = named.tolist()
        places = np.c_[numbers("landmarks", "x", x), numbers("landmarks", "y", y)].tolist()
    if not subjects:
        raise ModelError("landmarks is empty; at least one is needed")
    points = checks.numbers_of("landmarks", places, 2)
    if points.shape[1] != 2:
        raise ModelError(f"each landmark needs x and y, not {points.shape[1]} numbers")
    subjects = list(checks.labels("landmarks", subjects, len(subjects)))
    return {subject: (x, y) for subject, (x, y) in zip(subjects, points.tolist(), strict=True)}


def sightings(landmarks: Landmarks, columns: list[Array]) -> tuple[Floats, Array]:
    """From subjects, ranges and bearings, the usable rows (x, y, range, bearing) and their mask."""
    subjects, ranges, bearings = columns
    unknown = (math.nan, math.nan)
    places = [
        unknown if is_missing(own) else landmarks.get(own, unknown) for own in subjects.tolist()
    ]
    rows = np.c_[
        np.reshape(places, (-1, 2)),
        numbers("readings", "range", ranges, may_lack=True),
        numbers("readings", "bearing", bearings, may_lack=True),
    ]
    # Sensors report a range of zero or less when they have none.
    rows[rows[:, 2] <= 0, 2] = np.nan
    rows[plausible.wild_bearings(rows[:, 3]), 3] = np.nan
    usable = ~np.isnan(rows[:, 0]) & ~np.isnan(rows[:, 2:]).all(1)
    return rows[usable], usable


def timeline(times: Floats, backend: str = "polars") -> Sequences:
    """Steps that have only times."""
    return Sequences._trusted(
        values=np.empty((len(times), 0)),
        offsets=np.array([0, len(times)]),
        inputs={},
        times=times,
        origin=Origin(backend, keys={"time": times}),
    )


class Log(Steps):
    """A step at the start, at each moment with readings, and at each time that is wanted."""

    def __init__(
        self, landmarks: Landmarks, odometry: Any, readings: Any, times: Any, ahead: bool = False
    ) -> None:
        """With `ahead`, `times` count from the end of the log."""
        stamps, *columns = columns_of("readings", readings, READINGS)
        stamps = numbers("readings", "time", stamps)
        rows, usable = sightings(landmarks, columns)
        _check_readings(landmarks, columns[0], rows)
        reach = plausible.extent(np.array([*landmarks.values()]), rows[:, 2])
        self._starts, self._commands, self.notes = _read_odometry(odometry, reach)
        bearings = numbers("readings", "bearing", columns[2], may_lack=True)
        is_wild = plausible.wild_bearings(bearings)
        self.notes += plausible.describe_wild("readings", "bearing", bearings, is_wild)
        plausible.check_seconds("readings", stamps)
        self.notes += plausible.check_clocks(self._starts, np.sort(stamps))
        self.n_skipped, logged = int((~usable).sum()), np.union1d(self._starts, stamps)
        order = np.argsort(stamps[usable], kind="stable")
        seen, self._rows = stamps[usable][order], rows[order]
        plausible.check_pace(self._starts, self._commands[:, 0], seen, self._rows, reach)
        self.notes += plausible.check_mirror(seen, self._rows)
        wanted = logged
        if times is not None:
            wanted = numbers("times", "the time", np.ravel(times))
            wanted = wanted + (seen[-1:].sum() if ahead else 0.0)
        self._times = np.unique(np.r_[logged[:1], seen, wanted])
        self._firsts = np.r_[seen.searchsorted(self._times), len(seen)].tolist()
        self.data, self.rows = timeline(self._times), self._times.searchsorted(wanted)
        is_pandas = is_frame(readings) and Columns(readings).origin([], None).backend == "pandas"
        self.wanted = timeline(wanted, "pandas" if is_pandas else "polars")

    def of(self, sequence: int) -> Iterator[Step]:
        edges = np.union1d(self._times, self._starts)
        commands = np.r_[[[0, 0]], self._commands][self._starts.searchsorted(edges[:-1], "right")]
        legs, ends = np.c_[np.diff(edges), commands], edges.searchsorted(self._times).tolist()
        for t, end in enumerate(ends):
            rows = self._rows[self._firsts[t] : self._firsts[t + 1]]
            yield Step(rows if len(rows) else None, False, legs[ends[max(t - 1, 0)] : end])


def _read_odometry(
    odometry: Any, reach: float
) -> tuple[Floats, Floats, list[plausible.LogWarning]]:
    """In order of time, and notes. Where a value is missing or wild, the one before holds."""
    stamps, *columns = columns_of("odometry", odometry, ODOMETRY)
    stamps = numbers("odometry", "time", stamps)
    plausible.check_seconds("odometry", stamps)
    order, commands, notes = np.argsort(stamps, kind="stable"), [], []
    limits = (reach, plausible.FASTEST_TURN)
    for name, column, fastest in zip(ODOMETRY[1:], columns, limits, strict=True):
        values = numbers("odometry", name, column, may_lack=True)
        is_wild = plausible.wild_commands(values, fastest)
        notes += plausible.describe_wild("odometry", name, values, is_wild)
        values = np.r_[0.0, np.where(is_wild, np.nan, values)[order]]
        latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
        commands.append(values[latest[1:]])
    return stamps[order], np.column_stack(commands), notes


def _check_readings(landmarks: Landmarks, subjects: Array, rows: Floats) -> None:
    named = [own for own in dict.fromkeys(subjects.tolist()) if not is_missing(own)]
    if named and not any(own in landmarks for own in named):
        raise DataError(
            f"no reading is of a landmark: the subjects include {named[:5]}, and the landmarks "
            f"{list(landmarks)[:5]}"
        )
    bearings = rows[~np.isnan(rows[:, 3]), 3]
    if (abs(bearings) > 7).sum() > 0.2 * len(bearings):
        raise DataError(f"the bearings reach {abs(bearings).max():g}; give radians, not degrees")
