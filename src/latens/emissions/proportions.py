"""The M-step for rows of probabilities."""

import numpy as np

from latens.arrays import Floats
from latens.emissions.count_kernels import update_rows
from latens.parameters import Known, along_states


def updated_rows(name: str, counts: Floats, old: Floats, strength: float, known: Known) -> Floats:
    """Probabilities along the last axis, from counts with the states first. Zeros stay zeros."""
    belief = known.get(name)
    if belief is not None and belief.values is not None:
        counts = counts + along_states(belief.weights, old.ndim) * along_states(
            belief.values, old.ndim
        )
    probs, starts = np.empty(old.size), np.arange(0, old.size + 1, old.shape[-1])
    update_rows(counts.flatten(), starts, strength / old.size, old.flatten(), probs)
    new = probs.reshape(old.shape)
    return new if belief is None else np.where(along_states(belief.frozen, old.ndim), old, new)
