"""Geweke's test of every move, which must fail when a term is taken away."""

import numpy as np
from hdp_reference import FAMILIES, OFFSETS, prior_path, simulate

from latens import mcmc
from latens.arrays import read_only
from latens.hdp import gibbs, moves
from latens.hdp.kernels import hierarchy
from latens.hdp.partition import Partition
from latens.hdp.problem import Problem


def sweep(problem, current, rng):
    return gibbs.sweep(problem, current, rng, 100, 1.0, 2.0, 0)[1]


def _settings_then(move):
    """Alone, a move leaves the settings where they are, and could never forget its start."""

    def step(problem, current, rng):
        stream, room = rng.bit_generator.random_raw(4), np.empty(current.n_states + 1)
        hierarchy.redraw(stream, current.counts, current.weights, current.settings, room)
        return move(problem, current, rng)

    return step


@_settings_then
def stays(problem, current, rng):
    current = moves.move_stay(problem, current, int(rng.integers(8)), rng, 100)
    return sweep(problem, current, rng)


@_settings_then
def splits(problem, current, rng):
    return moves.split_or_merge(problem, current, rng, 100)


def worst_score(name, move, n, rng=0):
    family = FAMILIES[name][0]

    def step(state, rows, rng):
        path, weights, settings = state
        tally = Problem(family, rows, OFFSETS).tally(path, len(weights) - 1)
        if name == "gappy":
            rows = rows.copy()
            rows[[1, 2, 6], [0, 1, 0]] = np.nan
        problem = Problem(family, read_only(rows) if name == "gappy" else rows, OFFSETS)
        new = move(problem, Partition(*tally, weights.copy(), settings.copy(), path.copy()), rng)
        return new.path, new.weights, new.settings

    def measure(state, rows):
        path, weights, settings = state
        rows = np.nan_to_num(rows[[0, 3, 4, 5, 7]]) if name == "gappy" else rows
        seen = path[[0, 3, 4, 5, 7]] if name == "gappy" else path
        fit = family.log_marginals(
            family.sums(read_only(rows) if name == "gappy" else rows, seen, len(weights) - 1)
        ).sum()
        return dict(zip(("alpha", "kappa", "gamma"), np.log(settings), strict=True)) | {
            "states": len(weights) - 1,
            "changes": np.count_nonzero(np.diff(path)),
            "same start": path[0] == path[5],
            "first weight": weights[path[0]],
            "least weight": weights[:-1].min() ** 0.5,
            "rest": weights[-1],
            "fit": np.arcsinh(fit),
        }

    scores = mcmc.geweke(
        prior_path, lambda s, rng: simulate(name, s[0], rng), step, measure, n, rng
    )
    return max(scores.items(), key=lambda pair: abs(pair[1]))
