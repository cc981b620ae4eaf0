"""Which moves a chain allows, and where the kernels want each one stored."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Ints, padded
from latens.simd import TILE

_SLOT_COST = 9
"""Instructions that a slot of `SparseSum` takes, where a dense product takes one."""


class Slots(NamedTuple):
    starts: Ints
    sources: Array
    slot: Ints
    """For each move, its slot, and below, its lane there."""
    lane: Ints


class Pattern:
    """The allowed moves of one matrix for each action, stacked and in row-major order.

    EM changes only the moves' probabilities, so all its iterates share one pattern.
    """

    def __init__(self, n_actions: int, n_states: int, rows: Ints, targets: Ints) -> None:
        self.n_actions, self.n_states, self.width = n_actions, n_states, padded(n_states)
        self.rows, self.targets = rows, targets
        self.actions, self.sources = np.divmod(rows, n_states)
        self.row_starts = np.searchsorted(rows, np.arange(n_actions * n_states + 1))
        self._panel_cells: dict[bool, Ints] = {}
        self._slots: dict[bool, Slots] = {}

    def _ends(self, backward: bool) -> tuple[Ints, Ints]:
        return (self.targets, self.sources) if backward else (self.sources, self.targets)

    def panel_cell(self, source: Ints, target: Ints) -> Ints:
        """Places in one action's row of `DenseSum.panels`."""
        size = np.where(target < self.width // TILE * TILE, TILE, GROUP)
        within = target % size
        return np.asarray((target - within) * self.width + source * size + within)

    def panel_cells(self, backward: bool) -> Ints:
        if backward not in self._panel_cells:
            cells = self.actions * self.width**2 + self.panel_cell(*self._ends(backward))
            self._panel_cells[backward] = cells
        return self._panel_cells[backward]

    @cached_property
    def blank_panels(self) -> Array:
        """Zeros, but for moves into the padding, which keep its predictions from looking lost."""
        panels = np.zeros((self.n_actions, self.width**2))
        sources, padding = np.arange(self.n_states), np.arange(self.n_states, self.width)
        panels[:, self.panel_cell(sources[:, None], padding)] = 1
        return panels

    @cached_property
    def count_cells(self) -> Ints:
        """Places in the sums of `count_dense`."""
        return np.asarray((self.actions * self.width + self.sources) * self.width + self.targets)

    def slots(self, backward: bool) -> Slots:
        if backward not in self._slots:
            source, target = self._ends(backward)
            n_groups = self.width // GROUP
            keys = (self.actions * n_groups + target // GROUP) * self.n_states + source
            used, slot = np.unique(keys, return_inverse=True)
            groups = np.arange(self.n_actions)[:, None] * n_groups + np.arange(n_groups + 1)
            starts = np.searchsorted(used // self.n_states, groups)
            sources = (used % self.n_states).astype(np.uint32)
            self._slots[backward] = Slots(starts, sources, slot, target % GROUP)
        return self._slots[backward]

    @cached_property
    def is_one_way(self) -> bool:
        """Whether no state can be returned to, so that the chain never forgets its start."""
        steps = self.targets - self.sources
        return self.n_states > 1 and bool(steps.min() >= 0 or steps.max() <= 0)

    @cached_property
    def _fill(self) -> float:
        """The share of a dense matrix's slots that are in use."""
        if len(self.rows) == self.n_actions * self.n_states**2:
            return 1.0
        dense = self.n_actions * self.n_states * self.width // GROUP
        return len(self.slots(False).sources) / dense

    @cached_property
    def sums_densely(self) -> bool:
        """Whether plain probabilities are cheaper, and have a chance to be exact."""
        return self._fill * _SLOT_COST >= 1 and not self.is_one_way

    @cached_property
    def maximizes_densely(self) -> bool:
        return self._fill > 0.4

    @cached_property
    def step_cost(self) -> float:
        """Roughly the nanoseconds that one step takes, to judge whether threads can pay."""
        cost = self.n_states * self.width / 16
        return 6 + 2 * self.width + (cost if self.sums_densely else cost * self._fill * _SLOT_COST)
