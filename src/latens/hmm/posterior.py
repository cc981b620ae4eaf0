"""Quantities that follow from the filtered probabilities."""

import numpy as np

from latens.arrays import Array, Floats, Ints, log
from latens.emissions.base import as_columns
from latens.hmm.kernels import sampling
from latens.hmm.kernels.rings import SparseMax
from latens.hmm.trellis import Job

_BLOCK_ELEMENTS = 1 << 16
_UNDERFLOW_MATTERS = 1e200
"""How much later evidence must favour a state before underflow in its prediction shows."""


def pairwise_marginals(job: Job, log_filtered: Floats, smoothed: Floats) -> Floats:
    """P(i at t, j at t + 1 | all data) for each step t that has a successor."""
    chain = job.chain
    pattern, n_states = chain.pattern, chain.n_states
    moves = np.zeros((pattern.n_actions, n_states, n_states))
    moves[pattern.actions, pattern.sources, pattern.targets] = chain.moves
    steps = np.delete(np.arange(len(smoothed)), job.offsets[1:] - 1)
    pairs = np.empty((len(steps), n_states, n_states))
    block = max(1, _BLOCK_ELEMENTS // n_states**2)
    for first in range(0, len(steps), block):
        t, weights = steps[first : first + block], pairs[first : first + block]
        matrices = moves[job.actions[t + 1] if len(job.actions) else 0]
        # Each column, normalised, says where the chain came from, given where it went.
        np.multiply(np.exp(log_filtered[t, :, None]), matrices, out=weights)
        predicted = np.einsum("tij->tj", weights)
        if (smoothed[t + 1] > _UNDERFLOW_MATTERS * predicted).any():
            scores = log_filtered[t, :, None] + log(matrices)
            np.exp(scores - np.maximum(scores.max(1, keepdims=True), -1e308), out=weights)
            predicted = np.einsum("tij->tj", weights)
        weights *= (smoothed[t + 1] / np.where(predicted > 0, predicted, 1))[:, None, :]
    return pairs


def sample_paths(job: Job, log_filtered: Floats, n_paths: int, rng: np.random.Generator) -> Ints:
    ring = job.chain.ring(SparseMax)
    assert isinstance(ring, SparseMax)
    paths, weights = np.empty((n_paths, len(log_filtered)), np.int64), np.empty(ring.n_states + 1)
    for path in paths:
        uniforms = rng.random(len(path))
        sampling.sample_backwards(
            ring, job.offsets, job.actions, log_filtered, uniforms, weights, path
        )
    return paths


def residuals(job: Job, filtered: Floats, values: Array, rng: np.random.Generator) -> Floats:
    from scipy.special import ndtri

    chain, emission = job.chain, job.emission
    predicted = np.empty_like(filtered)
    for action in range(chain.pattern.n_actions):
        steps = job.actions[1:] == action if len(job.actions) else slice(None)
        predicted[1:][steps] = chain.step(filtered[:-1][steps], action)
    predicted[job.offsets[:-1]] = chain.initial

    scores = np.empty((len(values), emission.n_dims))
    for d, column in enumerate(as_columns(values, emission.n_dims).T):
        marginal = emission.marginal(d)
        numbers = marginal.as_numbers(column)
        filled = np.nan_to_num(numbers)
        below = (marginal.cdf(filled) * predicted).sum(1)
        if marginal.is_discrete:
            below -= rng.random(len(below)) * (
                below - (marginal.cdf(filled - 1) * predicted).sum(1)
            )
        scores[:, d] = np.where(np.isnan(numbers), np.nan, ndtri(below.clip(1e-15, 1 - 1e-15)))
    return scores
