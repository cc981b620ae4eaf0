"""What the families with a few parameters for each state and column have in common."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import kernels
from latens.emissions.base import Emission
from latens.errors import ModelError
from latens.parameters import Constraint, Parameter, checked


class Columnwise(Emission):
    """Parameters are attributes of one shape: (K,), or (K, D) for independent columns."""

    constraints: ClassVar[dict[str, Constraint]]
    _settings: dict[str, Any]
    """The constructor's arguments that are not learned."""
    _names: tuple[str, ...]
    _is_flat: bool

    def _adopt(self, given: dict[str, Any], **settings: Any) -> None:
        """Check the arguments. The first sets the shape, and the others may be one number."""
        first = next(iter(given))
        shape = checked(first, given[first], self.constraints[first], 1, 2).shape
        for name, values in given.items():
            array = checked(name, values, self.constraints[name], 0, 1, 2)
            if array.shape not in ((), shape):
                raise ModelError(
                    f"{name} has shape {array.shape}; for these {first} it must be one number "
                    f"or {shape}"
                )
            vars(self)[name] = read_only(np.full(shape, array))
        n_dims = 1 if len(shape) == 1 else shape[1]
        vars(self).update(settings, n_states=shape[0], n_dims=n_dims, _is_flat=len(shape) == 1)
        vars(self).update(_names=tuple(given), _settings=settings)

    def _grid(self, name: str) -> Floats:
        """A parameter as (K, D)."""
        values: Floats = vars(self)[name]
        return values[:, None] if self._is_flat else values

    def _with(self, **grids: Floats) -> Self:
        made = self._trusted(
            n_dims=self.n_dims, _is_flat=self._is_flat, _names=self._names, _settings=self._settings
        )
        for name, grid in grids.items():
            vars(made)[name] = read_only(grid[:, 0] if self._is_flat else grid)
        vars(made).update(self._settings, n_states=len(grid))
        return made

    def parameters(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names} | self._settings

    def learnable(self) -> dict[str, Parameter]:
        return {name: Parameter(vars(self)[name], self.constraints[name]) for name in self._names}

    def take(self, states: Ints) -> Self:
        return self._with(**{name: self._grid(name)[states] for name in self._names})

    def marginal(self, column: int) -> Emission:
        return self.replace({name: self._grid(name)[:, column] for name in self._names})


class Exponential(Columnwise):
    """A family whose log-density is linear in terms that `encode` works out once.

    The terms' weighted sums are its statistics. All of a missing value's terms are zero.
    """

    @abstractmethod
    def _factors(self) -> list[Floats]:
        """The factors of the terms, in blocks of (K, any)."""

    @staticmethod
    def _terms(*blocks: Array) -> Floats:
        return read_only(np.concatenate(blocks, axis=1, dtype=np.float64))

    @cached_property
    def _family(self) -> kernels.Linear:
        factors = np.concatenate(self._factors(), axis=1).T
        table = np.zeros((kernels.PER_COLUMN + 2 * len(factors), padded(self.n_states)))
        table[: kernels.PER_COLUMN, self.n_states :] = -np.inf
        table[-len(factors) :, : self.n_states] = factors
        return kernels.Linear(table)

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if kernels.log_density(self._family, rows, out):
            kernels.mend(self._family, rows, True, out)

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        sums = np.zeros((rows.shape[1], weights.shape[1]))
        kernels.add_weighted(rows, weights, sums)
        return sums

    def _blocks(self, terms: Floats) -> list[Floats]:
        """Cut (any, terms) into blocks of D columns."""
        return [terms[:, d : d + self.n_dims] for d in range(0, terms.shape[1], self.n_dims)]

    def _updated_chances(
        self, old: Floats, hits: Floats, trials: Floats, strength: float
    ) -> Floats:
        """Probabilities under the weak prior. Those of exactly 0 or 1 stay."""
        extra = strength / self.n_states
        return np.where(old % 1 == 0, old, ratio(hits + extra / 2, trials + extra, old))

    def _sums(self, statistics: Floats) -> list[Floats]:
        return self._blocks(statistics[:, : self.n_states].T)


def ratio(sums: Floats, counts: Floats, otherwise: Floats | float) -> Floats:
    """`sums / counts` where there are any counts."""
    used = counts > 1e-290
    return np.where(used, sums / np.where(used, counts, 1), otherwise)
