"""Sources from the jumps of the signal.

Chains seldom switch at the same step, so the commonest jumps are the sources' own contributions.
"""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import floored, whitener
from latens.factorial.learn_kernels import cut_levels

_OPEN_CUTS = 24
_MOST_JUMPS, _MOST_SEEDS = 4000, 600
_MOST_AT_ONCE, _SUMS_KEPT = 4, 32
_SPARE_ATOMS, _MOST_KINDS = 4, 80
_BARRED = 1e30
_MOST_ODDS = 8.0
_LOG_OTHERS = math.log(0.3)
"""The odds that a jump is that of no single source."""


class Jumps(NamedTuple):
    """`sizes` (n, D) are in units of the noise, and have the `variances` (n,)."""

    steps: Ints
    sizes: Floats
    variances: Floats
    noise: Floats


def jumps_at(signal: Signal, cuts: Array) -> Jumps:
    """Those at the steps that `cuts` marks."""
    y, starts = signal.filled, np.flatnonzero(cuts | signal.opens)
    lengths = np.diff(starts, append=len(y))
    means = np.add.reduceat(y, starts) / lengths[:, None]
    left = y - np.repeat(means, lengths, 0)
    noise = (left.T @ left + np.diag(signal.floors)) / (len(y) - len(starts) + 1)
    noise = floored(noise if signal.is_full else noise.diagonal(), signal.floors)
    inner = ~signal.opens[starts[1:]]
    sizes = np.diff(means, axis=0)[inner] @ whitener(noise)
    return Jumps(starts[1:][inner], sizes, (1 / lengths[1:] + 1 / lengths[:-1])[inner], noise)


def find_cuts(white: Floats) -> Array:
    """Whether each step begins a new level, for rows with unit noise."""
    n_steps, n_dims = white.shape
    rarity = math.log(n_steps) / 2 + 1
    penalty = n_dims + 2 * math.sqrt(n_dims * rarity) + rarity
    previous, work = np.zeros(n_steps + 1, np.int64), np.empty((2, n_steps + _OPEN_CUTS))
    sums = np.vstack([np.zeros(n_dims), white.cumsum(0)])
    cut_levels(np.ascontiguousarray(sums), penalty, work, np.empty(_OPEN_CUTS, np.int64), previous)
    cuts, back, at = np.zeros(n_steps, bool), previous.tolist(), n_steps
    while at := back[at]:
        cuts[at] = True
    return cuts


def find_jumps(signal: Signal) -> Jumps:
    y = signal.filled
    moves = (np.diff(y, axis=0) ** 2).sum(1)
    # The smaller moves are noise alone. Leaving out the others makes it seem less than it is.
    noise = jumps_at(signal, np.append(True, moves > np.quantile(moves, 0.6))).noise
    noise = noise * (1 + 2 / y.shape[1])
    for _ in range(3):
        jumps = jumps_at(signal, find_cuts(y @ whitener(noise)))
        noise = jumps.noise
    return jumps


def _log_odds(jumps: Jumps, atoms: Floats, blurs: Floats | float, n_atoms: int) -> Floats:
    """That each jump is each atom or its opposite, and not just any jump: (atoms, jumps)."""
    sizes, n_dims = jumps.sizes, jumps.sizes.shape[1]
    squares, spread = (sizes**2).sum(1), sizes.T @ sizes / len(sizes) + np.eye(n_dims)
    anything = ((sizes @ whitener(spread)) ** 2).sum(1) + np.linalg.slogdet(spread)[1]
    variances = jumps.variances + np.reshape(blurs, (-1, 1))
    distances = (atoms**2).sum(1)[:, None] + squares - 2 * abs(atoms @ sizes.T)
    odds = anything - distances / variances - n_dims * np.log(variances)
    return np.asarray(odds / 2 - math.log(2 * n_atoms))


def _thinned(jumps: Jumps, rng: np.random.Generator) -> Jumps:
    kept = rng.permutation(len(jumps.steps))[:_MOST_JUMPS]
    return Jumps(jumps.steps[kept], jumps.sizes[kept], jumps.variances[kept], jumps.noise)


def _seeded(jumps: Jumps, n_atoms: int) -> Floats:
    """Precise jumps, each of which is like many that the earlier ones are not."""
    seeds = np.argsort(jumps.variances[: 2 * _MOST_SEEDS], kind="stable")[:_MOST_SEEDS]
    odds = _log_odds(jumps, jumps.sizes[seeds], jumps.variances[seeds], n_atoms)
    support = np.log1p(np.exp(odds.clip(-30, _MOST_ODDS))).astype(np.float32)
    chosen = []
    for _ in range(min(n_atoms, len(seeds))):
        chosen.append(int(support.sum(1).argmax()))
        support = np.maximum(support - support[chosen[-1]], 0)
    return np.asarray(jumps.sizes[seeds[list(dict.fromkeys(chosen))]])


def common_jumps(jumps: Jumps, n_atoms: int, rng: np.random.Generator) -> Floats:
    """Up to `n_atoms` rows, each of which stands for its opposite too.

    They are the means of a mixture that starts with too many, and drops the least needed.
    """
    if len(jumps.steps) == 0:
        return jumps.sizes
    jumps = _thinned(jumps, rng)
    atoms = _seeded(jumps, n_atoms + _SPARE_ATOMS)
    blurs = np.full(len(atoms), np.median(jumps.variances))
    while True:
        for _ in range(3):
            odds = _log_odds(jumps, atoms, blurs, n_atoms)
            peaks = odds.max(0).clip(_LOG_OTHERS)
            shares = np.exp((odds - peaks).clip(-50))
            shares /= shares.sum(0) + np.exp(_LOG_OTHERS - peaks)
            weights = shares / jumps.variances
            blurs = 1 / (weights.sum(1) + 0.01)
            pulls = (weights * np.sign(atoms @ jumps.sizes.T)) @ jumps.sizes
            atoms = (pulls + 0.01 * atoms) * blurs[:, None]
        if len(atoms) <= n_atoms:
            return atoms
        # An atom is needed as far as it beats the next best, so one of two twins is not.
        leads = peaks - np.partition(odds, -2, 0)[-2].clip(_LOG_OTHERS)
        least = np.bincount(odds.argmax(0), leads.clip(0, _MOST_ODDS), len(atoms)).argmin()
        atoms, blurs = np.delete(atoms, least, 0), np.delete(blurs, least)


def n_kinds(jumps: Jumps, rng: np.random.Generator) -> int:
    """About how many different jumps are common."""
    if len(jumps.steps) == 0:
        return 0
    jumps = _thinned(jumps, rng)
    odds = _log_odds(jumps, _seeded(jumps, _MOST_KINDS), np.median(jumps.variances), 1)
    counts = np.bincount((odds > 0).argmax(0)[odds.max(0) > 0], minlength=1)
    return int(np.count_nonzero(counts > 4 + counts.max() / 10))


def commonest(rows: Floats, noise: Floats, n: int, rng: np.random.Generator) -> list[Floats]:
    """The centres of up to `n` crowds of rows, the largest first."""
    rows = rows[rng.permutation(len(rows))[:400]]
    white = rows @ whitener(noise)
    squares = (white**2).sum(1)
    distances = squares + squares[:, None] - 2 * white @ white.T
    is_near, centres = distances < 2 * len(noise) + 4 * math.sqrt(2 * len(noise)), list[Floats]()
    while len(centres) < n and is_near.any():
        crowd = is_near[is_near.sum(1).argmax()].copy()
        centres.append(rows[crowd].mean(0))
        is_near[:, crowd] = False
    return centres


def nearest_sums(sizes: Floats, atoms: Floats, n: int, allowed: Array | None = None) -> Floats:
    """Signs (rows, atoms) of `n` atoms whose sum is near each row, by a beam search.

    `allowed` is the one sign that each atom may have in each row.
    """
    signed, signs = np.vstack([atoms, -atoms]), np.zeros((len(sizes), len(atoms)))
    gram = signed @ signed.T
    # An atom cannot be taken twice, with either sign.
    clashes = 2 * gram + _BARRED * np.tile(np.eye(len(atoms)), (2, 2))
    for rows in (slice(at, at + 256) for at in range(0, len(sizes), 256)):
        steps = (gram.diagonal() - 2 * sizes[rows] @ signed.T)[:, None]
        if allowed is not None:
            steps += _BARRED * np.hstack([allowed[rows] < 0, allowed[rows] > 0])[:, None]
        each = np.arange(len(steps))[:, None]
        costs, chosen = np.zeros((len(steps), 1)), np.zeros((len(steps), 1, 0), int)
        for depth in range(n):
            totals = (costs[..., None] + steps).reshape(len(steps), -1)
            width = 1 if depth == n - 1 else min(_SUMS_KEPT, totals.shape[1])
            best = np.argpartition(totals, width - 1, 1)[:, :width]
            parents, added = np.divmod(best, len(signed))
            chosen = np.concatenate([chosen[each, parents], added[..., None]], 2)
            costs, steps = totals[each, best], steps[each, parents] + clashes[added]
        signs[rows][each, chosen[:, 0] % len(atoms)] = np.where(chosen[:, 0] < len(atoms), 1, -1)
    return signs


def _events(jumps: Jumps, atoms: Floats) -> Floats:
    """Each jump as the fewest atoms that explain it, or as none: signs (jumps, atoms)."""
    n_dims, events = atoms.shape[1], np.zeros((len(jumps.steps), len(atoms)))
    bounds = jumps.variances * (n_dims + 4 * math.sqrt(2 * n_dims) + 4)
    bounds += 0.01 * (jumps.sizes**2).sum(1)
    waiting = np.arange(len(events))
    # With few columns, some long sum of atoms is near any jump.
    for n in range(1, 1 + min(_MOST_AT_ONCE, len(atoms), max(1, n_dims // 2))):
        signs = nearest_sums(jumps.sizes[waiting], atoms, n)
        is_near = ((jumps.sizes[waiting] - signs @ atoms) ** 2).sum(1) < bounds[waiting]
        events[waiting[is_near]], waiting = signs[is_near], waiting[~is_near]
    return events


def switched_paths(signal: Signal, jumps: Jumps, atoms: Floats) -> Array:
    """(atoms, T): on since a jump by an atom, and off since one by its opposite."""
    events = _events(jumps, atoms)
    paths, n_steps = np.zeros((len(atoms), len(signal.y)), bool), len(signal.y)
    sequence = signal.opens.cumsum()
    for path, own in zip(paths, events.T, strict=True):
        steps, is_up = jumps.steps[own != 0], own[own != 0] > 0
        if len(steps):
            following = np.repeat(
                np.arange(len(steps) + 1), np.diff(steps, prepend=0, append=n_steps)
            )
            last, coming = np.maximum(following - 1, 0), np.minimum(following, len(steps) - 1)
            is_known = (following > 0) & (sequence[steps[last]] == sequence)
            path[:] = np.where(is_known, is_up[last], ~is_up[coming])
    return paths
