"""The smoother, which walks the filter's nodes backwards and inverts no covariance.

For a plain node with covariance P it carries Bryson and Frazier's pull r and adjoint N: the mean
moves by P r, and the covariance is P - P N P. For a root it carries the mean and a root of the
sources z. Those of one step are a rotation of the next step's, so errors cannot grow.
"""

import math

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import plain, roots
from latens.kalman.kernels.algebra import (
    add_multiple,
    combine,
    copy_rows,
    dot,
    exceeds,
    factorise,
    product,
    sandwich,
    unpad,
)
from latens.kalman.kernels.forward import (
    ENTRY,
    EXIT,
    IS_ROOT,
    LOOK,
    MOVE,
    PULLED,
    START,
    Nodes,
    Output,
    Steps,
    note,
    write_root,
)
from latens.kalman.kernels.system import (
    ADJOINT,
    BEFORE,
    COUPLED,
    COUPLING,
    FLOORS,
    HALF,
    IDENTITY,
    LEAST,
    MOVED,
    NEXT_ADJOINT,
    PULL,
    READING,
    RESULT,
    SPARE,
    TRANSITION,
    VARIANCES,
    ZERO,
    System,
    Work,
    load_move,
    load_sensors,
)
from latens.simd import group_of, item, load, store

_LOSS = plain.LOSS / 10


@inlined
def _amplification(work: Work, covariance: Floats, n: int) -> float:
    """How much larger than P the terms of P N P are, counting those that N was made from."""
    most = 1.0
    for i in range(n):
        largest = max(item(work.squares[ADJOINT], i, i), item(work.vectors, VARIANCES, i))
        most = max(most, largest * item(covariance, i, i))
    return most


@inlined
def _plain_covariance(work: Work, filtered: Floats, out: Floats, n: int) -> bool:
    """False if the subtraction lost too many digits."""
    squares, vectors = work.squares, work.vectors
    share = _LOSS * _amplification(work, filtered, n)
    smoothed = out if len(out) == filtered.shape[1] else squares[RESULT]
    sandwich(filtered, -1.0, filtered, squares[ADJOINT], squares[HALF], smoothed, n)
    if len(out) < filtered.shape[1]:
        unpad(smoothed, out)
    # Noise on the way to the next step bounds what the future can tell.
    is_floored = True
    for i in range(n):
        vectors[LEAST, i] = least = share * item(filtered, i, i)
        is_floored &= min(item(vectors, FLOORS, i), item(smoothed, i, i)) > 100 * least
    return is_floored or exceeds(smoothed, vectors, LEAST, squares[SPARE], n)


@kernel
def _plain_lag(work: Work, before: Floats, is_root: int, out: Floats, n: int) -> None:
    """Cov(this state, the one before) is (I - P N) F P, with the predicted P first."""
    squares = work.squares
    if is_root:
        product(before, before, squares[BEFORE], n, False)
        before = squares[BEFORE]
    plain.predict(work, before, squares[RESULT], n)
    product(squares[HALF], squares[IDENTITY], squares[COUPLING], n, False)
    product(squares[ADJOINT], squares[COUPLING], squares[HALF], n, False)
    product(squares[RESULT], squares[HALF], squares[SPARE], n, False)
    for i in range(n):
        for j in range(n):
            out[i, j] = squares[COUPLING, i, j] - squares[SPARE, i, j]


@inlined
def _has_settled(work: Work, adjoint: Floats, earlier: Floats, covariance: Floats, n: int) -> bool:
    allowed = plain.SETTLED * _amplification(work, covariance, n)
    for i in range(n):
        for j in range(i + 1):
            scale = math.sqrt(item(covariance, i, i)) * math.sqrt(item(covariance, j, j))
            if abs(item(adjoint, i, j) - item(earlier, i, j)) * scale > allowed:
                return False
    return True


@kernel
def _into_sources(work: Work, root: Floats, wants_spread: bool, n: int) -> bool:
    """Restate the pull and the adjoint as the mean and a root of this root's sources."""
    squares, vectors, size = work.squares, work.vectors, root.shape[1]
    for i in range(n):
        vectors[MOVED, i] = dot(root, i, vectors, PULL, size)
    for j in range(0, size, GROUP):
        store(vectors, PULL, j, load(vectors, MOVED, j))
    if not wants_spread:
        return True
    product(root, root, squares[BEFORE], n, False)
    least = _LOSS * _amplification(work, squares[BEFORE], n)
    product(root, squares[IDENTITY], squares[SPARE], n, False)
    sandwich(
        squares[IDENTITY], -1.0, squares[SPARE], squares[ADJOINT], squares[HALF], squares[RESULT], n
    )
    for i in range(n):
        vectors[LEAST, i] = least
    factorise(squares[RESULT], squares[SPARE], squares[ADJOINT], n)
    copy_rows(root[size:], squares[ADJOINT, size:], 1)
    return exceeds(squares[RESULT], vectors, LEAST, squares[SPARE], n)


@kernel
def _carried(work: Work, sources: Floats, matrix: Floats, out: Floats, n: int) -> None:
    """The root sources @ matrix."""
    roots.add_rows(work.pile, work.marks, 0, 0, sources, matrix, n)
    for i in range(n):
        for j in range(n):
            out[i, j] = roots.entry(work.pile, i, j)
        out[out.shape[1], i] = item(work.marks, roots.GRADE, i)


@kernel
def couple(work: Work, before: Floats, slot: int, y: Floats, t: int, gains: Floats, n: int) -> None:
    """Do a step again, with the earlier sources as further variables, and go back to them."""
    pile, marks, squares, size = work.pile, work.marks, work.squares, before.shape[1]
    n_rows = roots.predict(work, before, n)
    for i in range(n):
        pile[i, size + i] = pile[i, 3 * size + i] = 1.0
    n_rows = roots.absorb(work, n_rows, slot, y, t, gains, work.noises[READING])
    n_rows = roots.triangulate(pile, marks, n_rows, 0, squares[SPARE], squares[COUPLING], n)
    n_rows = roots.add_rows(pile, marks, n_rows, size, squares[ADJOINT], squares[COUPLING], n)
    roots.triangulate(pile, marks, n_rows, size, squares[NEXT_ADJOINT], before[:0], n)


@kernel
def _root_lag(work: Work, before: Floats, out: Floats, n: int) -> None:
    squares = work.squares
    _carried(work, squares[ADJOINT], squares[COUPLING], squares[HALF], n)
    _carried(work, squares[HALF], before, squares[COUPLED], n)
    roots.drop(squares[COUPLED], roots.FAINT)
    product(squares[RESULT], squares[COUPLED], squares[SPARE], n, False)
    unpad(squares[SPARE], out)


@inlined
def _repeats(path: Ints, first: int, stop: int, earlier: int) -> bool:
    """Whether the sequence before walked the same nodes."""
    is_same = stop - first == first - earlier
    for t in range(first, stop if is_same else first):
        is_same &= path[t] == path[earlier + t - first]
    return is_same


@kernel
def smooth_rows(
    system: System,
    steps: Steps,
    work: Work,
    nodes: Nodes,
    out: Output,
    head: int,
    tail: int,
    gains: Floats,
    lags: Floats,
) -> int:
    """Follows `filter_rows`. Gives 0, or how many rows must first be filtered again with roots.

    `gains` is spare, (p, 2 N). `lags` may be empty; its rows go with `out.covariances`.
    """
    y, links, n = steps.y, nodes.links, len(system.floors)
    squares, vectors = work.squares, work.vectors
    size, p = vectors.shape[1], y.shape[1]
    adjoint, next_adjoint = squares[ADJOINT], squares[NEXT_ADJOINT]
    for sequence in range(len(steps.offsets) - 1):
        first, stop = steps.offsets[sequence], steps.offsets[sequence + 1]
        earlier = steps.offsets[max(sequence - 1, 0)]
        is_repeat, is_settled, in_roots = _repeats(out.path, first, stop, earlier), False, False
        copy_rows(squares[ZERO], adjoint, size + 1)
        for j in range(0, size, GROUP):
            store(vectors, PULL, j, group_of(0.0))
            store(vectors, VARIANCES, j, group_of(0.0))
        for t in range(stop - 1, first + head - 1, -1):
            node, parent = out.path[t], out.path[t - 1] if t > first else START
            spread, errors = nodes.spreads[node], out.errors[t]
            row, is_wanted = t - head, t < stop - tail
            is_settled &= parent == node and t + 1 != stop - tail
            is_new = not (is_repeat or is_settled)
            if is_wanted and is_new:
                out.sources[row] = row
            elif is_wanted:
                out.sources[row] = out.sources[earlier + t - first if is_repeat else row + 1]
            if tail and t + 1 == stop - tail:
                note(out.joins[PULLED + ENTRY], adjoint, vectors, PULL, in_roots)
            if in_roots and not links[node, IS_ROOT]:
                return int(t - first + 1)
            if links[node, IS_ROOT] and not in_roots:
                in_roots = True
                if not _into_sources(work, spread, is_new, n):
                    return int(t - first + 1)
            if is_wanted:
                combine(vectors, PULL, spread, vectors, MOVED, n)
                for i in range(n):
                    out.means[row, i] += item(vectors, MOVED, i)
                if is_new and in_roots:
                    _carried(work, adjoint, spread, squares[RESULT], n)
                    write_root(work, squares[RESULT], out, row)
                elif is_new and not _plain_covariance(work, spread, out.covariances[row], n):
                    return int(t - first + 1)
            if t == first:
                break
            load_move(system, work, links[node, MOVE])
            slot = load_sensors(system, work, links[node, LOOK], y, t)
            if in_roots:
                before = nodes.spreads[parent]
                if is_new or not (t + 1 < stop and out.path[t + 1] == node == parent):
                    couple(work, before, slot, y, t, gains, n)
                if is_new and is_wanted and len(lags):
                    _root_lag(work, before, lags[row], n)
                if is_new:
                    is_settled = parent == node and roots.is_same(adjoint, next_adjoint, n)
                    copy_rows(next_adjoint, adjoint, size + 1)
                combine(vectors, PULL, squares[COUPLING], vectors, MOVED, n)
                for j in range(0, size, GROUP):
                    pull = load(vectors, MOVED, j)
                    for i in range(p):
                        pull = pull + errors[i] * load(gains, i, size + j)
                    store(vectors, PULL, j, pull)
                continue
            own_gains, precisions = nodes.gains[node], nodes.precisions[node]
            if is_new:
                may_settle = parent == node
                if may_settle:
                    copy_rows(adjoint, next_adjoint, n)
                for i in range(n):
                    vectors[VARIANCES, i] = item(adjoint, i, i)
                plain.release(work, slot, own_gains, precisions, adjoint, n)
                if is_wanted and len(lags):
                    _plain_lag(work, nodes.spreads[parent], links[parent, IS_ROOT], lags[row], n)
                sandwich(
                    squares[ZERO], 1.0, squares[TRANSITION], adjoint, squares[HALF], adjoint, n
                )
                is_settled = may_settle and _has_settled(work, adjoint, next_adjoint, spread, n)
            for i in range(p - 1, -1, -1):
                if precisions[i] != 0.0:
                    weight = errors[i] * precisions[i] - dot(own_gains, i, vectors, PULL, size)
                    add_multiple(vectors, PULL, weight, work.sensors[slot], i, 0, size)
            combine(vectors, PULL, squares[TRANSITION], vectors, MOVED, n)
            for j in range(0, size, GROUP):
                store(vectors, PULL, j, load(vectors, MOVED, j))
        if head:
            note(out.joins[PULLED + EXIT], adjoint, vectors, PULL, in_roots)
    return 0
