"""Guesses at sources' paths, and the choice among them. Paths are rows of booleans, (n, T)."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import whitener

_WINDOWS = (1, 3, 9, 27, 81)
_BLOCK_STEPS = 1 << 13
_ICA_ROUNDS = 60
_HEAD_START = 0.3


def _blocks(n_steps: int) -> list[slice]:
    return [slice(at, at + _BLOCK_STEPS) for at in range(0, n_steps, _BLOCK_STEPS)]


def _coincidences(blocks: Iterable[Array]) -> Floats:
    """How often each two rows are both true. Within a block, single precision is exact."""
    singles = (own.astype(np.float32) for own in blocks)
    return np.asarray(sum((own @ own.T).astype(float) for own in singles))


def _entropy(*counts: Floats) -> Floats:
    total = sum(counts) + 1e-300
    return np.asarray(-sum(own * np.log(own / total + 1e-300) for own in counts))


def code_lengths(paths: Array) -> Floats:
    """Minus the log-probability of each path, under the chain that suits it best."""
    ons = np.count_nonzero(paths, axis=1) + 0.0
    turns = np.count_nonzero(paths[:, 1:] != paths[:, :-1], axis=1) / 2
    stays = np.maximum(np.array([ons, paths.shape[1] - ons]) - turns, 0)
    return np.asarray(_entropy(turns, stays).sum(0))


class Pool:
    """Scores any few of many paths: the log-probability of those paths and the data `y`."""

    def __init__(self, signal: Signal, y: Floats, paths: Array) -> None:
        self.paths, self.y, self._signal, self._n = paths, y, signal, len(y)
        y, gram = y - y.mean(0), _coincidences(paths[:, at] for at in _blocks(len(y)))
        self._cross = np.sum([paths[:, at].astype(float) @ y[at] for at in _blocks(len(y))], 0)
        ons = np.diagonal(gram)
        self._gram = gram - ons * ons[:, None] / len(y) + 1e-6 * np.eye(len(paths))
        self._total = y.T @ y + len(y) * np.diag(signal.floors)
        self._costs = code_lengths(paths)

    def gains(self, chosen: list[int]) -> Floats:
        """What each path would add to the score of the `chosen` ones."""
        reach = np.linalg.solve(self._gram[np.ix_(chosen, chosen)], self._gram[chosen])
        sizes = self._gram.diagonal() - (reach * self._gram[chosen]).sum(0)
        cross = self._cross - reach.T @ self._cross[chosen]
        fitted = np.linalg.solve(self._gram[np.ix_(chosen, chosen)], self._cross[chosen])
        left = self._total - self._cross[chosen].T @ fitted
        explained = (cross @ whitener(left if self._signal.is_full else left.diagonal())) ** 2
        if self._signal.is_full:
            explained = explained.sum(1, keepdims=True)
        shares = np.minimum(explained / np.maximum(sizes, 1e-3)[:, None], 1 - 1e-12)
        gains = -self._n / 2 * np.log1p(-shares).sum(1) - self._costs
        gains[sizes < 1e-3] = -1e-3 - self._costs[sizes < 1e-3]
        gains[chosen] = -np.inf
        return np.asarray(gains)

    def worths(self, chosen: list[int]) -> Floats:
        """What the score would lose without each of the `chosen`."""
        return np.array([self.gains([c for c in chosen if c != m])[m] for m in chosen])

    def filled_up(self, chosen: list[int], size: int) -> list[int]:
        while len(chosen) < min(size, len(self.paths)):
            gains = self.gains(chosen)
            # Where nothing pays, an empty path would win, and EM could make nothing of that.
            gains += _HEAD_START * self._costs * (gains.max() < 1) * (gains > -self._costs)
            chosen = [*chosen, int(gains.argmax())]
        return chosen

    def pruned(self, chosen: list[int], size: int) -> list[int]:
        chosen = list(chosen)
        while len(chosen) > size:
            del chosen[int(self.worths(chosen).argmin())]
        return chosen

    def swapped(self, chosen: list[int], margin: float = 2.0) -> list[int]:
        """After changing one for another for as long as that gains more than `margin`."""
        chosen, idle = list(chosen), 0
        for m in itertools.islice(itertools.cycle(range(len(chosen))), 5 * len(chosen)):
            gains = self.gains(chosen[:m] + chosen[m + 1 :])
            idle += 1
            if gains.max() > gains[chosen[m]] + margin:
                chosen[m], idle = int(gains.argmax()), 0
            if idle == len(chosen):
                break
        return chosen


def couplings(states: Ints, sizes: tuple[int, ...]) -> Floats:
    """How much likelier each two paths (M, T) are as one chain than as two, beyond chance."""
    n_chains, most = len(states), max(sizes)
    moves = states[:, :-1] * most + states[:, 1:]
    kinds = np.arange(most**2)[:, None]
    blocks = (moves[:, None, at] == kinds for at in _blocks(moves.shape[1]))
    counts = _coincidences(own.reshape(n_chains * most**2, -1) for own in blocks)
    counts = counts.reshape((n_chains, most, most) * 2)
    totals = counts.sum((2, 5), keepdims=True) + 1e-300
    together = (counts * np.log(counts / totals + 1e-300)).sum((1, 2, 4, 5))
    alone = together.diagonal()
    widths = np.array(sizes) * np.array(sizes)[:, None]
    gains = together - alone - alone[:, None] - widths * (widths - 1) / 2
    return np.where(np.eye(n_chains, dtype=bool), -np.inf, gains)


def closest_pairs(coupling: Floats, n: int) -> list[tuple[int, int]]:
    first, second = np.triu_indices(len(coupling), 1)
    order = np.argsort(-coupling[first, second], kind="stable")[:n]
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def recodings(paths: Array, pairs: list[tuple[int, int]]) -> Iterator[Array]:
    """The other logical functions of two paths."""
    for a, b in (paths[list(pair)] for pair in pairs):
        yield from (a & b, a | b, a & ~b, b & ~a, a ^ b)


def halves(path: Array, white: Floats) -> tuple[float, Array]:
    """The gain from giving some of a path's stays a level of their own, and those stays.

    `white` are the residuals, with unit noise.
    """
    is_first = np.diff(path, prepend=False)[path]
    if len(starts := np.flatnonzero(is_first)) < 2:
        return 0.0, path
    lengths = np.diff(starts, append=len(is_first))
    sums = np.add.reduceat(white[path] - white[path].mean(0), starts)
    direction = np.linalg.svd(sums / np.sqrt(lengths)[:, None], full_matrices=False)[2][0]
    order = np.argsort(sums @ direction / lengths, kind="stable")
    counts, totals = lengths[order].cumsum()[:-1], sums[order].cumsum(0)[:-1]
    gains = (totals**2).sum(1) * (1 / counts + 1 / (len(is_first) - counts)) / 2
    half = path.copy()
    half[path] = np.isin(is_first.cumsum() - 1, order[: gains.argmax() + 1])
    return float(gains.max()), half


def _averaged(x: Floats, window: int) -> Floats:
    """Running means along rows."""
    sums = np.pad(x, ((0, 0), (window // 2 + 1, window // 2)), "edge").cumsum(1)
    return np.asarray((sums[:, window:] - sums[:, :-window]) / window)


def _halved(x: Floats, cuts: Floats) -> Array:
    """Each row's two means, from its first cut."""
    total, n = x.sum(1), x.shape[1]
    for _ in range(3):
        above = x > cuts[:, None]
        count, high = np.count_nonzero(above, axis=1), np.einsum("ij,ij->i", x, above)
        cuts = (high / np.maximum(count, 1) + (total - high) / np.maximum(n - count, 1)) / 2
    return np.asarray(x > cuts[:, None])


def thresholded(x: Floats) -> Array:
    """Ways to cut each row of `x` in two, by time scale and by rarity: (ways, rows, T)."""
    ways = []
    for window in (own for own in _WINDOWS if own == 1 or 8 * own < x.shape[1]):
        means = _averaged(x, window)
        low, high = means.min(1), means.max(1)
        ways += [
            _halved(means, means.mean(1)),
            _halved(means, 0.7 * np.where(high > -low, high, low)),
        ]
    return np.array(ways)


def principal(y: Floats, n: int) -> Floats:
    """The `n` strongest directions that vary at all, as rows of unit variance; or else a ramp."""
    centred = y - y.mean(0)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(y))
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:n]
    if len(kept) == 0:
        return np.linspace(-(3**0.5), 3**0.5, len(y))[None]
    rows = (vectors[:, kept] / np.sqrt(values[kept])).T @ centred.T
    return np.asarray(rows * np.where((rows**2 * rows).sum(1) < 0, -1, 1)[:, None])


def slowest(white: Floats) -> Floats:
    """Turn uncorrelated rows so that the first is the slowest."""
    smooth = _averaged(white, 5)
    return np.asarray(np.linalg.eigh(smooth @ smooth.T)[1][:, ::-1].T @ white)


def independent(white: Floats, n: int, rng: np.random.Generator) -> Floats:
    """`n` mixtures of uncorrelated rows that are far from normal, by their third and fourth
    cumulants: a two-valued source always has one or the other."""
    turn = np.eye(len(white))[:n] + 0.1 * rng.standard_normal((n, len(white)))
    for _ in range(_ICA_ROUNDS):
        left, _, right = np.linalg.svd(turn, full_matrices=False)
        turn = before = left @ right
        found = turn @ white
        squares = found * found
        third, fourth = squares @ white.T / found.shape[1], (squares * found) @ white.T
        fourth = fourth / found.shape[1] - 3 * turn
        skews, kurtoses = (third * turn).sum(1), (fourth * turn).sum(1)
        turn = 3 * skews[:, None] * third + kurtoses[:, None] * fourth + 1e-9 * turn
        turn /= np.linalg.norm(turn, axis=1, keepdims=True)
        left, _, right = np.linalg.svd(turn, full_matrices=False)
        if abs((left @ right * before).sum(1)).min() > math.cos(0.01):
            break
    return np.asarray(found)


def leftovers(residuals: Floats, rng: np.random.Generator) -> Array:
    """Paths that might explain some more."""
    white = principal(residuals, 40)
    if len(white) > 1:
        slow = slowest(white)
        white = np.vstack([white[0], slow[0], independent(slow, 1, rng)])
    return thresholded(white).reshape(-1, len(residuals))
