"""Peak memory of the log-likelihood and of smoothing, the working buffers included.

python benchmarks/memory.py
"""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
from problems import Shape, make_problem

import latens as lt


def peak_bytes(shape, verb):
    problem = make_problem(Shape(shape.family, shape.n_states, shape.n_dims, 2, 1), seed=0)
    k = shape.n_states
    transition = problem.transition
    if shape.left_to_right:
        transition = np.triu(np.tril(transition, 1))
        transition /= transition.sum(1, keepdims=True)
    model = lt.HMM(np.ones(k) / k, transition, lt.Gaussian(**problem.parameters))
    y = model.sample(shape.length, rng=0).observations
    # Loading the kernels is no part of the job. Another thread does it, and takes its buffers away.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(getattr(model, verb), y[:20]).result()
    tracemalloc.start()
    getattr(model, verb)(y)
    return tracemalloc.get_traced_memory()[1]


def main():
    print("| model and data | steps x states | log-likelihood | smoothing / its output |")
    print("|---|---|---|---|")
    sizes = [(2, 500_000), (16, 1_000_000), (16, 4_000_000), (64, 1_000_000), (250, 10_000)]
    shapes = [Shape("gaussian", k, 4, length) for k, length in sizes]
    shapes.append(Shape("gaussian", 6, 4, 200_000, left_to_right=True))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for shape in shapes:
            score, smooth = pool.map(peak_bytes, [shape] * 2, ["log_likelihood", "smooth"])
            output = 8 * shape.length * shape.n_states
            print(
                f"| {shape} | {output / 1e6:.0f} MB | {score / 1e6:.1f} MB |",
                f"{smooth / output:.2f} |",
            )


if __name__ == "__main__":
    main()
