"""Emissions for mixed columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, padded
from latens.covariates import Covariates
from latens.emissions.base import Bundle, Emission, Outlook, Rows, Statistics
from latens.errors import ModelError, RowError
from latens.numeric import as_columns
from latens.parallel import scratch
from latens.parameters import NOTHING, Known, Parameter, prefixed, unprefixed
from latens.sequences import Sequences, stack_columns


class Product(Emission):
    """Families that are independent given the state, each with columns of its own.

    The parts take the columns in order, unless `columns` lists the positions that each reads.

    >>> from latens import Categorical, Gaussian
    >>> mixed = Product([Gaussian([0, 3], 1.0), Categorical([[1, 0], [0.5, 0.5]], ["no", "yes"])])
    >>> mixed.log_density([[3.0, "yes"]]).round(3)
    array([[  -inf, -1.612]])
    """

    parts: tuple[Emission, ...]
    columns: tuple[tuple[int, ...], ...]

    def __init__(
        self, parts: Iterable[Emission], columns: Sequence[Sequence[int]] | None = None
    ) -> None:
        parts = tuple(parts) if np.iterable(parts) else ()
        if not parts or any(not isinstance(p, Emission) or isinstance(p, Product) for p in parts):
            raise ModelError("parts must be a list of emissions, none of them itself a Product")
        if len({part.n_states for part in parts}) > 1:
            raise ModelError(f"parts differ in their numbers of states: {parts}")
        sizes = [part.n_dims for part in parts]
        if columns is None:
            columns = [range(sum(sizes[:n]), sum(sizes[: n + 1])) for n in range(len(parts))]
        places = tuple(
            tuple(checks.whole_number("a position in columns", d, 0) for d in np.ravel(own))
            for own in columns
        )
        if list(map(len, places)) != sizes or sorted(sum(places, ())) != list(range(sum(sizes))):
            raise ModelError(f"columns must share out 0 to {sum(sizes) - 1} in lists of {sizes}")
        vars(self).update(
            parts=parts, columns=places, n_states=parts[0].n_states, n_dims=sum(sizes)
        )

    def _with(self, parts: list[Emission]) -> Self:
        return self._trusted(**{**vars(self), "parts": tuple(parts), "n_states": parts[0].n_states})

    def _with_rows(self, rows: Bundle) -> Iterator[tuple[Emission, Rows]]:
        return zip(self.parts, rows.parts, strict=True)

    def _in_column_order(self, by_part: Array) -> Array:
        return by_part[:, np.argsort(np.concatenate(self.columns))]

    @property
    def memory(self) -> int:
        return max(part.memory for part in self.parts)

    @property
    def covariates(self) -> tuple[Covariates, ...]:
        return sum((part.covariates for part in self.parts), ())

    def unscored(self, rows: Bundle) -> int:
        return max(part.unscored(own) for part, own in self._with_rows(rows))

    def read(self, data: Sequences) -> Bundle:
        values = as_columns(data.values, self.n_dims)
        encoded = []
        for part, columns in zip(self.parts, self.columns, strict=True):
            try:
                encoded.append(part.read(data.replace(values=values[:, columns])))
            except RowError as error:
                column = None if error.column is None else columns[error.column]
                raise RowError(error.problem, error.row, column) from None
        return Bundle(encoded)

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        write_sum(self.parts, rows, out)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        samples = [part.sample(states, rng) for part in self.parts]
        return self._in_column_order(stack_columns(samples))

    def sample_given(self, states: Ints, rng: np.random.Generator, steps: Sequences) -> Array:
        samples = [part.sample_given(states, rng, steps) for part in self.parts]
        return self._in_column_order(stack_columns(samples))

    def statistics(self, rows: Bundle, weights: Floats) -> Statistics:
        return tuple(part.statistics(own, weights) for part, own in self._with_rows(rows))

    def prior(self, rows: Bundle, strength: float) -> list[Any]:
        return [part.prior(own, strength) for part, own in self._with_rows(rows)]

    def maximize(self, statistics: Statistics, prior: list[Any], known: Known = NOTHING) -> Self:
        return self._with(
            [
                part.maximize(statistics[n], prior[n], known.within(f"parts[{n}]."))
                for n, part in enumerate(self.parts)
            ]
        )

    def start(self, rows: Bundle, weights: Floats, prior: list[Any], n_states: int) -> Self:
        triples = zip(self.parts, rows.parts, prior, strict=True)
        return self._with([part.start(own, weights, p, n_states) for part, own, p in triples])

    def learnable(self) -> dict[str, Parameter]:
        named = [prefixed(f"parts[{n}].", part.learnable()) for n, part in enumerate(self.parts)]
        return {name: parameter for own in named for name, parameter in own.items()}

    def replace(self, changes: Mapping[str, Any]) -> Self:
        own = [unprefixed(f"parts[{n}].", changes) for n in range(len(self.parts))]
        return self._with([p.replace(c) if c else p for p, c in zip(self.parts, own, strict=True)])

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for part in self.parts)

    def take(self, states: Ints) -> Self:
        return self._with([part.take(states) for part in self.parts])

    def features(self, rows: Bundle) -> Floats:
        return np.hstack([part.features(own) for part, own in self._with_rows(rows)])

    def _owner(self, column: int) -> int:
        return next(n for n, columns in enumerate(self.columns) if column in columns)

    def part_of(self, column: int) -> tuple[Emission, int]:
        return self.parts[self._owner(column)], self.columns[self._owner(column)].index(column)

    def marginal(self, column: int) -> Emission:
        part, place = self.part_of(column)
        return part.marginal(place)

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        part, place = self.part_of(column)
        values = as_columns(data.values, self.n_dims)[:, self.columns[self._owner(column)]]
        return part.cumulative(data.replace(values=values), place)

    def ahead(self, outlook: Outlook) -> list[Emission]:
        past = as_columns(outlook.past, self.n_dims)
        pairs = zip(self.parts, self.columns, strict=True)
        coming = [part.ahead(outlook._replace(past=past[:, own])) for part, own in pairs]
        steps = range(max(map(len, coming)))
        return [self._with([own[step % len(own)] for own in coming]) for step in steps]

    def moments(self) -> tuple[Floats, Floats]:
        means, variances = zip(*(part.moments() for part in self.parts), strict=True)
        return self._in_column_order(np.hstack(means)), self._in_column_order(np.hstack(variances))

    def sort_keys(self) -> Floats:
        return self._in_column_order(np.hstack([part.sort_keys() for part in self.parts]))

    def cdf(self, x: Floats) -> Floats:
        return self.marginal(0).cdf(x)

    def parameters(self) -> dict[str, Any]:
        return {"parts": self.parts, "columns": self.columns}

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.parts))})"


def write_sum(parts: Sequence[Any], rows: Bundle, out: Floats) -> None:
    """Write the sum of the parts' log-densities, each for its own part of `rows`."""
    (first, first_rows), *others = zip(parts, rows.parts, strict=True)
    first.write_log_density(first_rows, out)
    (term,) = scratch("product", (len(rows), padded(first.n_states)))
    for part, part_rows in others:
        part.write_log_density(part_rows, term)
        out[:, : term.shape[1]] += term
