"""The options of `latens track`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from latens.cli import options


class Kind(StrEnum):
    AUTO = "auto"
    LEVEL = "level"
    TREND = "trend"
    VELOCITY = "velocity"
    ACCELERATION = "acceleration"


def track(
    context: typer.Context,
    file: options.File,
    out: Annotated[
        Path | None,
        Option(
            help="Folder for model.json, track.csv, forecast.csv and report.html.",
            show_default="the file's name, with -track",
        ),
    ] = None,
    model: Annotated[Kind, Option(help="What wanders; auto chooses for each column.")] = Kind.AUTO,
    columns: options.Columns = None,
    by: options.By = None,
    time: options.Time = None,
    steps: Annotated[int, Option(min=1, help="Steps to forecast.")] = 10,
    band: Annotated[
        float, Option(metavar="PERCENT", help="The chance that a band holds the truth.")
    ] = 90,
    noise: Annotated[
        str | None,
        Option(
            metavar="SD",
            help="The readings' known standard deviation; or by column, as x=0.5,y=2.",
            show_default="learned",
        ),
    ] = None,
    keep_outliers: Annotated[
        bool, Option("--keep-outliers", help="Take even wild values as readings.")
    ] = False,
    encoding: options.Encoding = "utf-8",
    separator: options.Separator = None,
    header_row: options.HeaderRow = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    missing: options.Missing = None,
) -> None:
    """Smooth and forecast noisy measurements, with error bands and a report."""
    from latens.cli import inputs, tracking

    source = inputs.Source(file, options.dialect_of(context), columns, by, time)
    choices = tracking.Choices(model.value, steps, band, noise, keep_outliers)
    tracking.run(source, choices, out or Path(f"{file.stem}-track"))
