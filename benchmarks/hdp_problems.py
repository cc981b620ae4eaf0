"""Series with known states, for judging the HDP-HMM."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import latens as lt

KINDS = (
    "plane",
    "line",
    "correlated",
    "fast",
    "uneven",
    "poisson",
    "categorical",
    "autoregressive",
)


def hamming(states, truth):
    """The share of steps that differ, under the best one-to-one matching of states."""
    overlaps = np.zeros((states.max() + 1, truth.max() + 1))
    np.add.at(overlaps, (states, truth), 1)
    return 1 - overlaps[linear_sum_assignment(overlaps, maximize=True)].sum() / len(truth)


def _apart(n_points, n_dims, gap, rng):
    """Random points, no two of them closer than `gap`."""
    points, size = [], gap * n_points ** (1 / n_dims) / 2
    while len(points) < n_points:
        point, size = rng.uniform(-size, size, n_dims), size * 1.002
        if all(np.linalg.norm(point - other) >= gap for other in points):
            points.append(point)
    return np.array(points)


def _emission(kind, n_states, rng):
    if kind == "poisson":
        roots = _apart(n_states, 4, 1.8, rng)
        return lt.Poisson((roots - roots.min() + 0.5) ** 2)
    if kind == "categorical":
        probs = rng.dirichlet(np.full(3 * n_states, 0.2), n_states)
        return lt.Categorical(0.5 * probs + 0.5 * np.repeat(np.eye(n_states), 3, 1) / 3)
    if kind == "autoregressive":
        turns = np.linalg.qr(rng.normal(size=(n_states, 3, 3)))[0]
        return lt.Autoregressive(0.85 * turns, 0.5 * rng.normal(size=(n_states, 3)), variances=1.0)
    if kind == "correlated":
        roots = rng.normal(size=(n_states, 6, 8)) / 8**0.5
        return lt.Gaussian(_apart(n_states, 6, 2.0, rng), covariances=roots @ roots.mT)
    means = _apart(n_states, 1 if kind == "line" else 2, 6.0 if kind == "fast" else 3.0, rng)
    deviations = rng.uniform(0.3, 1.2, means.shape) if kind == "uneven" else np.ones(means.shape)
    return lt.Gaussian(means, deviations**2)


def problem(kind, n_states, n_steps, rng):
    """A model, a sample that visits each of its states, and the name of its family."""
    stays = np.full(n_states, {"fast": 0.3, "categorical": 0.99}.get(kind, 0.97))
    stays = rng.uniform(0.88, 0.99, n_states) if kind == "uneven" else stays
    moves = rng.dirichlet(np.ones(n_states), n_states) * (1 - np.eye(n_states))
    transition = np.diag(stays) + (1 - stays[:, None]) * moves / moves.sum(1, keepdims=True)
    model = lt.HMM(np.full(n_states, 1 / n_states), transition, _emission(kind, n_states, rng))
    while True:
        sample = model.sample(n_steps, rng)
        if np.bincount(sample.states, minlength=n_states).min() >= n_steps / n_states / 20:
            return model, sample, kind if kind in KINDS[-3:] else "gaussian"
