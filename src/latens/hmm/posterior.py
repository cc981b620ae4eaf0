"""Quantities that follow from the messages of all steps."""

import heapq

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions import Emission
from latens.hmm.chain import Chain
from latens.hmm.kernels import sampling, stepping
from latens.hmm.kernels.rings import SparseMax
from latens.hmm.trellis import Job
from latens.sequences import Sequences


def owners_of(chain: Chain) -> Ints:
    return chain.states_of(np.arange(chain.n_states))


def pairwise_marginals(job: Job, log_filtered: Floats, smoothed: Floats) -> Floats:
    """P(i at t, j at t + 1 | all data) for each step t that has a successor."""
    chain, actions = job.chain.over(job.drivers)
    steps, n_states = (
        np.delete(np.arange(len(smoothed)), job.offsets[1:] - 1),
        job.emission.n_states,
    )
    pairs, work = np.zeros((len(steps), n_states, n_states)), np.empty((3, chain.n_states))
    messages = (log_filtered, smoothed, owners_of(chain))
    stepping.add_pairs(*chain.table, actions, steps, *messages, work, pairs)
    return pairs


def best_paths(job: Job, best_scores: Floats, n_paths: int) -> list[tuple[Ints, float]]:
    """The best paths, and how much each loses against the first.

    Read backwards, any other path follows a better one, takes one other state, and from there
    the best way again. So each path found offers its cheapest such turns to a heap.
    """
    (chain, actions), (n_steps, n_stages) = job.chain.over(job.drivers), best_scores.shape
    ring, ends = chain.ring(SparseMax), np.zeros(n_steps, bool)
    assert isinstance(ring, SparseMax)
    ends[job.offsets[1:] - 1] = True
    room = np.empty(n_stages + 1, np.int64), np.empty(n_stages + 1)
    found: list[tuple[Ints, float]] = []
    heap = [(0.0, -1, n_steps, 0)]
    while heap and len(found) < n_paths:
        loss, parent, turn, state = heapq.heappop(heap)
        path = found[parent][0].copy() if found else np.empty(n_steps, np.int64)
        path[turn : turn + 1] = state
        losses = np.full((turn, n_stages), np.inf)
        sampling.complete_path(ring, ends, actions, best_scores, *room, path, losses)
        wanted = min(n_paths - len(found), losses.size)
        cells = np.argpartition(losses, wanted - 1, axis=None)[:wanted] if turn else np.empty(0)
        for step, other in (divmod(int(cell), int(n_stages)) for cell in cells):
            if losses[step, other] < np.inf:
                heapq.heappush(heap, (loss + float(losses[step, other]), len(found), step, other))
        found.append((path, float(loss)))
        if len(heap) > 4 * n_paths:
            heap = heapq.nsmallest(n_paths, heap)
    return [(job.chain.states_of(path), loss) for path, loss in found]


def normal_scores(below: Floats, upto: Floats, rng: np.random.Generator) -> Floats:
    """Places in a distribution, spread at random over a value's own share, on a normal scale."""
    from scipy.special import ndtri

    places = upto - rng.random(upto.shape) * (upto - below)
    return np.asarray(ndtri(places.clip(1e-15, 1 - 1e-15)))


def residuals(
    emission: Emission, data: Sequences, predicted: Floats, rng: np.random.Generator
) -> Floats:
    scores = np.empty((data.n_steps, emission.n_dims))
    for d in range(emission.n_dims):
        below, upto = ((own * predicted).sum(1) for own in emission.cumulative(data, d))
        scores[:, d] = normal_scores(below, upto, rng)
    return scores
