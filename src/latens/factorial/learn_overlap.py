"""Telling sources from chains that only spell out the signal, as the digits of a number do."""

import numpy as np

from latens.arrays import Floats
from latens.factorial.learn_em import Climb

SLIGHT_OVERLAP = 0.08

_CHANCE = 2.5
"""Standard errors of a correlation."""
_MEMORY, _KURTOSIS = 0.3, 10.0


def overlap(climb: Climb) -> float:
    """The share of the fit's variance that chains cancel or build together, beyond chance."""
    model, probs = climb.model, np.hstack(climb.expected.probs)
    means, firsts = np.vstack(model._means), np.cumsum([0, *model.n_states[:-1]])
    shares = probs.mean(0)
    terms = (probs.T @ probs / len(probs) - shares * shares[:, None]) * (means @ means.T)
    shared = np.add.reduceat(np.add.reduceat(terms, firsts, 0), firsts, 1)
    sizes = np.sqrt(shared.diagonal().clip(0))
    # Slow chains are correlated by chance, since they have few stays.
    memory = np.array([(own.trace() - 1) / (len(own) - 1) for own in model.transition]).clip(0)
    both = memory * memory[:, None]
    errors = np.sqrt((1 + both) / (1 - both + 1e-12) / len(probs)) * sizes * sizes[:, None]
    excess = (abs(shared) - _CHANCE * errors).clip(0)
    return float((excess.sum() - excess.trace()) / max(shared.sum(), 1e-12))


def joint_jumps(climb: Climb) -> float:
    """The same for jumps. Sources may well be on together, but seldom switch at the same step."""
    at = np.flatnonzero(np.diff(climb.paths).any(0))
    pairs = list(zip(climb.model._means, climb.paths, strict=True))
    jumps = np.array([(means[path[at + 1]] - means[path[at]]).ravel() for means, path in pairs])
    shared = abs(jumps @ jumps.T)
    return float(1 - shared.trace() / shared.sum()) if shared.any() else 0.0


def _misses(climb: Climb) -> Floats:
    residuals = climb.parts()[1]
    return np.asarray(residuals / np.sqrt(np.maximum(residuals.var(0), climb.signal.floors)))


def is_bursty(climb: Climb) -> bool:
    """Whether a few steps hold most of what the fit misses."""
    return bool((_misses(climb) ** 4).mean() > _KURTOSIS)


def is_tangled(climb: Climb) -> bool:
    """Whether the chains overlap, and leave something other than the model's white noise."""
    if overlap(climb) < SLIGHT_OVERLAP or joint_jumps(climb) < SLIGHT_OVERLAP:
        return False
    misses = _misses(climb)
    return is_bursty(climb) or bool((misses[1:] * misses[:-1]).mean() > _MEMORY)
