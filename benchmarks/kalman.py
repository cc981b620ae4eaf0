"""Kalman filters side by side: the answers must agree, and the times are compared.

python benchmarks/kalman.py [--scale 1] [--seed 0] [--only TEXT] [--alone]
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from timing import measure, print_summary

import latens as lt

TASKS = ("log-likelihood", "filter", "smooth")
GAPS = {"none": (0, 0), "rows": (0.1, 0), "cells": (0, 0.1)}
"""The shares of whole rows and of single values that are missing."""


class Shape(NamedTuple):
    n: int
    p: int
    n_series: int
    n_steps: int
    gaps: str
    kind: str = ""

    def __str__(self):
        length = f"{self.n_series:,} x " * (self.n_series > 1) + f"{self.n_steps:,}"
        return f"{self.kind} n={self.n} p={self.p} T={length}, gaps: {self.gaps}".strip()


def headline_shapes(scale):
    sizes = [(2, 1, 1, 100_000), (4, 2, 1, 50_000), (8, 4, 1, 20_000), (16, 4, 1, 10_000)]
    sizes += [(32, 2, 1, 5_000), (32, 16, 1, 5_000), (2, 1, 1_000, 200), (8, 2, 200, 200)]
    return [
        Shape(n, p, n_series, int(scale * n_steps), gaps)
        for n, p, n_series, n_steps in sizes
        for gaps in GAPS
        if p > 1 or gaps != "cells"
    ]


def short_shapes():
    sizes = [(2, 1, 1, 200), (8, 4, 1, 200), (32, 8, 1, 200), (2, 1, 1_000, 50)]
    return [Shape(*size, gaps) for size in sizes for gaps in ("none", "rows")]


def structured_shapes():
    """A trend with a season of n - 1 steps, and autoregressions that are seen without noise."""
    kinds = [("seasonal", 13), ("seasonal", 25), ("autoregressive", 4), ("autoregressive", 32)]
    return [Shape(n, 1, 1, 5_000, gaps, kind) for kind, n in kinds for gaps in ("none", "rows")]


def structured_model(kind, n):
    if kind == "autoregressive":
        moves = np.vstack([np.full(n, 0.8 / n), np.eye(n - 1, n)])
        return lt.LinearGaussian(moves, np.eye(n)[0], np.eye(n)[0], 0, 0, 1)
    moves = np.eye(n, k=-1)
    moves[:3], moves[2, 2:], moves[0, :2], moves[1, 1] = 0, -1, 1, 1
    noise = np.pad([1, 0.01, 0.1], (0, n - 3))
    return lt.LinearGaussian(moves, noise, np.pad([1, 0, 1], (0, n - 3)), 1, 0, 1e3)


def make_problem(shape, seed):
    """Matrices are dense, but in the special kinds. Each series has gaps of its own."""
    rng, n, p = np.random.default_rng(seed), shape.n, shape.p

    def covariance(size):
        root = rng.normal(size=(2 * size, size))
        return root.T @ root / len(root)

    moves = 0.95 * np.linalg.qr(rng.normal(size=(n, n)))[0]
    parts = (moves, covariance(n) / 10, rng.normal(size=(p, n)), covariance(p))
    model = lt.LinearGaussian(*parts, np.zeros(n), np.eye(n))
    model = structured_model(shape.kind, n) if shape.kind else model
    y = np.array([model.sample(shape.n_steps, rng).observations for _ in range(shape.n_series)])
    rows, cells = GAPS[shape.gaps]
    y[(rng.random((*y.shape[:2], 1)) < rows) | (rng.random(y.shape) < cells)] = np.nan
    return model, y


def latens_tasks(model, y):
    """Covariances are asked for, as the peers always give them."""
    data = lt.Sequences(y) if len(y) > 1 else y[0]

    def moments(result):
        return result.means, result.covariances

    return {
        "log-likelihood": lambda: (model.log_likelihood(data),),
        "filter": lambda: moments(model.filter(data)),
        "smooth": lambda: moments(model.smooth(data)),
    }


def agree(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return all(np.allclose(a, np.reshape(b, np.shape(a)), rtol=1e-6, atol=1e-6) for a, b in pairs)


def race(shape, seed, is_alone):
    """For each task: latens' time, and the times of the peers that agree."""
    model, y = make_problem(shape, seed)
    ours, peers = latens_tasks(model, y), {}
    if not is_alone:
        from kalman_peers import peers_for

        peers = peers_for(model, y)
    for task in TASKS:
        (answer, seconds), right = measure(ours[task]), {}
        for name, tasks in peers.items():
            theirs, their_seconds = measure(tasks[task])
            if agree(answer, theirs):
                right[name] = their_seconds
            else:
                print(f"{shape}, {task}: {name} gives another answer", file=sys.stderr)
        if peers and not right:
            sys.exit(f"{shape}, {task}: no peer agrees with latens")
        yield seconds, right


def table(shapes, seed, is_alone):
    print(f"| model and data | {' | '.join(TASKS)} |\n|---|---|---|---|")
    ratios = []
    for shape in shapes:
        cells = []
        for seconds, right in race(shape, seed, is_alone):
            cells.append(f"{1e3 * seconds:.3g} ms")
            if right:
                fastest = min(right, key=right.get)
                ratios.append(right[fastest] / seconds)
                cells[-1] += f", {ratios[-1]:.1f}x {fastest}"
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)
    print_summary(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="keep the rows whose name holds this text")
    parser.add_argument("--alone", action="store_true", help="time latens only")
    options = parser.parse_args()
    print("latens' time and its lead over the fastest peer that agrees: s statsmodels, su its")
    print("univariate method, d dynamax, k simdkalman.\n")
    for shapes in (headline_shapes(options.scale), short_shapes(), structured_shapes()):
        table([s for s in shapes if options.only in str(s)], options.seed, options.alone)


if __name__ == "__main__":
    main()
