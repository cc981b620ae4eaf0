"""`latens localize` among landmarks."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from latens.arrays import Array, Floats
from latens.cli import inputs
from latens.cli.localizing import TIME, LogTable, Request
from latens.errors import DataError, LatensError
from latens.report.scenes import MOST_FRAMES, landmark_scene
from latens.robot import MonteCarloLocalizer
from latens.robot.monte_carlo import FilteredTrack, Track
from latens.robot.monte_carlo_checks import LogWarning, MisfitWarning
from latens.robot.monte_carlo_log import ODOMETRY, READINGS
from latens.sequences import tidy_column
from latens.tables.cells import counted

_SIMULATED = ("simulated_odometry.csv", "simulated_readings.csv", "simulated_truth.csv")
_SPELLINGS = {
    "time": TIME[:-1],
    "subject": ("subject", "landmark", "id", "landmark id", "name", "tag"),
    "v": ("v", "speed", "velocity", "forward velocity", "linear velocity"),
    "omega": ("omega", "w", "turn rate", "angular velocity", "yaw rate"),
    "range": ("range", "distance", "r"),
    "bearing": ("bearing", "angle", "b"),
}
_SETTLING_SECONDS = 60.0


def run(request: Request, start: str | None, smooth: bool, particles: int | None) -> None:
    request.check(_SIMULATED)
    places = _read_landmarks(LogTable(request.map, request.dialect))
    options: dict[str, Any] = {} if particles is None else {"n_particles": particles}
    localizer = MonteCarloLocalizer(places, rng=request.seed, start=_pose(start), **options)
    odometry: Any
    readings: Any
    simulated: dict[str, pl.DataFrame] = {}
    tables: dict[str, LogTable] = {}
    truth: Any = None
    if request.log is None:
        sample = localizer.sample(request.simulate or 0, request.seed)
        schemas = (ODOMETRY, READINGS, ("time", "x", "y", "theta"))
        for file, rows, names in zip(_SIMULATED, sample, schemas, strict=True):
            columns = (tidy_column(own).tolist() for own in rows.T)
            simulated[file] = pl.DataFrame(dict(zip(names, columns, strict=True)))
        odometry, readings, truth = simulated.values()
    else:
        tables = _open_logs(request)
        odometry = _read(tables["odometry"], "odometry", " ".join(ODOMETRY), "v omega")
        readings = _read(
            tables["readings"], "a table of readings", " ".join(READINGS), "subject range bearing"
        )
        by_case = {name.casefold(): name for name in places}
        subjects = [
            s if s in places else by_case.get(s and s.casefold(), s) for s in readings["subject"]
        ]
        readings["subject"] = np.array(subjects, object)
        if request.truth is not None:
            truth = _read(LogTable(request.truth, request.dialect), "a true path", "time x y")

    with _in_terms_of(tables) as caught:
        filtered = localizer.filter(odometry, readings, snapshots=MOST_FRAMES)
        doubts = [_as_sentence(str(own.message), tables) for own in caught]
        fits = not any(own.category is MisfitWarning for own in caught)
        result = localizer.smooth(odometry, readings) if smooth else filtered
    deviations, written = np.sqrt(result.variances), _written_times(tables)
    track: dict[str, Any] = {"time": result.times}
    if written:
        track["time"] = [written.get(time, str(time)) for time in result.times.tolist()]
    track |= dict(zip(result.names, result.means.T, strict=True))
    track |= {f"sd_{name}": own for name, own in zip(result.names, deviations.T, strict=True)}
    findings = [_describe_readings(filtered, places, readings["subject"])]
    findings.append(_describe(result, fits))
    true_points = None
    if truth is not None:
        true_points = _interpolated(truth, result.times)
        track["error"] = np.hypot(*(result.means[:, :2] - true_points).T)
        findings.append(_describe_errors(result, truth, request))
    scene = landmark_scene(
        localizer.landmarks, result, filtered.snapshots, true_points, written, fits
    )
    request.write(track, scene, doubts, findings, simulated)


@contextlib.contextmanager
def _in_terms_of(tables: Mapping[str, LogTable]) -> Iterator[list[warnings.WarningMessage]]:
    """Collect the warnings, and restate errors by file and row."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LogWarning)
        try:
            yield caught
        except DataError as error:
            raise DataError(_by_file(str(error), tables)) from None


def _by_file(message: str, tables: Mapping[str, LogTable]) -> str:
    if (found := re.match(r"(\w+), row (\d+)", message)) and (table := tables.get(found[1])):
        return f"{table.path.name}: row {table.row_numbers[int(found[2])]}{message[found.end() :]}"
    return message


def _as_sentence(message: str, tables: Mapping[str, LogTable]) -> str:
    return f"Warning: {_by_file(message, tables)}."


def _written_times(tables: Mapping[str, LogTable]) -> dict[float, str]:
    """Dates and times of day as the logs have them, by their seconds."""
    written: dict[float, str] = {}
    for table in tables.values():
        if (column := table.find(*_SPELLINGS["time"])) is not None and column.kind == "time":
            written.update(zip(table.times(column).tolist(), column.text, strict=True))
    return written


def _pose(start: str | None) -> list[float] | None:
    if start is None:
        return None
    try:
        x, y, theta = map(float, inputs.listed([start]))
    except ValueError:
        raise LatensError("--start must be X,Y,THETA, such as 2.5,-1,1.57") from None
    return [x, y, theta]


def _read(table: LogTable, what: str, wanted: str, may_lack: str = "") -> dict[str, Array]:
    expected, found = f"{what} needs the columns {', '.join(wanted.split())}", dict[str, Array]()
    for name in wanted.split():
        column = table.need(expected, *_SPELLINGS.get(name, [name]))
        if name != "subject":
            found[name] = table.measures(column, name in may_lack.split())
            if name == "time":
                found[name] = table.times(column)
            continue
        # One file may write 6 where another has 6.0.
        found[name] = column.text.str.replace(r"^0*(\d+?)([.,]0*)?$", "$1").to_numpy()
        for row in [] if name in may_lack.split() else column.text.is_null().arg_true()[:1]:
            raise table.fault(row, column, "it is empty")
    return found


def _read_landmarks(table: LogTable) -> dict[Any, tuple[float, float]]:
    found, places = _read(table, "a table of landmarks", "subject x y"), {}
    for row, (subject, x, y) in enumerate(zip(*found.values(), strict=True)):
        if subject in places:
            raise DataError(f"{table.path}: row {table.row_numbers[row]} has {subject!r} again")
        places[subject] = (x, y)
    return places


def _open_logs(request: Request) -> dict[str, LogTable]:
    if request.log is None or request.readings is None:
        raise LatensError(
            f"{request.map} is a table, so it must list landmarks, and two logs must follow it: "
            "the odometry (time, v, omega) and the readings (time, subject, range, bearing)"
        )
    tables = [LogTable(path, request.dialect) for path in (request.log, request.readings)]
    tables.sort(key=lambda table: table.find(*_SPELLINGS["subject"]) is not None)
    return dict(zip(("odometry", "readings"), tables, strict=True))


def _interpolated(path: Any, times: Floats) -> Floats:
    """The (x, y) of a path at some times; NaN outside it."""
    stamps, x, y = (np.asarray(path[name]) for name in ("time", "x", "y"))
    order = np.argsort(stamps, kind="stable")
    return np.column_stack(
        [np.interp(times, stamps[order], own[order], np.nan, np.nan) for own in (x, y)]
    )


def _describe_readings(track: FilteredTrack, places: Mapping[Any, Any], subjects: Any) -> str:
    text = f"{counted(len(places), 'landmark')}; {counted(len(subjects), 'reading')}"
    if track.n_skipped:
        text += f", of which {track.n_skipped:,} were skipped"
    if others := sorted({str(own) for own in subjects if own is not None and own not in places}):
        text += f". Not on the map: {', '.join(others[:8])}{' and more' * (len(others) > 8)}"
    return f"{text}."


def _describe(result: Track, fits: bool) -> str:
    (x, y, theta), spread = result.means[-1], np.sqrt(result.variances[-1, :2].sum())
    when, pose = (
        f"After {np.ptp(result.times):.1f} s",
        f"x = {x:.2f}, y = {y:.2f}, theta = {theta:.2f}",
    )
    if fits:
        return f"{when}, the robot is at {pose}, give or take {spread:.2g}."
    return f"{when}, the track ends at {pose}, but neither it nor its deviations can be trusted."


def _describe_errors(result: Track, truth: Any, request: Request) -> str:
    """At the true path's own times, since the log's crowd where landmarks are in sight."""
    times, (x, y, _) = np.asarray(truth["time"]), result.means.T
    estimated = _interpolated({"time": result.times, "x": x, "y": y}, times)
    errors = np.hypot(*(estimated - np.column_stack([truth["x"], truth["y"]])).T)
    if np.isnan(errors).all():
        raise DataError(f"{request.truth}: none of its times lies within those of the log")
    later = errors[(times >= result.times[0] + _SETTLING_SECONDS) & ~np.isnan(errors)]
    finding = f"Position RMSE: {np.sqrt(np.nanmean(errors**2)):.3f} over the whole log"
    if len(later) and np.ptp(result.times) > 2 * _SETTLING_SECONDS:
        finding += f", and {np.sqrt(np.mean(later**2)):.3f} after the first minute"
    return f"{finding}."
