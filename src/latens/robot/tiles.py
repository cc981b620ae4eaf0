"""A grid robot's states and moves, laid out for `grid_kernels`."""

from functools import cached_property

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints, log, padded
from latens.errors import ModelError
from latens.robot import belief_kernels, swarm_kernels
from latens.robot import grid_kernels as kernels
from latens.robot.belief_kernels import BLOCK, END, FIRST, LISTED, MASS, PEAK, STRIP, Report
from latens.robot.grid_kernels import Links, Maxima, Sums
from latens.robot.swarm_kernels import WALL_BITS, Swarm

_LANES = np.arange(GROUP)
_CACHE_LINE = 8
_NO_WALLS = 16
"""What a place that holds no state looks like."""
_NO_ROWS, _NO_SUMMARIES = np.empty(0, np.int64), np.empty((0, 6))


class Tiles:
    """State s is cell s // headings. `targets[action, s]` is where the action takes it, and bit
    d of `walls[s]` is whether its sensor d faces a wall.

    Tiles run along each band of four rows, once for each heading, so that a tile's sources are
    near it. An empty tile at each end keeps all loads inside a belief.
    """

    def __init__(
        self, cells: Ints, targets: Array, walls: Array, slip: float, noise: float
    ) -> None:
        self._targets, self._walls, self._slip, self._noise = targets, walls, slip, noise
        n_headings = len(walls) // len(cells)
        (band, block), (k, lane) = (cells // GROUP).T, (cells % GROUP).T
        used = np.zeros((band.max() + 1, n_headings, block.max() + 1), bool)
        used[band, :, block] = True
        n_tiles = padded(int(used.sum()) + 2)
        self._size = STRIP * n_tiles
        if self._size >> 31 - WALL_BITS:
            raise ModelError("the map has too many free cells that lie alone; use larger cells")
        tiles = used.cumsum(dtype=np.int32).reshape(used.shape)[band, :, block]
        places = GROUP * tiles + (GROUP * k * n_tiles + lane)[:, None]
        self.places: Array = places.astype(np.int32).ravel()
        self.states = self.spread(np.arange(len(walls)), len(walls))
        self._corners = np.zeros((n_tiles, 2))
        self._corners[1 : 1 + used.sum()] = GROUP * np.argwhere(used)[:, ::2]
        lowest = self.states.reshape(GROUP, -1, STRIP).min(0).min(1)
        self._lowest = np.minimum.accumulate(lowest[::-1])[::-1].copy()
        self.width = -(-(self._size + n_tiles // GROUP - PEAK) // _CACHE_LINE) * _CACHE_LINE
        self.state_bins = self.spread(np.arange(len(walls)), 0)

    def spread(self, by_state: Array, blank: int) -> Array:
        """A whole number for each place."""
        by_place = np.full(self._size, blank, np.int32)
        by_place[self.places] = by_state
        return by_place

    @staticmethod
    def _by_strip(by_four: Array) -> Array:
        """(strips, 4), from the order of the places to that in which they are worked on."""
        return by_four.reshape(GROUP, -1, GROUP).swapaxes(0, 1).reshape(-1, GROUP).copy()

    def _by_row(self, by_place: Array, base: int) -> Array:
        """The digits at each four places, as one number."""
        a, b, c, d = by_place.reshape(-1, GROUP).T
        return self._by_strip(a + base * (b + base * (c + base * d)))

    @cached_property
    def forward(self) -> Links:
        return self._links(backward=False)

    @cached_property
    def backward(self) -> Links:
        return self._links(backward=True)

    def _links(self, backward: bool) -> Links:
        n_blocks, tables = self._size // BLOCK, []
        blocks = np.arange(n_blocks)
        for targets in self._targets:
            ends = self.places.take(targets)
            moving = ends != self.places
            starts, ends = self.places[moving], ends[moving]
            to, source = (starts, ends) if backward else (ends, starts)
            roles = np.zeros(self._size, np.uint8)
            roles[to] = 2
            roles[starts] |= 1
            kinds = self._by_row(roles, 4) * np.uint16(3 * GROUP)
            sources = np.arange(0, self._size, GROUP, dtype=np.int32)
            sources[to >> 2] = source - (to & 3)
            sources = self._by_strip(sources)
            partners = _partners(to // STRIP % n_blocks, source // STRIP % n_blocks, n_blocks)
            tables.append((sources.view(np.uint32), kinds, partners))
        sources, kinds, partners = map(np.array, zip(*tables, strict=True))
        return Links(sources, kinds, partners, int(abs(partners - blocks[:, None]).max()))

    @cached_property
    def sums(self) -> Sums:
        roles = np.arange(4**GROUP)[:, None] >> 2 * _LANES
        staying = np.where(roles & 1, self._slip, 1) / (1 - self._slip)
        weights = np.hstack([staying, log(roles >> 1 & 1), log(np.sign(staying))]).reshape(1, -1)
        base = _NO_WALLS + 1
        looks = self._by_row(self.spread(self._walls, _NO_WALLS), base)
        occurs = np.bincount(looks.ravel()) > 0
        walls = np.flatnonzero(occurs)[:, None] // base**_LANES % base
        columns = np.ascontiguousarray((GROUP * (occurs.cumsum() - 1))[looks], np.uint32)
        evidence = _aligned(3**4, walls.size)
        (_likelihoods(self._noise) * (1 - self._slip)).take(walls.ravel(), 1, evidence, "clip")
        return Sums(_copied(weights), columns, evidence, self._slip == 0, self._noise == 0)

    @cached_property
    def maxima(self) -> Maxima:
        weights = _copied(self.sums.weights)
        staying = weights.reshape(-1, 3, GROUP)[:, 0]
        staying[:] = log(staying)
        return Maxima(weights, self.sums.looks, _copied(log(self.sums.evidence)))

    def memory(self, n_beliefs: int) -> Floats:
        """Room for beliefs. All blocks count as live, so that the first step writes each."""
        beliefs = _aligned(n_beliefs, self.width)
        beliefs[:, self._size :] = 0
        beliefs[:, END] = self._size // BLOCK
        return beliefs

    def holding(self, values: Floats) -> Floats:
        """A belief, (1, width), with these numbers for the states."""
        belief, size = self.memory(1), self._size
        belief[0, :size] = np.append(values, -np.inf)[self.states]
        tops = belief[0, :size].reshape(GROUP, -1, STRIP).max(0).max(1)
        belief[0, size : size + len(tops)] = tops
        belief[0, PEAK], belief[0, FIRST] = values.max(), 0
        return belief

    def pack(self, log_probs: Floats) -> Floats:
        """The belief with these logarithms, which need not sum to 1."""
        powers = (log_probs - log_probs.max()) / np.log(2)
        whole = np.floor(np.maximum(powers, -np.finfo(float).max))
        belief = self.holding(np.floor(powers) + (np.exp2(powers - whole) - 1))
        belief[0, MASS] = np.exp2(powers).sum()
        return belief

    def _logs(self, belief: Floats) -> Floats:
        if count := int(belief[0, LISTED]):
            logs = np.full(self._size, -np.inf)
            logs[belief[0, self._size // 2 :].view(np.uint32)[:count]] = belief[0, :count]
            return np.asarray(logs[self.places])
        values = belief[0, self.places]
        fractions = np.where(values > -np.inf, values, 0) % 1
        return np.asarray(np.log(2) * np.floor(values) + np.log1p(fractions))

    def log_total(self, belief: Floats) -> float:
        logs = self._logs(belief)
        return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))

    def log_probs(self, belief: Floats) -> Floats:
        return self._logs(belief) - self.log_total(belief)

    def add_to_bins(self, belief: Floats, bins: Array, out: Floats) -> None:
        (swarm_kernels if belief[0, LISTED] else belief_kernels).add_to_bins(belief, 0, bins, out)

    def report(self, summaries: Floats = _NO_SUMMARIES) -> Report:
        """One that wants no whole beliefs."""
        may_list = len(summaries) and not self._slip
        marks = np.zeros(self._size + 1, np.int64) if may_list else _NO_ROWS
        wishes = (summaries, _NO_ROWS, self.state_bins, _NO_SUMMARIES)
        return Report(self._corners, self._lowest, self.states, *wishes, marks)

    def follow(
        self, log: Ints, start: Floats, memory: Floats, report: Report, may_list: bool
    ) -> int:
        """Filter. Smoothing cannot use a belief that has become a list."""
        if self._slip or not may_list:
            return kernels.follow(self.sums, self.forward, log, start, memory, report)
        tables = (self.sums, self.forward, self._swarm)
        return swarm_kernels.follow(*tables, log, start, memory, report)

    @cached_property
    def _swarm(self) -> Swarm:
        arrivals = self.places << WALL_BITS | self._walls
        by_place = np.array([self.spread(arrivals.take(own), 0) for own in self._targets])
        cells = np.empty((GROUP, len(self._corners), GROUP, 2))
        cells[..., 0] = _LANES[:, None, None] + self._corners[:, :1]
        cells[..., 1] = _LANES + self._corners[:, 1:]
        return Swarm(by_place.view(np.uint32), log(_likelihoods(self._noise)), cells.reshape(-1, 2))


def _partners(blocks: Array, sources: Array, n_blocks: int) -> Array:
    """(blocks, 2): the lowest of each block's other `sources`, and one past the highest."""
    blocks, sources = blocks[blocks != sources], sources[blocks != sources]
    first = np.arange(n_blocks, dtype=np.int32)
    first[blocks] = sources
    last = first.copy()
    np.minimum.at(first, blocks, sources)
    np.maximum.at(last, blocks, sources)
    return np.column_stack([first, last + 1])


def _likelihoods(noise: float) -> Floats:
    """(81, 17): P(reading | walls). A reading's digits in base 3 are clear, wall or silent."""
    digits = (np.arange(3**4)[:, None] // 3**_LANES % 3)[:, None]
    truths = np.arange(_NO_WALLS)[:, None] >> _LANES & 1
    # In sorted order, equal products round alike, so that ties stay ties.
    factors = np.sort(np.where(digits == 2, 1, np.where(digits == truths, 1 - noise, noise)))
    return np.hstack([factors.prod(2), np.zeros((3**4, 1))])


def _aligned(height: int, width: int) -> Floats:
    """A vector that lies across two cache lines costs two loads."""
    raw = np.empty(height * width + _CACHE_LINE)
    return raw[-raw.ctypes.data // 8 % _CACHE_LINE :][: height * width].reshape(height, width)


def _copied(table: Floats) -> Floats:
    copy = _aligned(*table.shape)
    copy[:] = table
    return copy
