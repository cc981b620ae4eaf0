"""Appliance models from June, then July's mains reading separated.

python benchmarks/household.py DATA_FOLDER [--june]

With --june, the first 20 days of June train and the last 10 test.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd

import latens as lt

APPLIANCES = ["kettle", "dishwasher", "washing_machine", "microwave"]
ON_WATTS = 50
BASE_LOADS = range(100, 1001, 25)


def scores(found, table):
    """F1 of being on; then the error in the total, and that summed by minute, over the energy."""
    truth = table[APPLIANCES].to_numpy()
    is_on, seems_on, energy = truth > ON_WATTS, found > ON_WATTS, truth.sum(0)
    f1 = 2 * (is_on & seems_on).sum(0) / (is_on.sum(0) + seems_on.sum(0))
    return f1, found.sum(0) / energy - 1, abs(found - truth).sum(0) / energy


def nearest_sum(levels, watts):
    """For each minute, the level of each appliance in the sum that comes closest."""
    choices = np.array(sorted(itertools.product(*levels), key=sum))
    sums = choices.sum(1)
    return choices[np.searchsorted((sums[1:] + sums[:-1]) / 2, watts)]


def tuned_baseline(models, train):
    """The levels, and the constant base load, with the best mean F1 on the training data."""

    def quality(choice):
        levels, base = choice
        return scores(nearest_sum(levels, train["aggregate"] - base), train)[0].mean()

    sets = [model.means for model in models]
    sets.append([[0, train[name][train[name] > ON_WATTS].median()] for name in APPLIANCES])
    return max(itertools.product(sets, BASE_LOADS), key=quality)


def show(name, found, table, *seconds):
    cells = [
        f"{f1:.2f}, {total:+.0%}, {summed:.0%}"
        for f1, total, summed in zip(*scores(found, table), strict=True)
    ]
    print(
        f"| {name} | {' | '.join(cells)} | {' + '.join(f'{own:.1f}' for own in seconds)} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--june", action="store_true")
    arguments = parser.parse_args()
    train, test = (
        pd.read_csv(arguments.data / "household_power" / f"ukdale_house2_2013-{month}.csv")
        for month in ("06", "07")
    )
    if arguments.june:
        train, test = train[: 20 * 1440], train[20 * 1440 :]

    def compose(**options):
        return lt.FactorialHMM.compose(
            {name: lt.fit_hmm(train[name], **options) for name in APPLIANCES}
        )

    routes = {
        "`max_states=3`": lambda: compose(max_states=3).with_remainder(train["aggregate"], train),
        "The same, remainder from the total alone": lambda: compose(max_states=3).with_remainder(
            train["aggregate"]
        ),
        "`fit_hmm`'s defaults": lambda: compose().with_remainder(train["aggregate"], train),
        "`max_states=3`, no remainder": lambda: compose(max_states=3),
    }
    routes["`max_states=3`"]().smooth(test["aggregate"][:10])
    print("Each cell: F1, error in total energy, summed error by minute over the energy.\n")
    print(
        f"| Route | {' | '.join(APPLIANCES)} | Seconds to learn + separate |\n" + "|---" * 6 + "|"
    )
    for name, learn in routes.items():
        began = time.perf_counter()
        model, learned = learn(), time.perf_counter()
        found = model.smooth(test["aggregate"]).contributions[:, : len(APPLIANCES)]
        show(
            f"{name} ({np.prod(model.n_states):,} joint states)",
            found,
            test,
            learned - began,
            time.perf_counter() - learned,
        )

    candidates = [compose(max_states=most) for most in (2, 3, 4, 6, 16)]
    levels, base = tuned_baseline(candidates, train)
    counts = "+".join(str(len(own)) for own in levels)
    name = f"Best sum of levels ({counts} levels, base load {base} W)"
    show(name, nearest_sum(levels, test["aggregate"] - base), test)
    rest = train["aggregate"] - train[APPLIANCES].sum(axis=1)
    levels = [*candidates[1].means, lt.fit_hmm(rest).model.emission.means.ravel()]
    show(
        "Best sum of the first row's levels, remainder included",
        nearest_sum(levels, test["aggregate"])[:, :-1],
        test,
    )


if __name__ == "__main__":
    main()
