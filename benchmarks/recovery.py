"""How often `fit_hmm`, with its defaults, finds the true number of states and the states.

python benchmarks/recovery.py [--problems 20] [--seed 0] [--separation 3] [--peer]
"""

import argparse
import logging
import time

import numpy as np
from scipy.optimize import linear_sum_assignment

import latens as lt

N_STEPS = 4000


def make_problem(rng, separation):
    """2 to 10 Gaussian states and 2 to 6 columns, whose units span twelve orders of magnitude."""
    k, d = int(rng.integers(2, 11)), int(rng.integers(2, 7))
    stay = rng.uniform(0.8, 0.98)
    transition = stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.full(k, 2.0), k)
    means = separation * rng.normal(size=(k, d))
    roots = rng.uniform(0.5, 1.5, (k, d, 1)) * np.eye(d)
    if rng.random() < 0.3:
        roots = roots + 0.4 * np.tril(rng.normal(size=(k, d, d)), -1)
    units = 10 ** rng.uniform(-6, 6, d)
    roots = units[:, None] * roots
    emission = lt.Gaussian(
        units * (means + 100 * rng.normal(size=d)), covariances=roots @ roots.swapaxes(1, 2)
    )
    truth = lt.HMM(np.full(k, 1 / k), transition, emission)
    return truth, truth.sample(N_STEPS, rng)


def agreement(found, true):
    table = np.zeros((found.max() + 1, true.max() + 1))
    np.add.at(table, (found, true), 1)
    return table[linear_sum_assignment(-table)].sum() / len(true)


def with_latens(y):
    model = lt.fit_hmm(y).model
    return model.n_states, model.viterbi(y).states


def with_hmmlearn(y):
    """A BIC sweep on standardised columns, the best that its users commonly do."""
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    y = (y - y.mean(0)) / y.std(0)
    options = {"n_iter": 100, "random_state": 0, "implementation": "scaling"}
    models = [GaussianHMM(k, "full", **options).fit(y) for k in range(1, 13)]
    best = min(
        (m for m in models if np.isclose(m.transmat_.sum(1), 1).all()), key=lambda m: m.bic(y)
    )
    return best.n_components, best.predict(y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--separation", type=float, default=3.0, help="spread of the means, in sd")
    parser.add_argument("--peer", action="store_true", help="also run hmmlearn")
    options = parser.parse_args()

    for learn in [with_latens, with_hmmlearn][: 1 + options.peer]:
        right, seconds = 0, 0.0
        for number in range(options.problems):
            rng = np.random.default_rng([options.seed, number])
            truth, sample = make_problem(rng, options.separation)
            started = time.perf_counter()
            n_states, states = learn(sample.observations)
            seconds += time.perf_counter() - started
            # Overlapping states mislead even the true model, which therefore sets the standard.
            standard = agreement(truth.viterbi(sample.observations).states, sample.states)
            score = agreement(states, sample.states)
            if n_states == truth.n_states and score >= standard - 0.02:
                right += 1
            else:
                print(
                    f"  problem {number}: {n_states} states for {truth.n_states}, "
                    f"{score:.1%} of steps right against {standard:.1%}"
                )
        print(
            f"{learn.__name__}: {right} of {options.problems},",
            f"{seconds / options.problems:.2f} s each",
        )


if __name__ == "__main__":
    main()
