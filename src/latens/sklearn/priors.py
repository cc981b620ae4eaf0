"""hmmlearn's priors, as terms that latens' M-steps add to their statistics."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.emissions.gaussian import floored
from latens.hmm.em import Climb
from latens.parameters import Belief, Known, along_states

_LEAST_COUNT = 1e-5
"""With less to divide by, a prior that has no weight would send a parameter to infinity."""


class Sums(Known):
    """Here the `values` of a variance, covariance or rate are a sum, not an average.

    hmmlearn can add to a sum without adding to its count, which no average can express.
    """

    floors: Floats
    """The least variance of each column."""

    def freeze(self, name: str, size: int) -> None:
        frozen = np.ones(size, bool)
        self[name] = self.get(name, Belief(frozen, np.zeros(size)))._replace(frozen=frozen)

    def settle(self, name: str, estimate: Floats, counts: Floats, old: Floats) -> Floats:
        belief = self.get(name)
        if name == "means" or belief is None or belief.values is None:
            return super().settle(name, estimate, counts, old)
        frozen, weights, sums, counts = (
            along_states(own, estimate.ndim) for own in (*belief[:2], belief.values, counts)
        )
        totals = counts + weights
        mode = (counts * estimate + sums) / np.maximum(totals, _LEAST_COUNT)
        if name == "covariances":
            mode = floored(mode, self.floors[None])
        elif name == "variances":
            mode = np.maximum(mode, self.floors)
        return np.where(frozen | (totals < _LEAST_COUNT), old, mode)

    def rearranged(self, names: Iterable[str], change: Callable[[str, Array], Array]) -> "Sums":
        moved = Sums(super().rearranged(names, change))
        moved.floors = self.floors
        return moved


class Pseudocounts(NamedTuple):
    """Dirichlet concentrations less one, each with the states on its first axis."""

    initial: Floats | None
    transition: Floats | None
    emission: Floats | None
    """For the symbols, or for a mixture's components."""


def step(climb: Climb, added: Pseudocounts, is_last: bool) -> None:
    """One iteration. Pseudocounts may be negative, and then take a count down to zero at most."""
    first_states, moves, emitted = climb._statistics
    pattern = climb.job.chain.pattern
    if added.initial is not None:
        _add(first_states, added.initial)
    if added.transition is not None:
        _add(moves, added.transition[pattern.sources, pattern.targets])
    if added.emission is not None:
        _add(emitted[0] if isinstance(emitted, tuple) else emitted, added.emission.T)
    climb.step(is_last)


def _add(counts: Floats, more: Floats) -> None:
    unpadded = counts[tuple(map(slice, more.shape))]
    np.maximum(unpadded + more, 0, out=unpadded)
