"""A grid robot's states and moves, laid out for `grid_kernels`."""

from functools import cached_property

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints, log
from latens.robot import grid_kernels as kernels
from latens.robot.grid_kernels import AREA, END, FIRST, MASS, PEAK, Links, Maxima, Report, Sums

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
        self.n_tiles = n_tiles = int(used.sum()) + 2
        tiles = used.cumsum(dtype=np.int32).reshape(used.shape)[band, :, block]
        places = GROUP * tiles + (GROUP * k * n_tiles + lane)[:, None]
        self.places: Array = places.astype(np.int32).ravel()
        self.states = self.spread(np.arange(len(walls)), len(walls))
        self._corners = np.zeros((n_tiles, 3))
        self._corners[1:-1, :2] = GROUP * np.argwhere(used)[:, ::2]
        self._corners[:, 2] = self.states.reshape(GROUP, n_tiles, GROUP).min(0).min(1)
        self.width = -(-((AREA + 1) * n_tiles + 4) // _CACHE_LINE) * _CACHE_LINE
        self.state_bins = self.spread(np.arange(len(walls)), 0)

    def spread(self, by_state: Array, blank: int) -> Array:
        """A whole number for each place."""
        by_place = np.full(AREA * self.n_tiles, blank, np.int32)
        by_place[self.places] = by_state
        return by_place

    def _by_row(self, by_place: Array, base: int) -> Array:
        """(tiles, 4): the digits at a row's four places, as one number."""
        a, b, c, d = by_place.reshape(GROUP, self.n_tiles, GROUP).T
        return np.asarray(a + base * (b + base * (c + base * d)))

    @cached_property
    def forward(self) -> Links:
        return self._links(backward=False)

    @cached_property
    def backward(self) -> Links:
        return self._links(backward=True)

    def _links(self, backward: bool) -> Links:
        n_tiles, n_actions = self.n_tiles, len(self._targets)
        sources = np.tile(GROUP * np.arange(GROUP * n_tiles, dtype=np.uint32), (n_actions, 1))
        partners = np.tile(np.arange(n_tiles, dtype=np.uint32), (n_actions, 1))
        kinds = np.zeros((n_actions, n_tiles, GROUP), np.uint8)
        for action, targets in enumerate(self._targets):
            ends = self.places.take(targets)
            moving = ends != self.places
            starts, ends = self.places[moving], ends[moving]
            to, source = (starts, ends) if backward else (ends, starts)
            roles = np.zeros(AREA * n_tiles, np.uint8)
            roles[to] = 2
            roles[starts] |= 1
            kinds[action] = self._by_row(roles, 4)
            sources[action][to >> 2] = source - (to & 3)
            crossing = np.flatnonzero(to >> 2 != source >> 2)
            own, other = ((places[crossing] >> 2) % n_tiles for places in (to, source))
            partners[action][own[own != other]] = other[own != other]
        by_tile = np.ascontiguousarray(sources.reshape(-1, GROUP, n_tiles).swapaxes(1, 2))
        return Links(by_tile, kinds, partners, int(abs(partners - np.arange(n_tiles)).max()))

    @cached_property
    def sums(self) -> Sums:
        roles = np.arange(4**GROUP)[:, None] >> 2 * _LANES
        weights = np.hstack(
            [np.where(roles & 1, self._slip, 1), (roles >> 1 & 1) * (1 - self._slip)]
        )
        base = _NO_WALLS + 1
        looks = self._by_row(self.spread(self._walls, _NO_WALLS), base)
        occurs = np.bincount(looks.ravel()) > 0
        walls = np.flatnonzero(occurs)[:, None] // base**_LANES % base
        columns = np.ascontiguousarray((GROUP * (occurs.cumsum() - 1))[looks], np.uint32)
        evidence = _likelihoods(self._noise).take(walls.ravel(), axis=1)
        return Sums(np.hstack([weights, log(np.sign(weights))]), columns, evidence)

    @cached_property
    def maxima(self) -> Maxima:
        weights, looks, evidence = self.sums
        return Maxima(log(weights[:, : 2 * GROUP].copy()), looks, log(evidence))

    def memory(self, n_beliefs: int) -> Floats:
        """Room for beliefs. All tiles count as live, so that the first step writes each."""
        raw = np.empty(n_beliefs * self.width + _CACHE_LINE)
        aligned = raw[-raw.ctypes.data // 8 % _CACHE_LINE :][: n_beliefs * self.width]
        beliefs = aligned.reshape(n_beliefs, self.width)
        beliefs[:, AREA * self.n_tiles :] = 0
        beliefs[:, END] = self.n_tiles
        return beliefs

    def holding(self, values: Floats) -> Floats:
        """A belief, (1, width), with these numbers for the states."""
        belief, size = self.memory(1), AREA * self.n_tiles
        belief[0, :size] = np.append(values, -np.inf)[self.states]
        columns = belief[0, :size].reshape(GROUP, -1).max(0).reshape(-1, GROUP).T
        belief[0, size : size + self.n_tiles] = np.maximum.reduce(list(columns))
        belief[0, PEAK], belief[0, FIRST] = values.max(), 0
        return belief

    def pack(self, log_probs: Floats) -> Floats:
        """The belief with these logarithms, which need not sum to 1."""
        powers = (log_probs - log_probs.max()) / np.log(2)
        whole = np.floor(np.maximum(powers, -np.finfo(float).max))
        belief = self.holding(np.floor(powers) + (np.exp2(powers - whole) - 1))
        belief[0, MASS] = np.exp2(powers).sum()
        return belief

    def unpack(self, belief: Floats) -> Floats:
        """The logarithms of the states' values."""
        values = belief[0, self.places]
        fractions = np.where(values > -np.inf, values, 0) % 1
        return np.asarray(np.log(2) * np.floor(values) + np.log1p(fractions))

    def log_total(self, belief: Floats) -> float:
        logs = self.unpack(belief)
        return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))

    def probs(self, belief: Floats) -> Floats:
        out = np.zeros(len(self.places))
        kernels.add_to_bins(belief, 0, self.state_bins, out)
        return out

    def report(self, summaries: Floats = _NO_SUMMARIES) -> Report:
        """One that wants no whole beliefs."""
        bins = self.state_bins
        return Report(self._corners, self.states, summaries, _NO_ROWS, bins, _NO_SUMMARIES)


def _likelihoods(noise: float) -> Floats:
    """(81, 17): P(reading | walls). A reading's digits in base 3 are clear, wall or silent."""
    digits = (np.arange(3**4)[:, None] // 3**_LANES % 3)[:, None]
    truths = np.arange(_NO_WALLS)[:, None] >> _LANES & 1
    # In sorted order, equal products round alike, so that ties stay ties.
    factors = np.sort(np.where(digits == 2, 1, np.where(digits == truths, 1 - noise, noise)))
    return np.hstack([factors.prod(2), np.zeros((3**4, 1))])
