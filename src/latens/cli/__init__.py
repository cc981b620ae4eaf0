"""The `latens` command. Only a command that runs imports what it needs, so help is instant."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import latens
from latens.cli import fit, localize, track, words
from latens.cli.options import (
    Actions,
    By,
    Columns,
    DateFormat,
    Decimal,
    Encoding,
    HeaderRow,
    Inputs,
    Missing,
    ModelFile,
    Out,
    Separator,
    Sheet,
    Time,
    dialect_of,
    refuse,
)
from latens.errors import LatensError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(words.app, name="words")

_STREAMING = "Streaming"


class Mode(StrEnum):
    DECODE = "decode"
    SMOOTH = "smooth"
    FILTER = "filter"
    FORECAST = "forecast"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"latens {latens.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the hidden states behind a time series."""


app.command()(fit.fit)
app.command()(track.track)


@app.command()
def apply(
    context: typer.Context,
    model: ModelFile,
    file: Annotated[
        Path | None, Argument(help="A table; with --stream, by default standard input.")
    ] = None,
    mode: Annotated[
        Mode,
        Option(
            help="decode: the likeliest path. smooth: probabilities given all rows. "
            "filter: given the rows so far. forecast: the steps to come. "
            "For a continuous state, decode is smooth."
        ),
    ] = Mode.DECODE,
    steps: Annotated[
        int | None, Option(min=1, help="Steps to forecast.", show_default="10")
    ] = None,
    paths: Annotated[
        int | None, Option(min=1, metavar="N", help="Add the N likeliest paths, as columns.")
    ] = None,
    out: Out = None,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    actions: Actions = None,
    inputs: Inputs = None,
    stream: Annotated[
        bool,
        Option("--stream", help="Answer each row as soon as it comes.", rich_help_panel=_STREAMING),
    ] = False,
    lag: Annotated[
        int,
        Option(min=0, help="Also revise the row so many before.", rich_help_panel=_STREAMING),
    ] = 0,
    state: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Resume from it, and keep it current.", rich_help_panel=_STREAMING
        ),
    ] = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    missing: Missing = None,
) -> None:
    """Decode, smooth, filter or forecast a table with a saved model."""
    if stream:
        batch = "steps paths out actions inputs sheet"
        refuse(context, batch + " mode" * (mode is not Mode.FILTER), "cannot go with --stream")
    else:
        refuse(context, "lag state", "goes with --stream")
    if mode is not Mode.FORECAST:
        refuse(context, "steps actions inputs", "goes with --mode forecast")
    if mode is not Mode.DECODE:
        refuse(context, "paths", "goes with --mode decode")
    if file is None and not stream:
        raise LatensError("name a FILE to read, or give --stream to read standard input")
    from latens.cli import applying, streaming
    from latens.cli.inputs import STANDARD_INPUT, Source

    source = Source(file or STANDARD_INPUT, dialect_of(context), columns, by, time)
    if stream:
        streaming.run(model, source, lag, state)
    else:
        applying.apply(
            model, source, mode.value, applying.Coming(steps, actions, inputs), paths, out
        )


@app.command()
def sample(
    model: ModelFile,
    steps: Annotated[
        int | None, Option("--steps", "-n", min=1, help="Steps to simulate.", show_default="100")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Seed.", show_default="random")] = None,
    actions: Actions = None,
    inputs: Inputs = None,
    out: Out = None,
) -> None:
    """Simulate states and observations from a saved model."""
    from latens.cli import applying

    applying.sample(model, applying.Coming(steps, actions, inputs), seed, out)


app.command()(localize.localize)


def main() -> None:
    # Our matrix products are small, and BLAS's idle threads spin on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="latens")
    except (LatensError, OSError, MemoryError) as error:
        from latens.cli.terminal import printable

        message = str(error)
        if isinstance(error, MemoryError):
            message = "there is not enough memory; try fewer rows, columns or states"
        elif isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        sys.exit(f"latens: error: {printable(message)}")
