"""How well the HDP-HMM segments, by either method, with its defaults.

python benchmarks/hdp.py synthetic [--seeds 10] [--first-seed 0]
python benchmarks/hdp.py mocap --data DATA_FOLDER
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from hdp_problems import KINDS, hamming, problem

import latens as lt

METHODS = ("gibbs", "variational")
SIZES = (3, 6, 10, 15, 20)
STEPS_PER_STATE = 500


def timed(*given, **options):
    began = time.perf_counter()
    return lt.fit_hdp_hmm(*given, **options), time.perf_counter() - began


def synthetic(seeds):
    """Each seed has its own model and data, and the sizes take turns."""
    print("| Data | Method | True number | and Hamming < 0.02 | True model < 0.02 ", end="")
    print("| Median Hamming | Warned | Seconds |")
    print("|---" * 8 + "|")
    for kind in KINDS:
        rows = {method: [] for method in METHODS}
        for seed in seeds:
            size = SIZES[seed % len(SIZES)]
            truth, sample, name = problem(
                kind, size, STEPS_PER_STATE * size, np.random.default_rng(seed)
            )
            best = hamming(truth.smooth(sample.observations).states, sample.states)
            for method in METHODS:
                fit, seconds = timed(sample.observations, name, seed, method=method)
                miss = hamming(fit.states, sample.states)
                rows[method].append((fit.n_states == size, miss, best, not fit.converged, seconds))
        for method, own in rows.items():
            right, misses, bests, warned, seconds = map(np.array, zip(*own, strict=True))
            counts = (right, right & (misses < 0.02), bests < 0.02)
            print(
                f"| {kind} | {method} | {' | '.join(f'{n.sum()}/{len(n)}' for n in counts)} | "
                f"{np.median(misses):.4f} | {warned.sum()} | {np.median(seconds):.1f} |",
                flush=True,
            )


def mocap(folder, seeds, weight):
    table = pd.read_csv(folder / "mocap6" / "mocap6.csv")
    truth = pd.factorize(table.pop("action"))[0]
    y = lt.Sequences.from_frame(table.drop(columns="tstep_id"), by="seq_id")
    print("| Method | Median Hamming | Best | Worst | States | Median seconds | Most seconds |")
    print("|---" * 7 + "|")
    for method in METHODS:
        runs = [timed(y, "autoregressive", seed, method=method, weight=weight) for seed in seeds]
        misses = [hamming(fit.states, truth) for fit, _ in runs]
        sizes, seconds = [fit.n_states for fit, _ in runs], [own for _, own in runs]
        print(
            f"| {method} | {np.median(misses):.3f} | {min(misses):.3f} | {max(misses):.3f} | "
            f"{min(sizes)} to {max(sizes)} | {np.median(seconds):.1f} | {max(seconds):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=["synthetic", "mocap"])
    parser.add_argument("--data", type=Path, help="the folder that holds mocap6")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--weight", type=float, help="for mocap, in place of 'auto'")
    asked = parser.parse_args()
    warnings.simplefilter("ignore", lt.SamplingWarning)
    chosen = range(asked.first_seed, asked.first_seed + asked.seeds)
    if asked.which == "synthetic":
        synthetic(chosen)
    elif asked.data is None:
        parser.error("mocap needs --data")
    else:
        mocap(asked.data, chosen, asked.weight or "auto")
