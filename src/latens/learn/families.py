"""Which emissions are worth trying, judging by the values in each column."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints
from latens.emissions import Categorical, Emission, Product
from latens.emissions.base import Rows, select_rows
from latens.emissions.gaussian import Kind
from latens.errors import DataError, ModelError, RowError
from latens.learn.templates import (
    CATEGORICAL,
    COVARYING,
    GAUSSIAN,
    NAMES,
    POISSON,
    Shape,
    family_name,
    template,
)
from latens.numeric import as_numbers
from latens.sequences import Sequences, is_missing

COVARIANCES = ("diagonal", "full", "tied", "spherical")

MOST_SYMBOLS = 100_000
_MOST_NUMERIC_SYMBOLS = 50
_MOST_CODES = 10
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_MOST_CORRELATED_COLUMNS = 40

# From this variance up, a normal density summed over whole numbers is 1 to within 2%, so that
# its likelihood can be compared with those of discrete families.
_WHOLE_NUMBER_VARIANCE = 0.25


class Choice(NamedTuple):
    """A family for each column, and how the Gaussian ones vary together."""

    families: tuple[str, ...]
    covariance: Kind


@dataclass(eq=False)
class Family:
    """One choice, made ready to learn on the data."""

    choice: Choice
    name: str
    template: Emission
    """One state."""
    rows: Rows
    prior: Any


class Families:
    """The choices that the user's options and the data's values leave open."""

    def __init__(
        self,
        data: Sequences,
        emission: Emission | list[str],
        covariance: str,
        strength: float,
        shape: Shape,
    ) -> None:
        """`emission` is a family to copy, or a name for each column."""
        checks.one_of("covariance", covariance, ("auto", *COVARIANCES))
        self.data, self.strength, self._shape, self._covariance = data, strength, shape, covariance
        table = data.values.reshape(data.n_steps, -1)
        self._names = data.columns or tuple(f"column {d}" for d in range(table.shape[1]))
        self._columns: list[Array] = []
        self.options: list[tuple[str, ...]] = []
        self._rows: Ints | None = None
        self._made: dict[Choice, Family] = {}
        self._single: dict[tuple[int, str], Family] = {}
        self._given = (
            emission.take(np.zeros(1, np.int64)) if isinstance(emission, Emission) else None
        )
        if isinstance(emission, Emission):
            if covariance not in ("auto", getattr(emission, "kind", None)):
                raise ModelError(f"covariance is {covariance!r}, but {emission!r} sets its own")
            self.options = [(type(emission).__name__,)] * table.shape[1]
        else:
            self._find_options(table, emission)

    def _find_options(self, table: Array, asked: list[str]) -> None:
        for d, (name, family) in enumerate(zip(self._names, asked, strict=True)):
            try:
                column = _read(table[:, d], family)
            except RowError as error:
                raise RowError(error.problem, error.row, d) from None
            self._columns.append(column)
            options = _options(name, column, family)
            if (
                column.dtype != object
                and table.dtype.kind in "OUT"
                and str in map(type, table[:, d])
            ):
                # Symbols learned from the numbers would not match the text.
                options = tuple(own for own in options if own != CATEGORICAL) or (GAUSSIAN,)
            self.options.append(options)

    def on_rows(self, rows: Ints) -> "Families":
        """The same choices, symbols and priors, for some of the steps."""
        part = copy.copy(self)
        part._rows, part._made, part._single = rows, {}, {}
        return part

    def with_covariances(self, families: tuple[str, ...]) -> list[Family]:
        n_gaussian = max(map(families.count, COVARYING))
        kinds: list[Any] = ["diagonal"]
        if n_gaussian and self._covariance != "auto":
            kinds = [self._covariance]
        elif 1 < n_gaussian <= _MOST_CORRELATED_COLUMNS:
            kinds.append("full")
        return [self.get(Choice(families, kind)) for kind in kinds]

    def plain(self) -> list[Family]:
        """Those in which all columns that have a say prefer the same family."""
        assignments = {
            tuple(name if name in options else options[0] for options in self.options): None
            for name in (GAUSSIAN, POISSON, CATEGORICAL)
        }
        return [family for families in assignments for family in self.with_covariances(families)]

    def get(self, choice: Choice) -> Family:
        if choice not in self._made:
            self._made[choice] = self._make(choice, range(len(self.options)), self.data)
        return self._made[choice]

    def single(self, column: int, name: str) -> Family:
        """One column alone."""
        if (column, name) not in self._single:
            choice = Choice((name,), "diagonal")
            data = self.data.replace(values=self._columns[column])
            self._single[column, name] = self._make(choice, [column], data)
        return self._single[column, name]

    def _template(self, choice: Choice, columns: Sequence[int], is_flat: bool) -> Emission:
        parts: list[Emission] = []
        places = []
        for name in NAMES:
            group = [n for n, own in enumerate(choice.families) if own == name]
            values = [self._columns[columns[n]] for n in group]
            if name == CATEGORICAL:
                parts += [Categorical.uniform(symbols_of(own)) for own in values]
                places += [[n] for n in group]
            elif group:
                numbers = np.column_stack(values)
                parts.append(template(name, numbers, choice.covariance, is_flat, self._shape))
                places.append(group)
        return parts[0] if len(parts) == 1 else Product(parts, places)

    def _make(self, choice: Choice, columns: Sequence[int], data: Sequences) -> Family:
        blank = self._given or self._template(choice, columns, data.values.ndim == 1)
        rows = blank.read(data)
        prior = blank.prior(rows, self.strength)
        if group := [columns[n] for n, own in enumerate(choice.families) if own == GAUSSIAN]:
            contested = [len(self.options[column]) > 1 for column in group]
            floors = (prior[0] if isinstance(blank, Product) else prior).floors
            floors[contested] = np.maximum(floors[contested], _WHOLE_NUMBER_VARIANCE)
        if self._rows is not None:
            rows = select_rows(rows, self._rows)
        return Family(choice, _name(choice), blank, rows, prior)

    def describe(self, choice: Choice) -> str:
        if len(set(choice.families)) == 1:
            return _name(choice)
        members = {name: list[str]() for name in choice.families}
        for column, name in zip(self._names, choice.families, strict=True):
            members[name].append(column)
        return "; ".join(
            f"{_name(Choice((name,) * len(own), choice.covariance))} for {', '.join(own)}"
            for name, own in members.items()
        )


def _name(choice: Choice) -> str:
    names = []
    for name in dict.fromkeys((*NAMES, *choice.families)):
        if count := choice.families.count(name):
            is_plain = name not in COVARYING or (count == 1 and choice.covariance != "tied")
            label = name if is_plain else f"{name} ({choice.covariance})"
            names.append(label if count in (1, len(choice.families)) else f"{count} {label}")
    return " + ".join(names)


def per_column(emission: Any, n_dims: int) -> list[str]:
    asked = [emission] * n_dims if isinstance(emission, str) else emission
    if (
        not isinstance(asked, list | tuple)
        or len(asked) != n_dims
        or any(isinstance(own, Emission) for own in asked)
    ):
        raise ModelError(
            f"emission must be one name, a list of {n_dims}, one for each column, or an emission"
            "; join several emissions in a Product"
        )
    return list(map(family_name, asked))


def _read(column: Array, family: str) -> Array:
    """Numbers as float64, and anything else as objects."""
    if column.dtype.kind in "OUT" and family in ("auto", CATEGORICAL):
        present = [value for value in column.tolist() if not is_missing(value)]
        if family == CATEGORICAL or not _are_measurements(present):
            return column.astype(object)
    if family == CATEGORICAL and column.dtype.kind in "iub":
        return column
    return as_numbers(column, 1)[:, 0]


def _are_measurements(values: list[Any]) -> bool:
    """A few words among numbers are mistakes to point out, not symbols.

    One such word makes pandas read the whole column as text, so numerals count too, unless
    they are a few codes.
    """
    sample = values[:: 1 + len(values) // 1000]
    numerals = [value for value in sample if isinstance(value, str) and _NUMERAL.fullmatch(value)]
    if all(map(str.isdigit, numerals)) and len(set(numerals)) <= _MOST_CODES:
        numerals = []
    n_numbers = sum(isinstance(value, Number) for value in sample)
    return 2 * (n_numbers + len(numerals)) > len(sample)


def _distinct(column: Array) -> Array:
    if column.dtype != object:
        return np.unique(column[column == column])
    return np.fromiter({v: None for v in column.tolist() if not is_missing(v)}, object)


def symbols_of(column: Array) -> list[Any]:
    """The distinct values in order, with whole numbers as integers whatever their dtype."""
    plain = [
        int(v) if isinstance(v, float) and v.is_integer() else v for v in _distinct(column).tolist()
    ]
    return sorted(plain, key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v)))


def _options(name: str, column: Array, asked: str) -> tuple[str, ...]:
    distinct = _distinct(column)
    if len(distinct) == 0:
        raise DataError(f"{name} has no values to learn from")
    if asked == CATEGORICAL or column.dtype == object:
        if len(distinct) > MOST_SYMBOLS:
            raise DataError(f"{name} has {len(distinct):,} symbols; the limit is {MOST_SYMBOLS:,}")
        if asked == "auto" and len(distinct) > max(20, len(column) / 2):
            raise DataError(
                f"{name!r} has {len(distinct):,} different values in {len(column):,} steps, as "
                "dates and identifiers do; leave it out, or ask for a categorical emission"
            )
        return (CATEGORICAL,)
    if asked != "auto":
        return (asked,)
    if len(distinct) == 1 or not _are_whole(distinct):
        return (GAUSSIAN,)
    if distinct.tolist() == [0, 1]:
        return (CATEGORICAL,)
    options = [GAUSSIAN]
    if distinct[0] >= 0:
        options.append(POISSON)
    if len(distinct) <= min(_MOST_NUMERIC_SYMBOLS, len(column) / 10):
        options.append(CATEGORICAL)
    return tuple(options)


def _are_whole(values: Floats) -> bool:
    # Past 2^53 every double is whole, which then says nothing.
    return bool((values == np.round(values)).all() and abs(values).max() < 2**53)
