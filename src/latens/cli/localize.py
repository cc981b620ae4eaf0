"""`latens localize`. It imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from latens.cli.options import (
    DateFormat,
    Decimal,
    Encoding,
    HeaderRow,
    Missing,
    Separator,
    Sheet,
    dialect_of,
    refuse,
)
from latens.errors import LatensError

_GRID, _LANDMARKS = "On a grid", "Among landmarks"
_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods")


def localize(
    context: typer.Context,
    map: Annotated[
        Path,
        Argument(help="A grid: text, a MovingAI .map or ROS YAML. Or a table: subject, x, y."),
    ],
    log: Annotated[
        Path | None,
        Argument(
            help="On a grid, a table: move, north, east, south, west. Among landmarks, the "
            "odometry: time, v, omega."
        ),
    ] = None,
    readings: Annotated[
        Path | None, Argument(help="Among landmarks, a table: time, subject, range, bearing.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            help="Folder for track.csv, belief.html and belief.gif.",
            show_default="the log's name, with -latens",
        ),
    ] = None,
    simulate: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Make up a log of N steps or, among landmarks, seconds."),
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="FILE", help="The true path: row, column on a grid, or else time, x, y."),
    ] = None,
    start: Annotated[
        str | None,
        Option(help="ROW,COLUMN[,HEADING] on a grid, or else X,Y,THETA.", show_default="unknown"),
    ] = None,
    smooth: Annotated[
        bool, Option("--smooth", help="Place the robot by the whole log, not the log so far.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="Seed of the particles and the simulation.")] = 0,
    heading: Annotated[
        bool | None,
        Option(
            help="The robot goes forward and turns, and does not know which way it faces.",
            show_default="if the log says forward or front",
            rich_help_panel=_GRID,
        ),
    ] = None,
    slip: Annotated[
        float, Option(help="Chance that a move does nothing.", rich_help_panel=_GRID)
    ] = 0.05,
    noise: Annotated[
        float, Option(help="Chance that a sensor is wrong.", rich_help_panel=_GRID)
    ] = 0.05,
    moves: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Column of moves.", show_default="found", rich_help_panel=_GRID
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="A,B,C,D",
            help="The sensors, clockwise from north or front; or one column of letters.",
            show_default="found",
            rich_help_panel=_GRID,
        ),
    ] = None,
    particles: Annotated[
        int | None,
        Option(min=1, help="Number of particles.", show_default="500", rich_help_panel=_LANDMARKS),
    ] = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    missing: Missing = None,
) -> None:
    """Find a robot on a map from its log, and draw the belief as an animation."""
    if (log is None) == (simulate is None):
        raise LatensError("give either a LOG or, to make one up, --simulate 100")
    if simulate is not None:
        refuse(context, "truth moves columns", "cannot go with --simulate")
    from latens.cli.localizing import Request

    folder = out or Path(f"{(log or map).stem}-latens")
    request = Request(map, log, readings, truth, folder, dialect_of(context), simulate, seed)
    if readings is not None or map.suffix.lower() in _TABLES:
        refuse(context, "heading slip noise moves columns", "goes with a grid map")
        from latens.cli import localizing_landmarks

        localizing_landmarks.run(request, start, smooth, particles)
    else:
        refuse(context, "particles" + " seed" * (simulate is None), "has no use on a grid's log")
        from latens.cli import localizing_grid

        settings = localizing_grid.Settings(heading, slip, noise, start, moves, columns)
        localizing_grid.run(request, settings, smooth)
