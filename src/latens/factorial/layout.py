"""The order of the joint states of some chains."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from latens.arrays import Floats, Ints, padded, read_only
from latens.factorial.kernels.moves import PERIOD

_MOST_INNER = 32
_FEW = 256


def _one_hot(states: Ints, sizes: tuple[int, ...]) -> Floats:
    out = np.zeros((len(states), sum(sizes)))
    np.put_along_axis(out, states + np.cumsum([0, *sizes])[:-1], 1.0, 1)
    return out


class Layout:
    """Where each joint state of chains of some sizes lies in a message."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        def cost(n_outer: int) -> float:
            """Fitted to timings: padding is wasted, and narrow rows pay more for their loops."""
            inner = math.prod(sizes[n_outer:])
            outer = sum(size + 2 for size in sizes[:n_outer])
            return padded(inner) / inner * (inner + outer + 10 + 40 / padded(inner))

        small = [n for n in range(len(sizes)) if math.prod(sizes[n:]) <= _MOST_INNER]
        self.sizes, self.n_outer = sizes, min(small or [len(sizes) - 1], key=cost)
        self.n_inner = math.prod(sizes[self.n_outer :])
        axes = [(self.n_inner, 1, padded(self.n_inner), 0)]
        for size in reversed(sizes[: self.n_outer]):
            above, _, period, top = axes[-1]
            axes.append((size, period, size * period, top + above))
        self.axes, self.width = np.array(axes), axes[-1][2]
        outer, inner = np.divmod(np.arange(self.width), padded(self.n_inner))
        self.alive = inner < self.n_inner
        flat = outer * self.n_inner + np.minimum(inner, self.n_inner - 1)
        periods = np.cumprod(sizes[::-1])[::-1]
        self.states: Ints = read_only(flat[:, None] % periods // (periods // sizes))
        """Each chain's state, (width, M). Padding repeats a real state."""

    @cached_property
    def indicators(self) -> Floats:
        """The chains' states as stacked one-hot rows, (width, S)."""
        return _one_hot(self.states, self.sizes)

    @cached_property
    def _halves(self) -> tuple[Floats, Floats]:
        """The indicators of the first chains over their own joint states, and those of the rest."""
        periods = self.axes[::-1, PERIOD]
        n_first = int(np.argmin(periods + self.width // periods))
        period, states = periods[n_first], self.states
        return (
            _one_hot(states[::period, :n_first], self.sizes[:n_first]),
            _one_hot(states[:period, n_first:], self.sizes[n_first:]),
        )

    def marginals(self, joint: Floats, out: Floats) -> None:
        """From rows over the joint states, each chain's probabilities, stacked."""
        if self.width < _FEW:
            np.matmul(joint, self.indicators, out=out)
            return
        first, rest = self._halves
        table, cut = joint.reshape(len(joint), len(first), len(rest)), first.shape[1]
        out[:, :cut] = (table.reshape(-1, len(rest)) @ np.ones(len(rest))).reshape(
            len(joint), -1
        ) @ first
        out[:, cut:] = np.ones(len(first)) @ table @ rest

    def add_up(self, parts: Sequence[Floats]) -> Floats:
        """For each joint state, the sum of a value for each chain's state."""
        return np.asarray(sum(part[own] for part, own in zip(parts, self.states.T, strict=True)))


layout_of = lru_cache(32)(Layout)
