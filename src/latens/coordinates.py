"""Unconstrained coordinates around a model's parameters, for numerical derivatives."""

from collections.abc import Mapping

import numpy as np

from latens.arrays import Array, Floats
from latens.parameters import NOTHING, Constraint, Known, Parameter, along_states


class Coordinates:
    """One for each free number. They are all zero at the present values.

    Zeros among probabilities and rates are not free, since learning keeps them.
    """

    def __init__(self, parameters: Mapping[str, Parameter], known: Known = NOTHING) -> None:
        self.values = {name: parameter.dense() for name, parameter in parameters.items()}
        self.constraints = {name: parameter.constraint for name, parameter in parameters.items()}
        self._free = {name: _free(own, known, name) for name, own in parameters.items()}
        self._bounds = np.cumsum([0, *(free.sum() for free in self._free.values())])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def at(self, point: Floats) -> dict[str, Floats]:
        """The parameters that differ there from the present ones."""
        changes = {}
        for n, (name, free) in enumerate(self._free.items()):
            own = point[self._bounds[n] : self._bounds[n + 1]]
            if own.any():
                step = np.zeros(free.shape)
                step[free] = own
                changes[name] = _moved(self.values[name], self.constraints[name], step)
        return changes

    @property
    def is_logarithmic(self) -> Array:
        """Which coordinates are ratios, and so have no units."""
        plain = [own in ("real", "angle") for own in self.constraints.values()]
        return ~np.repeat(plain, np.diff(self._bounds))

    def guess_sizes(self) -> Floats:
        """A step that is neither lost to rounding nor absurdly long."""
        sizes = np.concatenate([abs(self.values[name][own]) for name, own in self._free.items()])
        return np.where(self.is_logarithmic | (sizes == 0), 1.0, sizes)

    def label(self, coordinate: int) -> str:
        n = int(self._bounds.searchsorted(coordinate, "right")) - 1
        name, free = list(self._free.items())[n]
        return f"{name}{np.argwhere(free)[coordinate - self._bounds[n]].tolist()}"


def _free(parameter: Parameter, known: Known, name: str) -> Array:
    values, constraint = parameter.dense(), parameter.constraint
    free = np.ones(values.shape, bool) if parameter.free is None else parameter.free.copy()
    if constraint in ("non-negative", "probability", "simplex"):
        free &= values > 0
    if constraint == "probability":
        free &= values < 1
    elif constraint == "simplex":
        np.put_along_axis(free, values.argmax(-1)[..., None], False, -1)
    elif constraint == "covariance":
        free &= np.tri(values.shape[-1], dtype=bool)
    if name in known:
        free &= ~along_states(known[name].frozen, values.ndim - (parameter.state_axis or 0))
    return free


def _moved(values: Floats, constraint: Constraint, step: Floats) -> Floats:
    if constraint in ("real", "angle"):
        return values + step
    if constraint == "covariance":
        root = np.linalg.cholesky(values) @ (np.eye(values.shape[-1]) + step)
        return np.asarray(root @ root.mT)
    scaled = values * np.exp(step)
    if constraint == "probability":
        return np.where(step == 0, values, scaled / (scaled + (1 - values)))
    return scaled / scaled.sum(-1, keepdims=True) if constraint == "simplex" else scaled
