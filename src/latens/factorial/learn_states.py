"""Guesses at the states under a model, from which mean field can start: lists of (T, K)."""

from collections.abc import Sequence

import numpy as np

from latens.arrays import Array, Floats
from latens.factorial.beam import Beam
from latens.factorial.blocks import BLOCK_STATES, Paths, choose_blocks, rivalry
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import whitener
from latens.factorial.learn_jumps import Jumps, find_cuts, nearest_sums, switched_paths
from latens.factorial.model import FactorialHMM
from latens.factorial.problem import Problem

_BEAM_WIDTH = 32
_MENDING_ROUNDS, _MOST_MENDED = 3, 5


def one_hot(paths: Array, sizes: Sequence[int] | None = None) -> list[Floats]:
    sizes = sizes or [2] * len(paths)
    return [np.eye(k).take(path.astype(int), 0) for k, path in zip(sizes, paths, strict=True)]


def _levels(model: FactorialHMM) -> Floats:
    return np.vstack([own[1:] - own[0] for own in model._means])


def by_unmixing(signal: Signal, model: FactorialHMM) -> list[Floats]:
    """Least squares gives each chain columns of its own, if there are enough to go round."""
    white, base = whitener(model.noise), model.offset + sum(own[0] for own in model._means)
    levels = _levels(model) @ white
    spread = np.linalg.inv(levels @ levels.T + 1e-3 * np.eye(len(levels)))
    amounts = (spread @ levels @ white.T @ (signal.filled - base).T).T
    probs, first = [], 0
    for k, initial, moves in zip(model.n_states, model.initial, model.transition, strict=True):
        own, first = slice(first, first + k - 1), first + k - 1
        alone = FactorialHMM([initial], [moves], [np.eye(k)[:, 1:]], spread.diagonal()[own])
        probs.append(alone.smooth(signal.sequences.replace(values=amounts[:, own])).probs[:, 0])
    return probs


def by_jumps(signal: Signal, model: FactorialHMM, jumps: Jumps) -> list[Floats]:
    """For binary chains."""
    paths = switched_paths(signal, jumps, _levels(model) @ whitener(jumps.noise))
    return one_hot(mended(signal, model, paths, jumps.noise))


def mended(signal: Signal, model: FactorialHMM, paths: Array, noise: Floats) -> Array:
    """Where binary `paths` (M, T) miss the data for a stretch, a few chains change together."""
    white, paths = whitener(noise), paths > 0
    y = (signal.filled - model.offset - sum(own[0] for own in model._means)) @ white
    atoms, n_dims = _levels(model) @ white, len(white)
    gram = atoms @ atoms.T
    apart = gram.diagonal() + gram.diagonal()[:, None] - 2 * abs(gram)
    faintest = np.where(np.eye(len(gram)), gram, apart).min()
    price = n_dims + 4 * np.log(2 * len(paths)) + 10
    for _ in range(_MENDING_ROUNDS):
        left = y - paths.T @ atoms
        starts = np.flatnonzero(find_cuts(left) | signal.opens)
        lengths = np.diff(starts, append=len(y))
        means = np.add.reduceat(left, starts) / lengths[:, None]
        misses = (means**2).sum(1)
        at = np.flatnonzero((misses * lengths > 2 * price) & (misses > faintest / 4))
        allowed = 1 - 2 * np.add.reduceat(paths, starts, 1, int)[:, at].T / lengths[at, None]
        # A chain that switches within a stretch may be wrong either way.
        allowed[abs(allowed) < 1] = 0
        changes, costs = np.zeros((len(starts), len(paths)), np.int8), misses[at] * 0.8
        for n in range(1, 1 + min(_MOST_MENDED, len(paths), n_dims)):
            signs = nearest_sums(means[at], atoms, n, allowed)
            own = ((means[at] - signs @ atoms) ** 2).sum(1) * 1.3**n + n * price / lengths[at]
            changes[at[own < costs]], costs = signs[own < costs], np.minimum(own, costs)
        if not changes.any():
            break
        paths = paths + np.repeat(changes.T, lengths, 1) > 0
    return paths.astype(np.int64)


def by_blocks(
    signal: Signal, model: FactorialHMM, paths: Array, rng: np.random.Generator
) -> list[Floats]:
    """The best `paths` (M, T) for a few similar chains at a time, given the rest."""
    problem = Problem(model, signal.sequences)
    own = Paths(problem, paths.copy().T)
    for block in choose_blocks(problem.sizes, rivalry(problem), BLOCK_STATES, rng):
        own.improve(block)
    return one_hot(own.states.T, model.n_states)


def by_beam(signal: Signal, model: FactorialHMM) -> list[Floats]:
    states, _ = Beam(Problem(model, signal.sequences), None, _BEAM_WIDTH).search()
    return one_hot(states.T, model.n_states)


def beam_cost(signal: Signal, sizes: Sequence[int]) -> float:
    """As `step_cost`."""
    return 1e-7 * len(signal.y) * (sum(sizes) - len(sizes)) * (signal.n_dims + 10)
