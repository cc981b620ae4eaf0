"""Synthetic mixtures of sources, and the F1 of a separation. A benchmark uses these too."""

from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

import latens as lt


def mixture(
    seed,
    n_chains=5,
    n_dims=4,
    n_steps=3000,
    *,
    levels="normal",
    noise=0.3,
    stay=30,
    on=(0.2, 0.5),
    n_states=2,
):
    """A model, its states and its signal. A source stays for about `stay` steps, and its share
    of the time is in the range `on`. `noise` is a standard deviation."""
    rng, k = np.random.default_rng(seed), n_states
    initial, transition, means = [], [], []
    for m in range(n_chains):
        leaving, share = 1 / (stay * rng.uniform(0.6, 1.6)), rng.uniform(*on)
        if k == 2:
            off = min(leaving, 1 - share)
            up = off * share / (1 - share)
            initial.append([1 - share, share])
            transition.append([[1 - up, up], [off, 1 - off]])
        else:
            initial.append(np.full(k, 1 / k))
            transition.append(np.where(np.eye(k), 1 - leaving, leaving / (k - 1)))
        shape, steps = (k - 1, n_dims), np.arange(1, k)[:, None] ** 1.2 * np.ones(n_dims)
        own = {
            "normal": rng.normal(size=shape),
            "positive": rng.uniform(0.2, 1.5, shape),
            "ladder": 1.7**m * rng.uniform(0.9, 1.1, shape) * steps,
            "even": (1 + m + rng.uniform(-0.3, 0.3, shape)) * steps,
        }[levels]
        means.append(np.vstack([np.zeros(n_dims), own]))
    model = lt.FactorialHMM(initial, transition, means, noise**2)
    sample = model.sample(n_steps, rng)
    return model, sample.states, sample.observations


def f1(true, found, flips=True):
    """The mean over the true sources, matched one to one with chains. With `flips`, a chain's
    states may come in any order."""
    k, best = max(2, true.max() + 1), 0
    wanted = np.concatenate([true == state for state in range(1, k)]).astype(np.float32)
    for order in permutations(range(k)) if flips else [range(k)]:
        got = np.concatenate([found == state for state in order[1:]]).astype(np.float32)
        sizes = wanted.sum(0)[:, None] + got.sum(0)
        best = np.maximum(best, 2 * (wanted.T @ got) / np.maximum(sizes, 1))
    return float(best[linear_sum_assignment(-best)].sum() / true.shape[1])
