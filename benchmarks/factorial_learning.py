"""Learning factorial HMMs without labels: recovery, the inferred number, and cost at scale.

python benchmarks/factorial_learning.py [recovery] [number] [scale] [--seeds N] [--first SEED]
python benchmarks/factorial_learning.py mains --data FOLDER
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import latens as lt

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mixtures import f1, mixture

# Five binary sources over 3,000 steps, unless said otherwise.
PROBLEMS = {
    "8 columns": {"n_dims": 8},
    "4 columns": {},
    "2 columns": {"n_dims": 2, "noise": 0.15},
    "4 columns, all positive": {"levels": "positive", "noise": 0.2},
    "20 columns, all positive, noisy": {"n_dims": 20, "levels": "positive", "noise": 1},
    "1 column, levels 1 to 8": {"n_dims": 1, "levels": "ladder", "noise": 0.2},
    "1 column, levels 1 to 5": {"n_dims": 1, "levels": "even", "noise": 0.15},
    "4 columns, stays of 3 steps": {"stay": 3, "noise": 0.2},
    "4 columns, on 2 to 8% of the time": {"on": (0.02, 0.08), "stay": 10},
    "4 columns, 500 steps": {"n_steps": 500, "stay": 15},
    "4 columns, 3 chains of 3 states": {"n_chains": 3, "n_states": 3},
}


def table(*heads):
    print("\n| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed(y, *sizes, **options):
    began = time.process_time()
    return lt.fit_factorial(y, *sizes, **options), time.process_time() - began


def recovery(seeds):
    table("problem", "mean F1", "worst F1", "true model: mean", "worst", "seconds")
    for name, options in PROBLEMS.items():
        results = []
        for model, states, y in (mixture(seed, **options) for seed in seeds):
            fit, seconds = timed(y, model.n_chains, model.n_states)
            results.append([f1(states, fit.states), f1(states, model.smooth(y).states), seconds])
        found, known, seconds = np.transpose(results)
        scores = found.mean(), found.min(), known.mean(), known.min()
        row(name, *(f"{own:.3f}" for own in scores), f"{np.median(seconds):.2f}")


def number(seeds):
    table("problem", "five chains", "posterior of five", "mean F1", "runs disagree", "seconds")
    for name, options in list(PROBLEMS.items())[:-1]:
        results = []
        for _, states, y in (mixture(seed, **options) for seed in seeds):
            fit, seconds = timed(y, "auto")
            chance, warned = fit.n_chains_posterior.get(5, 0), bool(fit.draws.warnings)
            results.append([fit.n_chains == 5, chance, f1(states, fit.states), warned, seconds])
        right, chances, found, warned, seconds = np.transpose(results)
        counts = [f"{own.sum():.0f} of {len(own)}" for own in (right, warned)]
        means = f"{chances.mean():.2f}", f"{found.mean():.3f}"
        row(name, counts[0], *means, counts[1], f"{np.median(seconds):.1f}")


def scale(seeds):
    from latens.factorial.learn_data import Units
    from latens.factorial.learn_em import Climb, model_along
    from latens.factorial.learn_states import one_hot

    table("30 chains: columns", "steps", "F1", "seconds", "seconds a sweep", "peak MB")
    for n_dims, n_steps in ((30, 10_000), (30, 30_000), (8, 100_000), (30, 100_000)):
        _, states, y = mixture(seeds[0], 30, n_dims, n_steps, stay=100)
        fit, seconds = timed(y, 30)
        tracemalloc.start()
        lt.fit_factorial(y, 30)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        signal, probs = Units(y, "diagonal").signal, one_hot(fit.states.T)
        climb = Climb(signal, model_along(signal, signal.y, probs), False, probs)
        began = time.process_time()
        climb.step()
        sweep = f"{time.process_time() - began:.2f}"
        score = f"{f1(states, fit.states):.3f}"
        row(n_dims, f"{n_steps:,}", score, f"{seconds:.1f}", sweep, f"{peak:.0f}")


def mains(folder):
    """An appliance is on above 800 W, and is scored against the chain that suits it best."""
    table("month", "chains", "levels, W", "kettle F1", "dishwasher F1", "seconds")
    for file in sorted((folder / "household_power").glob("*.csv")):
        data = pd.read_csv(file)
        for n_chains in (4, "auto"):
            fit, seconds = timed(data["aggregate"], n_chains)
            levels = ", ".join(f"{own[1]:.0f}" for own in fit.model.means)
            truths = (data[[name]].to_numpy() > 800 for name in ("kettle", "dishwasher"))
            scores = (f"{f1(own.astype(int), fit.states, flips=False):.2f}" for own in truths)
            row(file.stem[-7:], n_chains, levels, *scores, f"{seconds:.0f}")


if __name__ == "__main__":
    parts = {"recovery": recovery, "number": number, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="the folder that holds household_power")
    arguments = parser.parse_args()
    if "mains" in arguments.parts and not arguments.data:
        parser.error("mains needs --data")
    parts["mains"] = lambda _: mains(arguments.data)
    warnings.simplefilter("ignore", lt.SamplingWarning)
    lt.fit_factorial(mixture(0, n_steps=200)[2], "auto", sweeps=4)
    for part in arguments.parts:
        parts[part](range(arguments.first, arguments.first + arguments.seeds))
