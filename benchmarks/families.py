"""The time of an EM iteration for the richer models, and of a streaming step, beside the peers'.

python benchmarks/families.py [--scale 1] [--seed 0] [--only TEXT]
"""

import argparse
import itertools
import sys
from functools import partial

import family_peers
import numpy as np
from contenders import EM_ITERATIONS
from hmmlearn import hmm
from sklearn.base import clone
from timing import measure

import latens as lt
from latens import sklearn

N_INPUTS = 3
SIZES = [(3, 1, 200_000), (8, 4, 50_000), (24, 10, 10_000)]
"""States, columns and steps."""

SHORT = (3, 2, 500)
"""Here the overhead of calls rules. It is left out of the summary."""


def emissions(k, d, rng):
    means, sizes = 2 * rng.normal(size=(k, d)), rng.uniform(0.5, 1.5, (k, d))
    roots, slopes = rng.normal(size=(k, d, d)), rng.normal(size=(k, d, N_INPUTS))
    full = roots @ roots.mT / d + 0.5 * np.eye(d)
    centres = means[:, None] + rng.normal(size=(k, 3, d))
    return {
        "mixture of 3": lt.GaussianMixture(rng.dirichlet([5] * 3, k), centres, 1.0),
        "autoregressive": lt.Autoregressive(0.3 * roots / d**0.5, means, covariances=full),
        "regression": lt.GaussianRegression(slopes, means, covariances=full),
        "Bernoulli regression, 1 column": lt.BernoulliRegression(slopes[:, :1], means[:, :1] / 2),
        "Student t": lt.StudentT(means, covariances=full, dof=5),
        "gamma": lt.Gamma(np.exp(means / 2), 4 * sizes),
        "Bernoulli, 4 D columns": lt.Bernoulli(rng.uniform(0.1, 0.9, (k, 4 * d))),
        "multinomial, 4 D columns": lt.Multinomial(rng.dirichlet(np.full(4 * d, 2), k), 20),
        "Poisson regression": lt.PoissonRegression(slopes / 3, 1 + means / 3),
        "negative binomial": lt.NegativeBinomial(np.exp(2 + means / 2), sizes / 4),
        "von Mises": lt.VonMises(means, 4 * sizes),
    }


def models(k, d, rng):
    initial, mixing = np.full(k, 1 / k), rng.dirichlet(np.ones(k), k)
    for name, emission in emissions(k, d, rng).items():
        yield name, lt.HMM(initial, 0.9 * np.eye(k) + 0.1 * mixing, emission)
    gaussian, leaving = lt.Gaussian(2 * rng.normal(size=(k, d)), 1.0), 1 - np.eye(k)
    effects = rng.normal(size=(k, k, N_INPUTS)) * leaving[:, :, None] / 2
    driven = lt.LogisticTransition(-np.log(9 * k) * leaving, effects)
    yield "Gaussian, 3 covariates in the transitions", lt.HMM(initial, driven, gaussian)
    timed = lt.SemiMarkov(leaving / (k - 1), lt.Poisson(rng.uniform(5, 15, k)))
    yield "Gaussian, Poisson durations near 10", lt.HMM(initial, timed, gaussian)


def race(model, n_steps, rng):
    x = rng.normal(size=(n_steps, N_INPUTS)) if model.covariates else None
    y = model.sample(n_steps, rng, x).observations
    seconds = measure(lambda: model.fit(y, x, max_iter=EM_ITERATIONS, tol=0).log_likelihood)[1]
    cell, times = f"{1e3 * seconds / EM_ITERATIONS:.3g} ms", {}
    for peer in (family_peers.hmmlearn, family_peers.dynamax, family_peers.pomegranate):
        # pomegranate takes a Python step for each row, so it is timed on a part and scaled up.
        share = min(1, 1000 / n_steps) if peer is family_peers.pomegranate else 1
        rows = round(share * n_steps)
        part = y[:rows], None if x is None else x[:rows]
        if (run := peer(model, *part)) is None:
            continue
        ours = model.fit(*part, max_iter=1, prior=0).model.transition
        if peer is not family_peers.pomegranate and not np.allclose(run(1), ours, atol=1e-7):
            sys.exit(f"{model}: {peer.__name__} gives another answer")
        times[peer.__name__[0]] = measure(partial(run, EM_ITERATIONS))[1] / share
    leads = [
        f"{theirs / seconds:,.1f}x {name}"
        for name, theirs in sorted(times.items(), key=lambda pair: pair[1])
    ]
    return ", ".join([cell, *leads]), min(times.values(), default=np.nan) / seconds


def streaming(rng):
    k, transition = 8, 0.9 * np.eye(8) + 0.1 * rng.dirichlet(np.ones(8), 8)
    print("| 8 Gaussian states | step | with lag 10 | hmmlearn's score | ratio | largest error |")
    print("|---|---|---|---|---|---|")
    for d in (1, 8):
        model = lt.HMM(np.ones(k) / k, transition, lt.Gaussian(2 * rng.normal(size=(k, d)), 1.0))
        y = model.sample(2000, rng).observations
        peer = hmm.GaussianHMM(k, implementation="scaling")
        peer.startprob_, peer.transmat_, peer.n_features = model.initial, transition, d
        peer.means_, peer.covars_ = model.emission.means, model.emission.variances

        def follow(lag, model=model, y=y):
            tracker = lt.Tracker(model, lag)
            return [tracker.step(reading).probs for reading in y]

        (probs, plain), (_, lagged) = (measure(partial(follow, lag)) for lag in (0, 10))
        theirs = measure(lambda peer=peer, y=y: [peer.score(row) for row in y[:, None]])[1]
        times = " | ".join(f"{1e6 * own / len(y):.1f} µs" for own in (plain, lagged, theirs))
        error = abs(probs - model.filter(y).probs).max()
        print(f"| {d} columns | {times} | {theirs / plain:.1f}x | {error:.0e} |")


def estimators(rng):
    print(
        "| `GaussianHMM` | default fit, and its gain in log-likelihood | ten iterations | predict |"
    )
    print("|---|---|---|---|")
    for k, d, n in [(2, 1, 200), (8, 8, 20_000), (4, 3, 200_000)]:
        transition = 0.9 * np.eye(k) + 0.1 * rng.dirichlet(np.ones(k), k)
        true = lt.HMM(np.ones(k) / k, transition, lt.Gaussian(2 * rng.normal(size=(k, d)), 1.0))
        y, times, scores = true.sample(n, rng).observations, [], []
        for module in (sklearn, hmm):
            peer = module.GaussianHMM(k, implementation="scaling", random_state=0)
            cold = measure(lambda peer=peer, y=y: clone(peer).fit(y).transmat_)[1]
            scores.append(peer.fit(y).score(y))
            peer = module.GaussianHMM(k, implementation="scaling", init_params="", tol=-np.inf)
            peer.startprob_, peer.transmat_ = true.initial, transition
            peer.means_, peer.covars_ = true.emission.means, true.emission.variances
            warm = measure(lambda peer=peer, y=y: peer.fit(y).transmat_)[1]
            times.append([cold, warm, measure(partial(peer.predict, y))[1]])
        cells = [f"{1e3 * a:.3g} ms, {b / a:.1f}x" for a, b in zip(*times, strict=True)]
        cells[0] += f", {scores[0] - scores[1]:+,.0f}"
        print(f"| K={k} D={d} T={n} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="keep the rows whose name holds this text")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    sizes = [(k, d, round(n * options.scale)) for k, d, n in SIZES] + [SHORT]
    print("latens' time, and its lead over d dynamax, h hmmlearn and p pomegranate.\n")
    print("| model | " + " | ".join(f"K={k} D={d} T={n}" for k, d, n in sizes) + " |")
    print("|---" * (1 + len(sizes)) + "|")
    leads = []
    for row in zip(*(list(models(k, d, rng)) for k, d, _ in sizes), strict=True):
        if options.only in row[0][0]:
            results = [
                race(model, size[2], rng) for (_, model), size in zip(row, sizes, strict=True)
            ]
            print(f"| {row[0][0]} | {' | '.join(cell for cell, _ in results)} |", flush=True)
            leads += itertools.filterfalse(np.isnan, (lead for _, lead in results[:-1]))
    if leads:
        print(f"\nGeometric mean {np.exp(np.log(leads).mean()):.1f}x, least {min(leads):.1f}x.")
    print()
    streaming(rng)
    print()
    estimators(rng)


if __name__ == "__main__":
    main()
