"""Random models and data for the speed benchmark, made without latens or its peers."""

from dataclasses import dataclass

import numpy as np

N_SYMBOLS = 20


@dataclass(frozen=True)
class Shape:
    family: str
    n_states: int
    n_dims: int
    length: int
    n_sequences: int = 1
    left_to_right: bool = False

    def __str__(self):
        size = f"{self.n_sequences} x {self.length}" if self.n_sequences > 1 else self.length
        pattern = " left-to-right" if self.left_to_right else ""
        return f"{self.family} K={self.n_states} D={self.n_dims} T={size}{pattern}"


@dataclass(frozen=True)
class Problem:
    shape: Shape
    initial: np.ndarray
    transition: np.ndarray
    parameters: dict
    y: np.ndarray  # (sequences, length, dims)


def make_problem(shape, seed):
    rng = np.random.default_rng(seed)
    k, d = shape.n_states, shape.n_dims
    if shape.left_to_right:
        leave = min(0.5, k / shape.length)
        transition = (1 - leave) * np.eye(k) + leave * np.eye(k, k=1)
        transition[-1, -1] = 1
        initial = np.eye(k)[0]
    else:
        transition = 0.9 * np.eye(k) + 0.1 * rng.dirichlet(np.ones(k), k)
        initial = rng.dirichlet(np.ones(k))

    states = np.empty((shape.n_sequences, shape.length), int)
    uniforms = rng.random(states.shape)
    cumulative = transition.cumsum(1)[:, :-1]
    states[:, 0] = rng.choice(k, shape.n_sequences, p=initial)
    for t in range(1, shape.length):
        states[:, t] = (cumulative[states[:, t - 1]] <= uniforms[:, t, None]).sum(1)

    if shape.family == "gaussian":
        means, variances = 2 * rng.normal(size=(k, d)), rng.uniform(0.5, 1.5, (k, d))
        parameters = {"means": means, "variances": variances}
        y = rng.normal(means[states], np.sqrt(variances)[states])
    elif shape.family == "poisson":
        parameters = {"rates": rng.uniform(1, 30, (k, d))}
        y = rng.poisson(parameters["rates"][states])
    else:
        parameters = {"probs": rng.dirichlet(np.full(N_SYMBOLS, 0.5), k)}
        thresholds = parameters["probs"].cumsum(1)[:, :-1]
        y = (thresholds[states] <= rng.random((*states.shape, 1))).sum(-1, keepdims=True)
    return Problem(shape, initial, transition, parameters, y)


def headline_shapes(scale=1.0):
    def n(size):
        return int(size * scale)

    return [
        Shape("gaussian", 2, 1, n(500_000)),
        Shape("gaussian", 4, 1, n(500_000)),
        Shape("gaussian", 16, 8, n(100_000)),
        Shape("gaussian", 64, 8, n(30_000)),
        Shape("gaussian", 256, 8, n(8_000)),
        Shape("gaussian", 6, 3, 50, n(4_000)),
        Shape("gaussian", 128, 4, 20, n(1_000)),
        Shape("categorical", 3, 1, n(500_000)),
        Shape("categorical", 32, 1, n(60_000)),
        Shape("categorical", 200, 1, n(8_000)),
        Shape("categorical", 8, 1, 40, n(5_000)),
        Shape("poisson", 3, 1, n(300_000)),
        Shape("poisson", 24, 6, n(40_000)),
        Shape("poisson", 10, 2, 60, n(2_000)),
        Shape("gaussian", 8, 13, 60, n(2_000), left_to_right=True),
        Shape("gaussian", 5, 2, n(200_000), left_to_right=True),
        Shape("gaussian", 48, 4, n(30_000), left_to_right=True),
        Shape("categorical", 6, 1, 50, n(3_000), left_to_right=True),
    ]


def overhead_shapes():
    return [
        Shape("gaussian", 4, 1, 200),
        Shape("categorical", 3, 1, 200),
        Shape("poisson", 8, 2, 200),
        Shape("gaussian", 64, 8, 200),
    ]
