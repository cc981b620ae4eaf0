"""Geweke's (2004) test that a sampler leaves the right posterior unchanged."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Floats, Seed
from latens.mcmc.diagnostics import size_for_mean


def geweke(
    from_prior: Callable[[np.random.Generator], Any],
    simulate: Callable[[Any, np.random.Generator], Any],
    step: Callable[[Any, Any, np.random.Generator], Any],
    measure: Callable[[Any, Any], Mapping[str, float]],
    n: int = 5000,
    rng: Seed = 0,
) -> dict[str, float]:
    """A z-score for each number that `measure(state, data)` names; beyond 4, something is wrong.

    There are two ways to draw `n` states with their data. One takes each state `from_prior(rng)`
    and then calls `simulate(state, rng)`. The other takes turns between `simulate` and the
    sampler's `step(state, data, rng)`. If the sampler is right, both give the same distribution.
    """
    n, random = checks.whole_number("n", n, 100), checks.generator(rng)
    direct, stepped = [], []
    for _ in range(n):
        state = from_prior(random)
        direct.append(measure(state, simulate(state, random)))
    for _ in range(n):
        data = simulate(state, random)
        state = step(state, data, random)
        stepped.append(measure(state, data))
    return {
        name: _z_score(*(np.array([own[name] for own in way], float) for way in (direct, stepped)))
        for name in direct[0]
    }


def _z_score(direct: Floats, stepped: Floats) -> float:
    if not (np.isfinite(direct).all() and np.isfinite(stepped).all()):
        return np.inf
    gap = float(stepped.mean() - direct.mean())
    # A sampler that drifts away has a huge variance of its own, which must not excuse it.
    spread = min(stepped.var(), 4 * direct.var())
    variance = direct.var() / len(direct) + spread / size_for_mean(stepped[None])
    return float(gap / np.sqrt(variance)) if variance else gap and gap * np.inf
