"""Random models, awkward on purpose, and the small fixed ones that many tests share."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import latens as lt

FAMILIES = ["diagonal", "spherical", "full", "tied", "poisson", "categorical", "product"]
PATTERNS = ["dense", "sticky", "holes", "left-to-right", "ring", "sparse", "actions"]
STICKY = [[0.9, 0.1], [0.1, 0.9]]


def sticky(emission):
    return lt.HMM([0.5, 0.5], STICKY, emission)


def two_levels():
    states = np.repeat([0, 1, 0, 1], 50)
    return states, 5 * states + np.random.default_rng(0).normal(size=200)


def random_emission(family, k, rng, spread=2.0):
    d = int(rng.integers(2, 4))
    means, roots = spread * rng.normal(size=(k, d)), rng.normal(size=(k, d, d))
    covariances = roots @ roots.swapaxes(1, 2) / d + 0.3 * np.eye(d)
    match family:
        case "diagonal":
            return lt.Gaussian(means, rng.uniform(0.3, 2, (k, d)))
        case "spherical":
            return lt.Gaussian(means, rng.uniform(0.3, 2, k))
        case "full":
            return lt.Gaussian(means, covariances=covariances)
        case "tied":
            return lt.Gaussian(means, covariances=covariances[0])
        case "poisson":
            return lt.Poisson(rng.uniform(0, 6 * spread, (k, d)) * (rng.random((k, d)) > 0.1))
        case "categorical":
            return lt.Categorical(with_zeros(rng.dirichlet(np.ones(5), k), 0.15, rng), "abcde")
    return lt.Product([random_emission(f, k, rng) for f in ("full", "categorical", "poisson")])


def with_zeros(probs, share, rng):
    kept = probs * ((rng.random(probs.shape) > share) | (probs == probs.max(-1, keepdims=True)))
    return kept / kept.sum(-1, keepdims=True)


def random_model(family, pattern, k, rng, spread=2.0):
    initial, transition = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    match pattern:
        case "sticky":
            transition = 0.97 * np.eye(k) + 0.03 * transition
        case "holes":
            initial, transition = with_zeros(initial, 0.5, rng), with_zeros(transition, 0.4, rng)
        case "left-to-right":
            initial, transition = np.eye(k)[0], 0.98 * np.eye(k) + 0.02 * np.eye(k, k=1)
            transition[-1, -1] = 1
        case "ring":
            transition = 0.8 * np.eye(k) + 0.2 * np.roll(np.eye(k), 1, axis=1)
        case "sparse":
            transition = sparse.csr_array(with_zeros(transition, 1 - 1.5 / k, rng))
        case "actions":
            transition = [transition, with_zeros(rng.dirichlet(np.ones(k), k), 0.5, rng), np.eye(k)]
    return lt.HMM(initial, transition, random_emission(family, k, rng, spread))


def random_data(model, n_steps, rng, gaps=0.1):
    """Observations with gaps, and the actions if the model has any."""
    actions = rng.integers(3, size=n_steps) if model.actions else None
    y = model.sample(n_steps, rng, actions).observations
    y = y.astype(object if y.dtype.kind in "UO" else float)
    y[rng.random(y.shape) < gaps] = None
    return y, actions


def agreement(found, true):
    """The share of steps on which two labellings agree, after the best renaming."""
    table = np.zeros((found.max() + 1, true.max() + 1))
    np.add.at(table, (found, true), 1)
    return table[linear_sum_assignment(-table)].sum() / len(true)
