"""Starting points for EM: clusterings, and a fitted model with one state more or one fewer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints

_SAMPLE_ROWS = 2000
_MOST_SPLIT_STATES = 10
_MOST_MERGES = 5


class Start(NamedTuple):
    weights: Floats
    """How much of each step belongs to each state, (T, K)."""
    transitions: Floats
    """(actions, K, K)"""


def standardised(features: Floats) -> Floats:
    """Columns of mean 0 and variance 1, with 0 in the gaps and without constant ones."""
    seen = ~np.isnan(features)
    counts = np.maximum(seen.sum(0), 1)
    first = np.nan_to_num(features[seen.argmax(0), np.arange(features.shape[1])])
    shifted = np.where(seen, features - first, 0.0)
    centred = np.where(seen, shifted - shifted.sum(0) / counts, 0.0)
    sizes = np.sqrt((centred**2).sum(0) / counts)
    if not sizes.any():
        return centred[:, :1]
    return np.asarray(centred[:, sizes > 0] / sizes[sizes > 0])


def smoothed(values: Floats, reach: int) -> Floats:
    """Moving averages over `reach` rows on either side."""
    sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
    rows = np.arange(len(values))
    first, stop = np.maximum(rows - reach, 0), np.minimum(rows + reach + 1, len(values))
    return np.asarray(((sums[stop] - sums[first]).T / (stop - first)).T)


def _random_reach(n_rows: int, rng: np.random.Generator) -> int:
    """Any scale from a few steps to a twentieth of the data is as likely as any other."""
    return int(np.exp(rng.uniform(np.log(2), np.log(max(3, min(n_rows / 20, 500))))))


def _nearest(points: Floats, centres: Floats) -> Ints:
    return np.asarray(((centres**2).sum(1) - 2 * points @ centres.T).argmin(1))


def _k_means(points: Floats, n_clusters: int, rng: np.random.Generator) -> Ints:
    sample = points[rng.choice(len(points), min(len(points), _SAMPLE_ROWS), replace=False)]
    squares = (sample**2).sum(1)

    def distances(rows: Array) -> Floats:
        return np.asarray(squares[rows, None] - 2 * sample[rows] @ sample.T + squares).clip(0)

    # Greedy k-means++: of a few far points, take the one that covers most.
    chosen = [int(rng.integers(len(sample)))]
    nearest = distances(np.array(chosen))[0]
    while len(chosen) < n_clusters:
        cumulative = nearest.cumsum()
        trials = cumulative.searchsorted(rng.random(4) * cumulative[-1])
        covered = np.minimum(distances(trials), nearest)
        best = covered.sum(1).argmin()
        chosen.append(int(trials[best]))
        nearest = covered[best]
    centres = sample[chosen]
    for _ in range(4):
        members = _nearest(sample, centres) == np.arange(n_clusters)[:, None]
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ sample / np.maximum(sizes, 1), centres)
    return _nearest(points, centres)


def clusterings(
    features: Floats, n_states: int, n_actions: int, count: int, rng: np.random.Generator
) -> Iterator[Start]:
    """k-means on the steps: in units of their noise, as they are, averaged over time, and
    together with their neighbours, which tells apart states that switch fast."""
    jitter = np.sqrt((np.diff(features, axis=0, append=0) ** 2).mean(0))
    in_noise_units = features / np.where(jitter > 0, jitter, 1)
    for number in range(count):
        points, variant = in_noise_units, number % 4
        if variant == 1:
            points = features
        elif variant == 2:
            points = smoothed(points, _random_reach(len(points) // n_states, rng))
        elif variant == 3:
            points = np.hstack([np.roll(points, 1, 0), points, np.roll(points, -1, 0)])
        yield from_labels(_k_means(points, n_states, rng), n_states, n_actions)


def scatterings(
    n_rows: int, n_states: int, n_actions: int, count: int, rng: np.random.Generator
) -> Iterator[Start]:
    """Stretches of time dealt to the states at random. Lines that cross form no clusters."""
    for _ in range(count):
        n_stretches = max(n_states, n_rows // (2 * _random_reach(n_rows, rng)))
        stretches = np.sort(rng.integers(n_stretches, size=n_rows))
        labels = (rng.permutation(n_stretches) % n_states)[stretches]
        yield from_labels(labels, n_states, n_actions)


def segmentations(
    progress: Floats, n_states: int, n_actions: int, count: int, rng: np.random.Generator
) -> Iterator[Start]:
    """Every sequence cut in the same proportions: equal ones first, and then random ones."""
    for number in range(count):
        shares = (
            rng.dirichlet(np.full(n_states, 3.0)) if number else np.full(n_states, 1 / n_states)
        )
        yield from_labels(shares.cumsum()[:-1].searchsorted(progress), n_states, n_actions)


def from_labels(labels: Ints, n_states: int, n_actions: int) -> Start:
    pairs = np.bincount(labels[:-1] * n_states + labels[1:], minlength=n_states**2)
    moves = pairs.reshape(n_states, n_states) + 1 / n_states
    transitions = np.tile(moves / moves.sum(1, keepdims=True), (n_actions, 1, 1))
    return Start(np.eye(n_states)[labels], transitions)


def _slowest_direction(points: Floats) -> Floats:
    """The points' coordinate that best predicts its own next value: where states hide."""
    lagged = points[:-1].T @ points[1:]
    values, vectors = np.linalg.eigh(lagged + lagged.T)
    return np.asarray(points @ vectors[:, abs(values).argmax()])


def _best_cut(values: Floats) -> Array:
    """The two groups of numbers with the least variance within."""
    ordered = np.sort(values)
    sizes = np.arange(1, len(values))
    between = (ordered - ordered.mean()).cumsum()[:-1] ** 2 / (sizes * (len(values) - sizes))
    return np.asarray(values > ordered[between.argmax()])


def divisions(features: Floats, rng: np.random.Generator) -> Iterator[Array]:
    """Masks that cut rows in two: by level, by slow changes of level or spread, and by outliers."""
    points = standardised(features)
    slow = _slowest_direction(np.hstack([points, standardised(abs(points))]))
    distances = (points**2).sum(1)
    for leaving in (
        _best_cut(_slowest_direction(points)),
        _best_cut(smoothed(slow, _random_reach(len(points), rng))),
        _best_cut(distances) if rng.random() < 0.5 else _k_means(points, 2, rng) > 0,
    ):
        if 0 < leaving.sum() < len(points):
            yield leaving


def splits(
    features: Floats, weights: Floats, transitions: Floats, rng: np.random.Generator
) -> Iterator[Start]:
    """Each state cut in two, in each of its `divisions`."""
    labels = weights.argmax(1)
    for state in rng.permutation(weights.shape[1])[:_MOST_SPLIT_STATES].tolist():
        rows = np.flatnonzero(labels == state)
        for leaving in divisions(features[rows], rng) if len(rows) > 1 else ():
            yield _split(weights, transitions, state, rows, leaving)


def _split(weights: Floats, transitions: Floats, state: int, rows: Ints, leaving: Array) -> Start:
    share = leaving.mean()
    # Steps that are mostly another state's stay with the larger half, or are shared.
    moved = np.full(len(weights), share if 0.1 < share < 0.9 else round(share))
    moved[rows] = leaving
    weights = np.column_stack([weights, weights[:, state] * moved])
    weights[:, state] -= weights[:, -1]

    order = np.append(np.arange(weights.shape[1] - 1), state)
    transitions, pair = transitions[:, order][:, :, order], np.array([state, len(order) - 1])
    shares = np.tile([1 - share, share], (len(order), 1))
    within = np.bincount(2 * leaving[:-1] + leaving[1:], minlength=4).reshape(2, 2) + 0.5
    shares[pair] = within / within.sum(1, keepdims=True)
    transitions[:, :, pair] *= shares
    return Start(weights, transitions)


def merges(weights: Floats, transitions: Floats, log_densities: Floats) -> Iterator[Start]:
    """The pairs of states of which one explains the other's steps best, made one."""
    n_states = weights.shape[1]
    explained = weights.T @ np.maximum(log_densities, -1e100)
    losses = explained.diagonal()[:, None] - explained
    losses = np.minimum(losses, losses.T)
    kept, dropped = np.triu_indices(n_states, 1)
    occupancy = weights.sum(0) + 1e-9
    for pair in np.argsort(losses[kept, dropped], kind="stable")[:_MOST_MERGES]:
        joining = np.eye(n_states)
        joining[dropped[pair], kept[pair]] = 1
        joining = np.delete(joining, dropped[pair], axis=1)
        moves = joining.T @ (occupancy[:, None] * transitions) @ joining
        yield Start(weights @ joining, moves / moves.sum(2, keepdims=True))
