"""How often the 95% intervals hold the true parameters, over data simulated again and again.

python benchmarks/intervals.py [--repeats 300] [--steps 1000] [--seed 0]
"""

import argparse

import numpy as np

import latens as lt

STICKY = [[0.95, 0.05], [0.1, 0.9]]
SWAP = [[0, 1], [1, 0]]
LEVELS = lt.Gaussian([0, 2.5], [1, 2])
FULL = [[[1, 0.5], [0.5, 1]], [[2, -0.5], [-0.5, 1]]]

CASES = {
    "Gaussian": (STICKY, LEVELS),
    "Gaussian, full": (STICKY, lt.Gaussian([[0, 0], [2, 1]], covariances=FULL)),
    "Poisson": (STICKY, lt.Poisson([2, 7])),
    "categorical": (STICKY, lt.Categorical([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])),
    "mixture": (STICKY, lt.GaussianMixture([[0.4, 0.6]] * 2, [[-2, 2], [6, 10]], 1.0)),
    "autoregressive": (STICKY, lt.Autoregressive([0.7, -0.3], [0, 2], [1, 2])),
    "regression": (STICKY, lt.GaussianRegression([1, -1], [0, 2], [1, 2])),
    "Bernoulli regression": (
        STICKY,
        lt.BernoulliRegression([[[1.0]] * 3, [[-1.0]] * 3], [[-1] * 3, [1] * 3]),
    ),
    "Poisson regression": (STICKY, lt.PoissonRegression([0.3, -0.3], [0.5, 2])),
    "Student t": (STICKY, lt.StudentT([0, 4], [1, 2], dof=4)),
    "negative binomial": (STICKY, lt.NegativeBinomial([4, 25], [0.4, 0.2])),
    "gamma with zeros": (STICKY, lt.Gamma([1, 6], [2, 4], [0.1, 0.05])),
    "von Mises": (STICKY, lt.VonMises([0, 2], [4, 2])),
    "Bernoulli": (STICKY, lt.Bernoulli([[0.1, 0.2, 0.7], [0.8, 0.7, 0.2]])),
    "multinomial": (STICKY, lt.Multinomial([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]], 5)),
    "covariate in the transitions": (
        lt.LogisticTransition([[0, -2.5], [-2, 0]], [[0, 1], [-1, 0]]),
        LEVELS,
    ),
    "Poisson durations": (lt.SemiMarkov(SWAP, lt.Poisson([6, 12])), LEVELS),
}


def coverage(true, n_steps, repeats, rng):
    """The share of intervals that hold the truth, for each number that is learned."""
    hits, errors = [], 0
    for _ in range(repeats):
        x = rng.normal(size=n_steps) if true.covariates else None
        intervals = true.fit(true.sample(n_steps, rng, x).observations, x).intervals()
        # One sequence says next to nothing about the initial distribution.
        named = {name: own.values for name, own in true.learnable().items() if name != "initial"}
        truth = np.concatenate([values.ravel() for values in named.values()])
        lower, upper, error = (
            np.concatenate([table[name].ravel() for name in named])
            for table in (intervals.lower, intervals.upper, intervals.errors)
        )
        hits.append((lower <= truth) & (truth <= upper))
        errors = errors + np.nan_to_num(error)
    return np.mean(hits, axis=0)[errors > 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    print("| model | coverage | lowest and highest parameter |\n|---|---|---|")
    for name, (transition, emission) in CASES.items():
        shares = coverage(
            lt.HMM([0.5, 0.5], transition, emission), options.steps, options.repeats, rng
        )
        print(
            f"| {name} | {shares.mean():.1%} | {shares.min():.1%}, {shares.max():.1%} |", flush=True
        )


if __name__ == "__main__":
    main()
