"""Printing in which names from a file stay text."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str) -> str:
    """Text without control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _for_stdout(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str) -> None:
    for line in lines:
        print(_for_stdout(line), flush=True)


def warn(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(Text(_for_stdout(name)), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_for_stdout(cell)) for cell in row))
    # A pipe has no width to keep to.
    Console(width=None if sys.stdout.isatty() else 400).print("", table, "")
