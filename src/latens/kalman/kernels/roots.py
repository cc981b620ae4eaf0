"""Square-root arithmetic, which is right for any scales, singular covariances and flat priors.

Each row of the *pile* is one independent source of noise, and each column a variable. Reflections
mix the sources until one alone bears on some variable. That source leaves the pile: it is fixed,
if the variable was observed, or else becomes a row of the new root. Pivoting on the largest keeps
small sources from being lost in large ones. Beside each number is the size of the terms that made
it, which tells a true zero from a small value whatever the units.

A sensor without noise gets a faint source. Redundant ones then go on correcting the mean, whose
rounding errors could otherwise grow without bound.
"""

import math

from latens.arrays import GROUP, Floats
from latens.checks import SMALLEST_VARIANCE
from latens.jit import inlined, kernel
from latens.kalman.kernels.algebra import copy_rows, product, unpad
from latens.kalman.kernels.system import (
    CANCELLED,
    HALF,
    LEAST,
    NOISE_ROOT,
    SPARE,
    TRANSPOSED,
    Work,
    load_noise_root,
)
from latens.simd import (
    Vector,
    group_of,
    item,
    keep_loops_rolled,
    larger,
    load,
    magnitude,
    multiply_add,
    store,
    total,
    zero_under,
)

LEAD, GRADE = 0, 1
FAINT, FINITE, FLAT = -1.0, 0.0, 1.0
DETERMINED = -1.0
"""In place of a precision: the value follows from what is known, and is not scored."""

_SMALLEST = math.sqrt(SMALLEST_VARIANCE)
_SETTLED = 1e-13


@inlined
def _unless_cancelled(value: float, size: float) -> float:
    return 0.0 if abs(value) < CANCELLED * size + _SMALLEST else value


@inlined
def entry(pile: Floats, row: int, column: int) -> float:
    return _unless_cancelled(item(pile, row, column), item(pile, row, pile.shape[1] // 2 + column))


@inlined
def _entries(pile: Floats, row: int, column: int) -> Vector:
    sizes = load(pile, row, pile.shape[1] // 2 + column)
    return zero_under(load(pile, row, column), multiply_add(CANCELLED, sizes, _SMALLEST))


@inlined
def blank(pile: Floats, marks: Floats, row: int) -> None:
    for j in range(0, pile.shape[1], GROUP):
        store(pile, row, j, group_of(0.0))
    marks[GRADE, row] = 0.0


@kernel
def add_rows(
    pile: Floats, marks: Floats, n_rows: int, first: int, root: Floats, matrix: Floats, n: int
) -> int:
    """Pile the n rows of root @ matrix, from the column `first` on. Gives the number of rows."""
    size, sizes = root.shape[1], pile.shape[1] // 2
    for i in range(n):
        row = n_rows + i
        blank(pile, marks, row)
        marks[GRADE, row] = item(root, size, i)
        for k in range(n):
            weight = item(root, i, k)
            for j in range(0, size if weight else 0, GROUP):
                term, at = weight * load(matrix, k, j), first + j
                store(pile, row, at, load(pile, row, at) + term)
                store(pile, row, sizes + at, load(pile, row, sizes + at) + magnitude(term))
    return n_rows + n


@inlined
def add_noise(
    pile: Floats, marks: Floats, n_rows: int, root: Floats, row: int, scale: float
) -> int:
    """Pile one finite source, unless it is zero."""
    blank(pile, marks, n_rows)
    terms = group_of(0.0)
    for j in range(0, root.shape[1], GROUP):
        values = scale * load(root, row, j)
        store(pile, n_rows, j, values)
        store(pile, n_rows, pile.shape[1] // 2 + j, magnitude(values))
        terms = terms + magnitude(values)
    return n_rows + int(total(terms) != 0.0)


@inlined
def predict(work: Work, root: Floats, n: int) -> int:
    """Start a pile with the sources of the next state: first the root's, then the noise's."""
    n_rows = add_rows(work.pile, work.marks, 0, 0, root, work.squares[TRANSPOSED], n)
    load_noise_root(work, n)
    for i in range(n):
        n_rows = add_noise(work.pile, work.marks, n_rows, work.squares[NOISE_ROOT], i, 1.0)
    return n_rows


@kernel
def _isolate(pile: Floats, marks: Floats, n_rows: int, first: int, last: int) -> float:
    """Leave only the last row bearing on the variable in `marks[LEAD]`, and give its weight."""
    pivot, top, grade = -1, 0.0, FAINT
    for i in range(n_rows):
        lead, own = abs(item(marks, LEAD, i)), item(marks, GRADE, i)
        if lead != 0.0 and (own > grade or (own == grade and not lead <= top)):
            pivot, top, grade = i, lead, own
    if pivot < 0:
        return 0.0
    end, sizes = n_rows - 1, pile.shape[1] // 2
    for offset in range(0, 2 * sizes, sizes):
        for j in range(offset + first, offset + last, GROUP):
            leaving = load(pile, pivot, j)
            store(pile, pivot, j, load(pile, end, j))
            store(pile, end, j, leaving)
    top = item(marks, LEAD, pivot)
    marks[LEAD, pivot], marks[GRADE, pivot] = marks[LEAD, end], marks[GRADE, end]
    marks[GRADE, end], square, inverse = grade, 1.0, 1.0 / top
    # Flat sources have no size to keep, and mixing them would mix the states' units.
    grade = math.nan if grade == FLAT else grade
    for i in range(end):
        marks[LEAD, i] = share = item(marks, LEAD, i) * inverse
        square += share * share if item(marks, GRADE, i) == grade else 0.0
    norm = math.sqrt(square)
    outward, reflecting = math.copysign(1.0 / norm, top), 1.0 / (square + norm)
    for j in range(first, last, GROUP):
        own_row = sums = load(pile, end, j)
        terms = load(pile, end, sizes + j)
        for i in range(end):
            share = item(marks, LEAD, i)
            if share != 0.0 and item(marks, GRADE, i) == grade:
                sums = multiply_add(share, load(pile, i, j), sums)
                terms = larger(terms, abs(share) * load(pile, i, sizes + j))
        store(pile, end, j, sums * outward)
        store(pile, end, sizes + j, terms)
        reflected, absorbed = multiply_add(norm, own_row, sums) * reflecting, sums / square
        for i in range(end):
            share = item(marks, LEAD, i)
            if share != 0.0:
                # A source takes up one of a lower grade whole, and is none the larger.
                taken = reflected if item(marks, GRADE, i) == grade else absorbed
                store(pile, i, j, multiply_add(-share, taken, load(pile, i, j)))
                store(pile, i, sizes + j, larger(load(pile, i, sizes + j), abs(share) * terms))
    return abs(top) * norm


@inlined
def _note_scales(pile: Floats, marks: Floats, n_rows: int, vectors: Floats) -> None:
    """How much the sources move each variable, which gives faint ones their units."""
    for j in range(0, vectors.shape[1], GROUP):
        most = group_of(0.0)
        for row in range(n_rows):
            if item(marks, GRADE, row) == FINITE:
                most = larger(most, load(pile, row, pile.shape[1] // 2 + j))
        store(vectors, LEAST, j, most)


@kernel
def absorb(
    work: Work, n_rows: int, slot: int, y: Floats, t: int, gains: Floats, precisions: Floats
) -> int:
    """Condition on one value after another. A value that a flat source explains has precision 0."""
    pile, marks, sensors = work.pile, work.marks, work.sensors[slot]
    size, width = work.vectors.shape[1], gains.shape[1]
    _note_scales(pile, marks, n_rows, work.vectors)
    for i in range(y.shape[1]):
        precisions[i] = 0.0
        for j in range(0, width, GROUP):
            store(gains, i, j, group_of(0.0))
        if math.isnan(item(y, t, i)):
            continue
        for row in range(n_rows):
            sums = terms = group_of(0.0)
            for j in range(0, size, GROUP):
                weights = load(sensors, i, j)
                sums = multiply_add(weights, load(pile, row, j), sums)
                terms = multiply_add(magnitude(weights), load(pile, row, 2 * size + j), terms)
            marks[LEAD, row] = _unless_cancelled(total(sums), total(terms))
        blank(pile, marks, n_rows)
        marks[LEAD, n_rows] = math.sqrt(item(work.noises, slot, i))
        if item(marks, LEAD, n_rows) == 0.0:
            terms = group_of(0.0)
            for j in range(0, size, GROUP):
                terms = multiply_add(
                    magnitude(load(sensors, i, j)), load(work.vectors, LEAST, j), terms
                )
            marks[LEAD, n_rows], marks[GRADE, n_rows] = total(terms) or 1.0, FAINT
        deviation = _isolate(pile, marks, n_rows + 1, 0, width)
        if item(marks, GRADE, n_rows) == FAINT:
            precisions[i] = DETERMINED
        elif item(marks, GRADE, n_rows) == FINITE:
            precisions[i] = 1.0 / (deviation * deviation)
        for j in range(0, width, GROUP):
            store(gains, i, j, load(pile, n_rows, j) / deviation)
    return n_rows


@kernel
def triangulate(
    pile: Floats, marks: Floats, n_rows: int, first: int, root: Floats, beside: Floats, n: int
) -> int:
    """Take a triangular root of the n variables from `first` on off the pile.

    If `beside` has rows, they get what the same sources put in the next N columns.
    """
    size = root.shape[1]
    last = first + (2 * size if len(beside) else size)
    for c in range(size):
        weight = 0.0
        if c < n:
            for i in range(n_rows):
                marks[LEAD, i] = entry(pile, i, first + c)
            weight = _isolate(pile, marks, n_rows, first + (c & -GROUP), last)
        if weight == 0.0:
            blank(pile, marks, n_rows)
        else:
            n_rows -= 1
        for j in range(0, size, GROUP):
            store(root, c, j, _entries(pile, n_rows, first + j) if j + GROUP > c else group_of(0.0))
        for j in range(c & -GROUP, c):
            root[c, j] = 0.0
        root[c, c], root[size, c] = weight, item(marks, GRADE, n_rows)
        for j in range(0, size if len(beside) else 0, GROUP):
            store(beside, c, j, _entries(pile, n_rows, first + size + j))
    return n_rows


@inlined
def has_grade(root: Floats, grade: float) -> bool:
    keep_loops_rolled()
    found = False
    for j in range(root.shape[1]):
        found |= item(root, root.shape[1], j) == grade
    return found


@inlined
def drop(root: Floats, grade: float) -> None:
    """Take out the sources of one grade."""
    size = root.shape[1]
    for i in range(size):
        if item(root, size, i) == grade:
            root[size, i] = FINITE
            for j in range(0, size, GROUP):
                store(root, i, j, group_of(0.0))


@kernel
def write_covariance(root: Floats, squares: Floats, finite: Floats, flat: Floats) -> bool:
    """The finite sources' covariance. If some are flat, True, and `flat` gets their rows."""
    n, size, is_flat = len(finite), root.shape[1], has_grade(root, FLAT)
    for i in range(n if is_flat else 0):
        for j in range(n):
            flat[i, j] = item(root, i, j) if item(root, size, i) == FLAT else 0.0
    copy_rows(root, squares[HALF], size + 1)
    drop(squares[HALF], FLAT)
    drop(squares[HALF], FAINT)
    product(squares[HALF], squares[HALF], squares[SPARE], n, False)
    unpad(squares[SPARE], finite)
    return is_flat


@inlined
def is_same(a: Floats, b: Floats, n: int) -> bool:
    """For triangular roots. Each variable is judged by its deviation given the earlier ones."""
    for j in range(n):
        if item(a, a.shape[1], j) != item(b, a.shape[1], j):
            return False
        for i in range(j + 1):
            allowed = _SETTLED * (abs(item(a, i, j)) + item(a, j, j))
            if not abs(item(a, i, j) - item(b, i, j)) <= allowed:
                return False
    return True
