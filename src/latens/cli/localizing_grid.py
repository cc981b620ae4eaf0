"""`latens localize` on a grid."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from latens.arrays import Array, Floats
from latens.cli import inputs, terminal
from latens.cli.localizing import TIME, LogTable, Request
from latens.errors import DataError, LatensError
from latens.report.scenes import grid_scene
from latens.robot import GridMap, GridRobot, map_files
from latens.robot.grid_fit import Fit
from latens.robot.grid_logs import COMPASS, MOVE_COLUMNS, RELATIVE, Vocabulary
from latens.robot.grid_results import GridPosterior
from latens.robot.maps import ROS_SUFFIXES
from latens.sequences import Sequences, stack_columns
from latens.tables.cells import Column, counted

_SIMULATED = ("simulated_log.csv", "simulated_truth.csv")
_LETTER_COLUMNS = "walls reading readings sensors sensed obstacles observation percept".split()
_EXPECTED = (
    "a log needs a column 'move' and the readings: either north, east, south and west (or front, "
    "right, back and left), or letters in one column 'walls'; name others with --moves and "
    "--columns"
)


class Settings(NamedTuple):
    heading: bool | None
    slip: float
    noise: float
    start: str | None
    moves: str | None
    columns: list[str] | None


def run(request: Request, settings: Settings, smooth: bool) -> None:
    floor = GridMap.read(request.map)
    is_ros = request.map.suffix.lower() in ROS_SUFFIXES
    request.check(_SIMULATED, *([map_files.image_of(request.map)] if is_ros else []))
    simulated: dict[str, pl.DataFrame] = {}
    keys: dict[str, Any] = {}
    fit, doubts = Fit([], []), list[str]()
    truth: Floats | None
    if request.log is None:
        robot = _robot(floor, settings, bool(settings.heading))
        sample = robot.sample(request.simulate or 0, request.seed)
        whole, logged = sample.to_frame(), ["move", *robot.sensors]
        simulated = dict(zip(_SIMULATED, (whole[logged], whole.drop(logged)), strict=True))
        data = Sequences([sample.observations], inputs=[sample.moves])
        result, truth = (robot.smooth if smooth else robot.filter)(data), sample.positions
    else:
        table = LogTable(request.log, request.dialect)
        robot, data, keys = _read_log(table, floor, settings)
        true_table = None if request.truth is None else LogTable(request.truth, request.dialect)
        truth = None if true_table is None else _read_truth(true_table, floor, data.n_steps)
        with table.naming_rows():
            fit = robot.check(data)
            result = (robot.smooth if smooth else robot.filter)(data, restarts=fit.restarts)
        doubts = _describe_fit(fit, robot, table)

    track = {"step": np.arange(data.n_steps), **keys, **result.columns()}
    if smooth:
        path = robot.viterbi(data, restarts=fit.restarts).columns()
        track |= {f"path_{name}": path[name] for name in path if name not in ("x", "y")}
    findings = _describe(result, is_ros, not fit.misfits)
    if truth is not None:
        track["error"] = errors = np.hypot(*(result.positions - truth).T)
        right, known = errors < floor.resolution / 2, ~np.isnan(errors)
        findings.append(
            f"The likeliest cell is the true one at {right.sum():,} of {known.sum():,} steps; its "
            f"distance from it ends at {errors[known][-1] / floor.resolution:.3g}, in cells."
        )
    true_cells = None if truth is None else _cells_of(truth, floor)
    request.write(track, grid_scene(result, true_cells), doubts, findings, simulated)


def _robot(floor: GridMap, settings: Settings, heading: bool) -> GridRobot:
    start: list[Any] | None = None
    if settings.start is not None:
        parts = inputs.listed([settings.start])
        if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts[:2]):
            raise LatensError("--start must be ROW,COLUMN, from 0 at the top left, such as 1,4")
        start = [int(parts[0]), int(parts[1]), *parts[2:]]
    return GridRobot(floor, heading=heading, slip=settings.slip, noise=settings.noise, start=start)


def _read_log(
    table: LogTable, floor: GridMap, settings: Settings
) -> tuple[GridRobot, Sequences, dict[str, Any]]:
    moves = table.need(_EXPECTED, *([settings.moves] if settings.moves else MOVE_COLUMNS))
    heading = _has_heading(table, moves) if settings.heading is None else settings.heading
    robot = _robot(floor, settings, heading)
    sensors = _sensors(table, robot.vocabulary, settings.columns)
    order, keys = table.order(), {}
    if (time := table.find(*TIME)) is not None:
        keys = {inputs.spare(time.name, ["step"]): time.text.gather(order)}
    values = stack_columns([_readings(table, column, len(sensors) == 1) for column in sensors])
    table.row_numbers = table.row_numbers[order]
    data = Sequences([values[order]], inputs=[moves.text.to_numpy()[order]])
    names = robot.sensors if len(sensors) == 4 else ("walls",)
    return robot, data.replace(columns=names), keys


def _has_heading(table: LogTable, moves: Column) -> bool:
    made = moves.text.drop_nulls().unique().to_list()
    compass, relative = (sum(map(own.is_move, made)) for own in (COMPASS, RELATIVE))
    return relative > compass or RELATIVE.sensor_columns(table.columns) is not None


def _sensors(table: LogTable, vocabulary: Vocabulary, asked: list[str] | None) -> list[Column]:
    if asked is not None:
        if len(names := inputs.listed(asked)) not in (1, 4):
            raise LatensError(f"--columns must name {', '.join(vocabulary.sensors)}, or one column")
        return [table.need("see --columns", name) for name in names]
    if found := vocabulary.sensor_columns(table.columns):
        return [table.columns[name] for name in found]
    if (letters := table.find(*_LETTER_COLUMNS)) is None:
        raise DataError(
            f"{table.path}: the columns {list(table.columns)} do not hold the readings of "
            f"{', '.join(vocabulary.sensors)}; {_EXPECTED}"
        )
    return [letters]


def _readings(table: LogTable, column: Column, is_whole: bool) -> Array:
    text = column.text
    if not is_whole:
        is_plain = column.kind == "number" and column.fault is None
        return table.numbers(column, may_lack=True) if is_plain else text.to_numpy()
    if text.null_count():
        gaps = counted(text.null_count(), "empty reading")
        terminal.warn(f"{table.path}: took {gaps} as not measured; write - for no wall.")
    if text.str.contains("^[01]{1,4}$").all() and (text.str.len_chars() == 4).any():
        # A spreadsheet turns 0101 into 101.
        text = text.str.zfill(4)
    return text.to_numpy()


def _read_truth(table: LogTable, floor: GridMap, n_steps: int) -> Floats:
    if len(table) != n_steps:
        raise DataError(f"{table.path}: it has {len(table):,} rows, but the log has {n_steps:,}")
    in_cells = table.find("row") is not None
    names = (["row"], ["column", "col"]) if in_cells else (["x"], ["y"])
    expected = "the true path needs row and column, or x and y"
    pairs = np.column_stack([table.numbers(table.need(expected, *own), True) for own in names])
    order = table.order()
    pairs, table.row_numbers = pairs[order], table.row_numbers[order]
    points = floor.to_world(pairs) if in_cells else pairs
    known = ~np.isnan(points).any(1)
    if not known.any():
        raise DataError(f"{table.path}: it has no position; {expected}")
    with table.naming_rows():
        points[known] = floor.to_world(floor.to_cells(points[known]))
    return points


def _cells_of(points: Floats, floor: GridMap) -> Floats:
    cells, known = np.full_like(points, np.nan), ~np.isnan(points).any(1)
    cells[known] = floor.to_cells(points[known])
    return cells


def _describe_fit(fit: Fit, robot: GridRobot, table: LogTable) -> list[str]:
    doubts = []
    if jumps := [str(table.row_numbers[step]) for step in fit.restarts if step not in fit.misfits]:
        rows = f"row{'s' * (len(jumps) > 1)} {', '.join(jumps[:8])}{' and more' * (len(jumps) > 8)}"
        doubts.append(
            f"Warning: the log stops fitting at {rows} of {table.path.name}, as if the robot was "
            "carried off; the filter starts again there, from an unknown place."
        )
    for step in fit.misfits:
        since = (
            f" from row {table.row_numbers[step]} of {table.path.name} on, even from a new start"
        )
        start = "--start, " * (robot.start is not None and not step)
        doubts.append(
            f"Warning: the log does not fit the map{since * (step > 0)}: its readings are far more "
            f"surprising than --noise {robot.noise:g} and --slip {robot.slip:g} allow. Check "
            f"those, {start}the map, the order of the sensors, and that 1 means a wall."
        )
    return doubts


def _describe(result: GridPosterior, has_scale: bool, fits: bool) -> list[str]:
    robot, (row, column), (x, y) = result.robot, result.cells[-1], result.positions[-1]
    place = f"row {row}, column {column}" + f" (x = {x:.2f}, y = {y:.2f})" * has_scale
    place += "" if result.headings is None else f", facing {result.headings[-1]}"
    chance, steps = result.probability[-1], counted(len(result.states), "step")
    findings = [
        f"{counted(len(robot.map.cells), 'free cell')}; {'' if robot.heading else 'no '}heading, "
        f"slip {robot.slip:g}, noise {robot.noise:g}.",
        f"After {steps}, the robot is most likely at {place}, with probability {chance:.3g}.",
    ]
    if not fits:
        findings[1] = f"After {steps}, the track ends at {place}, but it cannot be trusted."
    elif chance < 0.6:
        spread = result.spread[-1] / robot.map.resolution
        findings.append(f"The log leaves it uncertain, by about {spread:.3g} cells.")
    return findings
