"""The options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from latens.errors import LatensError

if TYPE_CHECKING:
    from latens.tables.reading import Dialect

_READING = "Reading the file"

File = Annotated[Path, Argument(help="A CSV, TSV, Parquet or xlsx file, with a row for each step.")]
ModelFile = Annotated[Path, Argument(help="A model.json from `fit`, `track` or `latens.save`.")]
Columns = Annotated[
    list[str] | None, Option(metavar="A,B", help="Columns to observe.", show_default="found")
]
By = Annotated[
    list[str] | None,
    Option(
        metavar="A,B", help="Columns that tell sequences apart; '' for none.", show_default="found"
    ),
]
Time = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Columns that order the rows; '' for none.", show_default="found"),
]
Out = Annotated[Path | None, Option(help="CSV file to write.", show_default="standard output")]
Actions = Annotated[
    str | None,
    Option(metavar="A,B", help="The coming actions, for a model that has any; they repeat."),
]
Inputs = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of the coming covariates, for a model that has any."),
]
Encoding = Annotated[str, Option(help="Encoding of a text file.", rich_help_panel=_READING)]
Separator = Annotated[
    str | None, Option(help="Character between cells, or 'tab'.", rich_help_panel=_READING)
]
HeaderRow = Annotated[
    int | None, Option(help="Row of the names, from 1; 0 for none.", rich_help_panel=_READING)
]
Sheet = Annotated[str | None, Option(help="Sheet of a workbook.", rich_help_panel=_READING)]
Decimal = Annotated[str | None, Option(help="Decimal mark: . or ,", rich_help_panel=_READING)]
DateFormat = Annotated[str | None, Option(help="Such as %d/%m/%Y.", rich_help_panel=_READING)]
Missing = Annotated[
    list[str] | None,
    Option(help="A cell that means missing, such as -999; repeatable.", rich_help_panel=_READING),
]


def refuse(context: typer.Context, names: str, reason: str) -> None:
    """No option is ignored in silence."""
    for name in names.split():
        source = context.get_parameter_source(name)
        if source is not None and source.name != "DEFAULT":
            raise LatensError(f"--{name.replace('_', '-')} {reason}")


def dialect_of(context: typer.Context) -> "Dialect":
    from latens.tables.reading import Dialect

    given = {name: context.params[name] for name in Dialect.__dataclass_fields__}
    given["missing"] = tuple(given["missing"] or ())
    given["separator"] = "\t" if given["separator"] in ("tab", r"\t") else given["separator"]
    return Dialect(**given)
