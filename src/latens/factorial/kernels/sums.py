"""Adding chains' contributions to long arrays in place. NumPy's temporaries cost more than that."""

from latens.arrays import Floats, Ints
from latens.jit import kernel


@kernel
def add_chosen(out: Floats, table: Floats, chosen: Ints) -> None:
    """out += table[chosen]"""
    for t in range(len(out)):
        row, own = out[t], table[chosen[t]]
        for d in range(len(row)):
            row[d] += own[d]


@kernel
def add_levels(out: Floats, levels: Floats, weights: Floats) -> None:
    """out += weights @ levels, where the first level is zero."""
    for t in range(len(out)):
        for k in range(1, len(levels)):
            row, own, weight = out[t], levels[k], weights[t, k]
            for d in range(len(row)):
                row[d] += weight * own[d]
