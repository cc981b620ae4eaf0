"""The richer models on published data, beside the published fits, with plots of the regimes.

python benchmarks/published.py --data FOLDER [--out FOLDER]
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import pyplot

import latens as lt
from latens.plotting import state_colour

# From the guide of the R package moveHMM.
ELK = {
    "step means, km": (0.35500, 3.36357),
    "step deviations, km": (0.37797, 4.32881),
    "zero masses": (0.001976, 0),
    "turn means": (-2.99566, 0.12511),
    "turn concentrations": (0.59974, 0.22848),
    "log-odds of leaving": (-2.05052, -0.69020),
    "their slopes in the distance to water": (-0.35982, 1.07782),
}


def elk_tracks(folder):
    """Each position's step to the next, and its turn from the step before."""
    east, north = (
        pl.col(name).shift(-1).over("ID") - pl.col(name) for name in ("Easting", "Northing")
    )
    water = pl.col("dist_water")
    frame = pl.read_csv(folder / "elk/elk.csv").with_columns(east=east, north=north)
    step = (pl.col("east") ** 2 + pl.col("north") ** 2).sqrt() / 1000
    frame = frame.with_columns(
        step=step, heading=pl.when(step > 0).then(pl.arctan2("north", "east"))
    )
    frame = frame.select(
        "ID",
        "step",
        turn=pl.col("heading").diff().over("ID"),
        water=(water - water.mean()) / water.std(),
    )
    return lt.Sequences.from_frame(frame, by="ID", inputs="water")


def elk(folder):
    model = lt.fit_hmm(elk_tracks(folder), 2, ["gamma", "von-mises"], covariates="water").model
    (steps, turns), moves, leaving = model.emission.parts, model.transition, ([0, 1], [1, 0])
    found = [steps.means, steps.deviations, steps.zero_probs, turns.means, turns.concentrations]
    found += [moves.intercepts[leaving], moves.coefficients[leaving]]
    print("| elk | latens | moveHMM |\n|---|---|---|")
    for (name, published), ours in zip(ELK.items(), found, strict=True):
        cells = [", ".join(f"{value:.3f}" for value in own) for own in (ours.ravel(), published)]
        print(f"| {name} | {' | '.join(cells)} |")


def shade(axis, x, states):
    bounds = [0, *(np.flatnonzero(np.diff(states)) + 1), len(states)]
    edges = np.append(x, 2 * x[-1] - x[-2])
    for first, stop in itertools.pairwise(bounds):
        axis.axvspan(edges[first], edges[stop], color=state_colour(states[first]), alpha=0.3, lw=0)
    return bounds[1:-1]


def genome(folder, axis):
    lines = next((folder / "lambda_phage").glob("*.fa*")).read_text().splitlines()
    bases = "".join(line.strip() for line in lines[1:])
    fit = lt.fit_hmm(bases, 2)
    path, probs = fit.model.viterbi(bases).states, fit.model.emission.probs
    kilobases, is_gc = np.arange(len(bases)) / 1000, np.isin(list(bases), ["C", "G"])
    changes = shade(axis, kilobases, path)
    axis.plot(kilobases[250:-249], np.convolve(is_gc, np.ones(500) / 500, "valid"), "k", lw=0.7)
    axis.set(title="Phage lambda", xlabel="kilobases", ylabel="share of G and C in 500 bases")
    print(f"\nLambda: the shares of G and C are {probs[:, 1:3].sum(1).round(3)};")
    print(f"changes of state at {[int(base) for base in changes[:12]]}, {len(changes)} in all.")


def growth(folder, axis):
    frame = pl.read_csv(next((folder / "hamilton_gnp").glob("*.csv")))
    y, years = frame["growth"].to_numpy(), 1951.25 + np.arange(len(frame)) / 4
    model, recession = lt.fit_hmm(y, 2).model, frame["nber_recession"].to_numpy() > 0
    states = model.smooth(y).states
    shade(axis, years, states)
    axis.plot(years + 0.125, y, "k", lw=0.7)
    axis.plot(years[recession] + 0.125, np.full(recession.sum(), -2.7), "ks", markersize=3)
    axis.set(title="US GNP; squares mark NBER recessions", ylabel="growth, % a quarter")
    reference = frame["ref_smoothed_expansion"].to_numpy()[4:] > 0.5
    print(f"GNP: means {model.emission.means.round(2)}; the states agree with the NBER in")
    print(f"{(states != recession).mean():.0%} of quarters, and with Hamilton's model in ", end="")
    print(f"{(states[4:] == reference).mean():.0%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    elk(options.data)
    figure, axes = pyplot.subplots(2, figsize=(9, 5.5), layout="constrained")
    genome(options.data, axes[0])
    growth(options.data, axes[1])
    options.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out / "regimes.png", dpi=90)
    print(f"Wrote {options.out / 'regimes.png'}")


if __name__ == "__main__":
    main()
