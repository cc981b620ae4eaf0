"""What the emissions share whose mean is linear in other numbers."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, read_only
from latens.covariates import Covariates, Scales
from latens.emissions import newton
from latens.emissions.base import Emission, Outlook
from latens.errors import ModelError
from latens.parameters import Known, Parameter
from latens.sequences import Sequences

_MOST_PRODUCTS = 32
_SAMPLE_ROWS = 5000


class Linear(Emission):
    """Each state has intercepts (D,) and coefficients (D, P) for the P numbers x of a row."""

    is_conditional = True
    _slopes: Floats
    """(K, D, P)"""
    _shape: tuple[int, ...]
    """The shape of one state's coefficients, as they were given."""
    _levels: Floats | None = None
    """Where each state's rows lay when it was learned. The last D numbers are for y."""

    @property
    @abstractmethod
    def intercepts(self) -> Floats: ...

    @property
    def coefficients(self) -> Floats:
        return read_only(self._as_given(self._slopes))

    def _as_given(self, slopes: Floats) -> Floats:
        return slopes.reshape(len(slopes), *self._shape)

    def _as_slopes(self, coefficients: Floats) -> Floats:
        return coefficients.reshape(len(coefficients), self.n_dims, -1)

    @property
    def _line(self) -> newton.Line:
        return newton.Line(self.intercepts.reshape(-1, self.n_dims, 1), self._slopes[:, :, None])

    def _on_line(self, known: Known) -> Known:
        belief = known.get("coefficients")
        if belief is None or belief.values is None:
            return known
        values = self._as_slopes(belief.values)[:, :, None]
        return Known(known, coefficients=belief._replace(values=values))

    def _with(self, slopes: Floats, levels: Floats | None, **fields: Any) -> Self:
        kept = {name: own for name, own in vars(self).items() if name != "_family"}
        sizes = {"_slopes": slopes, "_levels": levels, "n_states": len(slopes)}
        return self._trusted(**kept | sizes | fields)

    def _taken(self, states: Ints, **fields: Any) -> Self:
        levels = None if self._levels is None else self._levels[states]
        return self._with(self._slopes[states], levels, **fields)

    def learnable(self) -> dict[str, Parameter]:
        return {name: Parameter(getattr(self, name), "real") for name in newton.Line._fields}

    def sort_keys(self) -> Floats:
        if self._levels is None:
            return self.intercepts.reshape(-1, self.n_dims)
        return self._levels[:, -self.n_dims :]


class OnCovariates(Linear):
    """The numbers x are columns of the inputs."""

    _inputs: Covariates

    def _adopt(
        self, coefficients: ArrayLike, intercepts: ArrayLike, inputs: Iterable[str] | None
    ) -> Floats:
        """Returns the intercepts, as (K,) or (K, D)."""
        given = checks.numbers_of("coefficients", coefficients, 1, 2, 3)
        n_dims = given.shape[1] if given.ndim == 3 else 1
        slopes = given.reshape(len(given), n_dims, -1).copy()
        vars(self).update(_slopes=slopes, _shape=given.shape[1:], n_states=len(given))
        vars(self).update(n_dims=n_dims, _inputs=Covariates.checked(slopes.shape[2], inputs))
        return check_intercepts(intercepts, given.shape[: 1 + (given.ndim == 3)])

    @property
    def inputs(self) -> tuple[str, ...] | None:
        return self._inputs.names

    @property
    def covariates(self) -> tuple[Covariates, ...]:
        return (self._inputs,)

    def _read_inputs(self, data: Sequences, y: Floats) -> Floats:
        gaps = np.isnan(y)
        return self._inputs.read(data, np.flatnonzero(gaps.all(1)) if gaps.any() else None)

    @abstractmethod
    def _at(self, predictors: Floats) -> Emission:
        """A plain family with a state for each row of linear predictors (n, D)."""

    def _predictors(self, x: Floats) -> Floats:
        """(T, K, D)"""
        slopes = np.tensordot(x, self._slopes, (1, 2))
        return self.intercepts.reshape(-1, self.n_dims) + slopes

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        raise ModelError("a regression needs inputs; call sample on its HMM")

    def ahead(self, outlook: Outlook) -> list[Emission]:
        predictors = self._predictors(self._inputs.read(outlook.steps))
        return [self._at(own) for own in predictors]

    def _shifts(self, states: Ints, steps: Sequences) -> Floats:
        x, shifts = self._inputs.read(steps), np.empty((len(states), self.n_dims))
        for state, slopes in enumerate(self._slopes):
            shifts[states == state] = x[states == state] @ slopes.T
        return shifts


def check_intercepts(intercepts: ArrayLike, shape: tuple[int, ...]) -> Floats:
    given = checks.numbers_of("intercepts", intercepts, 0, 1, 2)
    if given.shape not in ((), shape):
        raise ModelError(
            f"intercepts has shape {given.shape}; for these coefficients it must be one number "
            f"or {shape}"
        )
    return np.full(shape, given)


def pooled_misses(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The centred x, and how far each y is from the one line through all rows."""
    x, y = x - Scales(x).centres, y - Scales(y).centres
    design = np.column_stack([np.ones(len(x)), x / Scales(x).sizes])
    usable = np.flatnonzero(~np.isnan(design.sum(1) + y.sum(1)))
    usable = usable[:: 1 + len(usable) // _SAMPLE_ROWS]
    return x, y - design @ np.linalg.lstsq(design[usable], y[usable])[0]


def line_features(x: Floats, y: Floats) -> Floats:
    """States differ in how they miss the line through all rows: by level, spread and slope."""
    x, misses = pooled_misses(x, y)
    # With many columns, each is paired with its own in x.
    n_products = min(x.shape[1] * y.shape[1], _MOST_PRODUCTS)
    turns, own = np.divmod(np.arange(n_products), y.shape[1])
    products = misses[:, own] * x[:, (own + turns) % x.shape[1]]
    return np.hstack([y, misses, np.sqrt(abs(misses)), np.sign(products) * np.sqrt(abs(products))])
