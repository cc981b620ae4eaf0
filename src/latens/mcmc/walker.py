"""One run of a sampler: where it is, and what it has drawn."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latens.arrays import Array
from latens.errors import ModelError
from latens.mcmc.sampler import State

MOST_BYTES = 1 << 26
"""Of one run, unless the user sets the thinning."""

_FEWEST_DRAWS = 8

Draw = dict[str, Array]


def as_arrays(values: Mapping[str, Any], source: str) -> Draw:
    """Copies, as a file can hold them."""
    if not isinstance(values, Mapping):
        raise ModelError(f"{source} must be a dict of numbers and arrays, not {values!r}")
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = np.array(value)
        except ValueError:
            arrays[name] = np.array(None)
        if not isinstance(name, str) or arrays[name].dtype.kind not in "biufc":
            raise ModelError(
                f"{source} must hold numbers and arrays under text names, but {name!r} is {value!r}"
            )
    return arrays


@dataclass
class Walker:
    state: State
    rng: np.random.Generator
    thin: int
    sweeps: int = 0
    draws: dict[int, Draw] = field(default_factory=dict)
    """By the number of sweeps that preceded each."""
    _bytes: int = 0

    def keep(self, values: Mapping[str, Any], most_draws: int | None) -> None:
        """The thinning doubles past `most_draws` or `MOST_BYTES`, unless the former is None."""
        draw = self.draws[self.sweeps] = as_arrays(values, "a draw")
        self._bytes += _size(draw)
        is_heavy = self._bytes > MOST_BYTES and len(self.draws) > 2 * _FEWEST_DRAWS
        if most_draws and (len(self.draws) > most_draws or is_heavy):
            self.thin *= 2
            self.prune(0)

    def prune(self, burn_in: float) -> None:
        kept = [n for n in self.draws if n > burn_in and n % self.thin == 0]
        self.draws = {n: self.draws[n] for n in kept}
        self._bytes = sum(map(_size, self.draws.values()))


def _size(draw: Draw) -> int:
    return sum(array.nbytes for array in draw.values())
