"""Emissions for mixed columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, padded
from latens.emissions.base import Emission, Rows, Statistics, as_columns
from latens.errors import ModelError, RowError
from latens.parallel import scratch
from latens.sequences import stack_columns


class PartRows:
    """The rows of each part, sliced together."""

    def __init__(self, parts: list[Rows]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: slice) -> "PartRows":
        return PartRows([part[rows] for part in self.parts])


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

    def _with_rows(self, rows: PartRows) -> Iterator[tuple[Emission, Rows]]:
        return zip(self.parts, rows.parts, strict=True)

    def _in_column_order(self, by_part: Array) -> Array:
        return by_part[:, np.argsort(np.concatenate(self.columns))]

    def encode(self, values: Array) -> PartRows:
        values = as_columns(values, self.n_dims)
        encoded = []
        for part, columns in zip(self.parts, self.columns, strict=True):
            try:
                encoded.append(part.encode(values[:, columns]))
            except RowError as error:
                raise RowError(error.problem, error.row, columns[error.column or 0]) from None
        return PartRows(encoded)

    def write_log_density(self, rows: PartRows, out: Floats) -> None:
        (first, first_rows), *others = self._with_rows(rows)
        first.write_log_density(first_rows, out)
        (term,) = scratch("product", (len(rows), padded(self.n_states)))
        for part, part_rows in others:
            part.write_log_density(part_rows, term)
            out[:, : term.shape[1]] += term

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        samples = [part.sample(states, rng) for part in self.parts]
        return self._in_column_order(stack_columns(samples))

    def statistics(self, rows: PartRows, weights: Floats) -> Statistics:
        return tuple(part.statistics(own, weights) for part, own in self._with_rows(rows))

    def prior(self, rows: PartRows, strength: float) -> list[Any]:
        return [part.prior(own, strength) for part, own in self._with_rows(rows)]

    def maximize(self, statistics: Statistics, prior: list[Any]) -> Self:
        triples = zip(self.parts, statistics, prior, strict=True)
        return self._with([part.maximize(sums, own) for part, sums, own in triples])

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for part in self.parts)

    def take(self, states: Ints) -> Self:
        return self._with([part.take(states) for part in self.parts])

    def features(self, rows: PartRows) -> Floats:
        return np.hstack([part.features(own) for part, own in self._with_rows(rows)])

    def marginal(self, column: int) -> Emission:
        number = next(n for n, columns in enumerate(self.columns) if column in columns)
        return self.parts[number].marginal(self.columns[number].index(column))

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
