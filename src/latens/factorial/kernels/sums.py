"""Adding chains' contributions to long arrays in place. NumPy's temporaries cost more than that."""

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.simd import Vector, group_of, item, load, multiply_add, store, total, where_positive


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


@kernel
def fit_levels(rows: Floats, levels: Floats, weights: Floats, out: Floats) -> None:
    """Minus half the squared distance of rows + weights @ levels from each level.

    The first level is zero, the columns are padded, and NaN counts for nothing.
    """
    for t in range(len(rows)):
        for k in range(0, len(levels), 2):
            other = min(k + 1, len(levels) - 1)
            first, second = group_of(0.0), group_of(0.0)
            for at in range(0, rows.shape[1], GROUP):
                row = load(rows, t, at)
                for j in range(1, len(levels)):
                    row = multiply_add(load(levels, j, at), item(weights, t, j), row)
                first = first + _squares(row - load(levels, k, at))
                second = second + _squares(row - load(levels, other, at))
            out[t, k], out[t, other] = total(first) / -2, total(second) / -2


@kernel
def reweigh_levels(rows: Floats, levels: Floats, old: Floats, new: Floats) -> float:
    """rows += (old - new) @ levels, in the same form. Returns minus half their sum of squares."""
    whole = 0.0
    for t in range(len(rows)):
        sums = group_of(0.0)
        for at in range(0, rows.shape[1], GROUP):
            row = load(rows, t, at)
            for j in range(1, len(levels)):
                row = multiply_add(load(levels, j, at), item(old, t, j) - item(new, t, j), row)
            store(rows, t, at, row)
            sums = sums + _squares(row)
        whole += total(sums)
    return whole / -2


@kernel
def copy_changed(source: Floats, old: Floats, new: Floats) -> float:
    """Fill `new` from padded rows. Returns its largest difference from `old`."""
    most = 0.0
    for t in range(len(new)):
        for k in range(new.shape[1]):
            new[t, k] = own = item(source, t, k)
            most = max(most, abs(own - item(old, t, k)))
    return most


@inlined
def _squares(values: Vector) -> Vector:
    squares = values * values
    return where_positive(squares, squares, 0.0)
