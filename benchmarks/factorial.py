"""Factorial HMMs: speed against hmmlearn, the approximations' errors, and cost at scale.

python benchmarks/factorial.py [speed] [errors] [optima] [scale]
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from timing import measure

import latens as lt
from latens.errors import SamplingWarning
from latens.factorial import gibbs, mean_field
from latens.factorial.beam import Beam
from latens.factorial.blocks import climbed, likely_path
from latens.factorial.problem import Problem

# Chains, states, columns, noise deviation, chance of staying, and the range of the levels.
PROBLEMS = {
    "12 columns": (12, 2, 12, 0.5, 0.95, None),
    "quick chains": (12, 2, 12, 0.5, 0.6, None),
    "4 noisy columns": (12, 2, 4, 1.5, 0.95, None),
    "2 columns, 3 states": (7, 3, 2, 0.2, 0.97, None),
    "1 column": (12, 2, 1, 0.03, 0.99, (0.2, 3)),
    "similar levels": (12, 2, 1, 0.03, 0.99, (1, 1.5)),
    "similar and noisy": (12, 2, 1, 0.3, 0.98, (1, 1.5)),
}
STEPS, SEEDS = 1000, (11, 12, 13)


def make(n_chains, n_states, n_dims, deviation, stay, levels, seed=0):
    rng = np.random.default_rng(seed)
    moves = np.full((n_states, n_states), (1 - stay) / (n_states - 1))
    np.fill_diagonal(moves, stay)
    shape = n_chains, n_states, n_dims
    means = rng.normal(size=shape) if levels is None else rng.uniform(*levels, size=shape)
    means[:, 0] = 0
    initial = np.full((n_chains, n_states), 1 / n_states)
    return lt.FactorialHMM(initial, [moves] * n_chains, means, deviation**2)


def table(*heads):
    print("\n| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def speed():
    from hmmlearn.hmm import GaussianHMM

    model = make(6, 3, 4, 0.7, 0.95, None)
    flat, peers = model.flatten(), []
    for implementation in ("scaling", "log"):
        peers.append(peer := GaussianHMM(flat.n_states, implementation=implementation))
        peer.startprob_, peer.transmat_ = flat.initial, flat.transition
        peer.means_, peer.covars_ = flat.emission.means, flat.emission.variances
    short = model.sample(20, 0).observations
    peer = min(peers, key=lambda own: measure(partial(own.predict_proba, short))[1])
    ones = np.eye(3)[np.array(flat.states)]
    verbs = {
        "likelihood": (model.log_likelihood, peer.score, lambda a, b: abs(a / b - 1)),
        "smooth": (
            model.smooth,
            peer.predict_proba,
            lambda a, b: abs(a.probs - np.tensordot(b, ones, 1)).max(),
        ),
        "Viterbi": (
            model.viterbi,
            peer.predict,
            lambda a, b: (a.states != np.array(flat.states)[b]).mean(),
        ),
    }
    table(
        "Steps",
        "Verb",
        "latens, ms",
        f"hmmlearn ({peer.implementation}), ms",
        "Ratio",
        "Difference",
    )
    for n_steps in (20, 500, 10_000):
        y = model.sample(n_steps, 1).observations
        for name, (ours, theirs, gap) in verbs.items():
            (a, own), (b, other) = measure(partial(ours, y)), measure(partial(theirs, y))
            times = f"{own * 1e3:.3g}", f"{other * 1e3:.0f}", f"{other / own:.0f}x"
            row(f"{n_steps:,}", name, *times, f"{gap(a, b):.0e}")


def cases(settings):
    for seed in SEEDS:
        model = make(*settings, seed)
        yield model, model.sample(STEPS, seed).observations


def errors():
    """The mean total variation of a chain's marginal; then the score's error for each step."""
    rivals = {
        "Beam": ("filter", {"method": "beam"}),
        "Beam of 128": ("filter", {"method": "beam", "width": 128}),
        "Boyen-Koller": ("filter", {"method": "boyen-koller", "width": 4096}),
        "Two clusters": ("filter", {"clusters": "halves", "width": 4096}),
        "Gibbs": ("smooth", {"method": "gibbs"}),
        "Mean field": ("smooth", {"method": "mean-field"}),
    }
    table("Problem", *rivals, "Paths as good as Viterbi's")
    for name, settings in PROBLEMS.items():
        found, losses = {rival: [] for rival in rivals}, []
        for model, y in cases(settings):
            exact = {"filter": model.filter(y), "smooth": model.smooth(y)}
            for rival, (verb, options) in rivals.items():
                if "clusters" in options:
                    options = options | {"clusters": np.array_split(range(model.n_chains), 2)}
                own = getattr(model, verb)(y, **options)
                loss = (own.log_likelihood - exact[verb].log_likelihood) / STEPS
                found[rival].append((abs(own.probs - exact[verb].probs).sum(2).mean() / 2, loss))
            losses.append(model.viterbi(y).log_prob - model.viterbi(y, method="beam").log_prob)
        cells = ["{:.3f} ({:+.3f})".format(*np.mean(own, 0)) for own in found.values()]
        row(
            name,
            *cells,
            f"{(np.array(losses) < 1e-6).sum()} of {len(SEEDS)}, worst -{max(losses):.1f}",
        )


def optima():
    """How far mean field's bound ends below the log-likelihood, for each step, by its start."""

    def flat(problem, temperatures=()):
        field = mean_field.MeanField(problem)
        for temperature in temperatures:
            field.sweep(temperature)
        field.settle()
        return field

    def filtered(problem, improve=lambda _, path: path):
        found = problem.model.filter(problem.y, method="boyen-koller", width=128)
        return mean_field.solve(problem, improve(problem, found.states))

    starts = {
        "Flat": flat,
        "Annealed": partial(flat, temperatures=np.geomspace(1000, 1, 30)),
        "Boyen-Koller": filtered,
        "The same, block moves": partial(filtered, improve=climbed),
        "Beam, block moves": mean_field.solve,
    }
    table("Problem", *starts)
    for name, settings in PROBLEMS.items():
        gaps = [
            [model.log_likelihood(y) - start(Problem(model, y)).bound for start in starts.values()]
            for model, y in cases(settings)
        ]
        row(name, *(f"{gap:.3f}" for gap in np.mean(gaps, 0) / STEPS))


def scale():
    model, rng = make(30, 2, 30, 1.0, 0.98, None), np.random.default_rng(0)
    table("Steps", "Mean-field sweep, ms", "Gibbs sweep, ms", "Beam of 32, ms")
    for n_steps in (1000, 10_000, 100_000):
        sample = model.sample(n_steps, 1)
        problem = Problem(model, sample.observations)
        calls = [
            mean_field.MeanField(problem).sweep,
            partial(gibbs.sweep, problem, likely_path(problem, 32), rng),
            Beam(problem, None, 32).log_likelihood,
        ]
        row(f"{n_steps:,}", *(f"{measure(call)[1] * 1e3:.3g}" for call in calls))
    table("100,000 steps", "Method", "Seconds", "States wrong")
    for verb, method in (
        ("filter", "auto"),
        ("viterbi", "auto"),
        ("smooth", "auto"),
        ("smooth", "mean-field"),
    ):
        began = time.perf_counter()
        found = getattr(model, verb)(sample.observations, method=method)
        seconds, wrong = time.perf_counter() - began, (found.states != sample.states).mean()
        row(verb, found.method, f"{seconds:.1f}", f"{wrong:.3%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", SamplingWarning)
    parts = {part.__name__: part for part in (speed, errors, optima, scale)}
    for wanted in sys.argv[1:] or parts:
        parts[wanted]()
