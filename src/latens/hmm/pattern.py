"""Which moves a chain allows, and where the kernels want each one stored."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Ints, padded
from latens.simd import TILE

# Instructions for a slot of `SparseSum`, where a dense product takes one.
_SHARED_COST, _GATHERED_COST = 14, 26


class Slots(NamedTuple):
    """See `SparseSum`."""

    starts: Ints
    sources: Array
    shared: bool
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

    @cached_property
    def arrival_cells(self) -> Ints:
        """Places in `Chain.arrivals`."""
        return np.asarray((self.actions * self.n_states + self.targets) * self.width + self.sources)

    @cached_property
    def all_cells(self) -> Ints:
        """The places that the fused kernels need."""
        panels = self.panel_cells(False), self.panel_cells(True)
        return np.array([*panels, self.count_cells, self.arrival_cells])

    def slots(self, backward: bool) -> Slots:
        if backward not in self._slots:
            self._slots[backward] = self._lay_out_slots(*self._ends(backward))
        return self._slots[backward]

    def _lay_out_slots(self, source: Ints, target: Ints) -> Slots:
        n_groups, n = self.width // GROUP, self.n_states
        moving = source != target
        state = (self.actions * self.width + target)[moving]
        # Either each state's sources fill its lane from the top, or a group's sources do.
        by_state = _rank_within(state, source[moving], n)
        by_group = _rank_within(state // GROUP, source[moving], n)
        depths = np.zeros((2, self.n_actions * n_groups), np.int64)
        np.maximum.at(depths[0], state // GROUP, by_state + 1)
        np.maximum.at(depths[1], state // GROUP, by_group + 1)
        shared = bool(_SHARED_COST * depths[1].sum() < _GATHERED_COST * depths[0].sum())
        bounds = np.append(0, (1 + depths[int(shared)]).cumsum())

        slot, lane = bounds[self.actions * n_groups + target // GROUP], target % GROUP
        slot[moving] += 1 + (by_group if shared else by_state)
        sources = np.zeros((bounds[-1], GROUP), np.uint32)
        if shared:
            sources[slot] = source[:, None]
        sources[slot, lane] = source
        stays = np.minimum(np.arange(self.width), n - 1).reshape(-1, GROUP)
        sources[bounds[:-1]] = np.tile(stays, (self.n_actions, 1))
        groups = np.arange(self.n_actions)[:, None] * n_groups + np.arange(n_groups + 1)
        return Slots(bounds[groups], sources, shared, slot, lane)

    @cached_property
    def is_one_way(self) -> bool:
        """Whether no state can be returned to, so that the chain never forgets its start."""
        steps = self.targets - self.sources
        return self.n_states > 1 and bool(steps.min() >= 0 or steps.max() <= 0)

    @cached_property
    def _sparse_cost(self) -> float:
        """The cost of a step in slots, as a multiple of the dense product's."""
        if len(self.rows) == self.n_actions * self.n_states**2:
            return _SHARED_COST
        slots = self.slots(False)
        cost = len(slots.sources) * (_SHARED_COST if slots.shared else _GATHERED_COST)
        return cost / (self.n_actions * self.n_states * self.width // GROUP)

    @cached_property
    def sums_densely(self) -> bool:
        """Whether plain probabilities are cheaper, and have a chance to be exact."""
        return self._sparse_cost >= 1 and not self.is_one_way

    @cached_property
    def maximizes_densely(self) -> bool:
        return self._sparse_cost >= 5

    @cached_property
    def step_cost(self) -> float:
        """Roughly the nanoseconds that one step takes, to judge whether threads can pay."""
        product = self.n_states * self.width / 20
        return 4 + 2 * self.width + product * (1 if self.sums_densely else self._sparse_cost)


def _rank_within(owner: Ints, value: Ints, n_values: int) -> Ints:
    """How many distinct values of the same owner are smaller."""
    used, place = np.unique(owner * n_values + value, return_inverse=True)
    return np.asarray(place - np.searchsorted(used, owner * n_values))
