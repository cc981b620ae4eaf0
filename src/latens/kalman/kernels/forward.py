"""The filter over whole sequences.

Covariances and gains depend on which values are missing, but not on the values. Each is worked
out once, as a *node* that links to those that can follow it. Sequences with the same gaps walk the
same nodes, and a covariance that has settled links to itself.
"""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import means, plain, roots
from latens.kalman.kernels.algebra import copy_rows, factorise, product, unpad
from latens.kalman.kernels.system import (
    BEFORE,
    MEAN,
    REACH,
    SPARE,
    STILL,
    System,
    Work,
    clear,
    gaps_of,
    load_move,
    load_sensors,
)
from latens.simd import group_of, item, keep_loops_rolled, load, store


class Steps(NamedTuple):
    y: Floats
    offsets: Ints
    moves: Ints
    """Which transition leads into each row; if empty, a step's number in its sequence says."""
    drives: Floats
    """(T, N), what controls add to the state; or empty."""


class Nodes(NamedTuple):
    links: Ints
    """(capacity, N_LINKS)"""
    spreads: Floats
    """(capacity, N + 1, N): filtered covariances, or their roots."""
    gains: Floats
    """(capacity, p, N)"""
    precisions: Floats
    """(capacity, p + 1): of each value given those before, and then the log-normaliser."""


class Output(NamedTuple):
    """All but `scores` may be empty."""

    scores: Floats
    """Of each sequence."""
    step_scores: Floats
    errors: Floats
    """(T, p); scaled to unit variance, unless `path` is kept."""
    path: Ints
    """Each row's node."""
    means: Floats
    covariances: Floats
    """Only the first row with each covariance is written."""
    sources: Ints
    """The row that holds each row's covariance."""
    flats: Floats
    """Like `covariances`, the rows of any flat sources; empty without a diffuse start."""
    has_flats: Ints
    joins: Floats
    """(4, N + 1, N): covariances above means at a window's ENTRY and EXIT, then, from PULLED on,
    adjoints above pulls. NaN where the arithmetic is that of roots."""

    def part(self, sequences: slice, rows: slice, states: slice) -> "Output":
        per_row, per_state = (own[rows] for own in self[1:4]), (own[states] for own in self[4:-1])
        return Output._make([self.scores[sequences], *per_row, *per_state, self.joins])


MASK, MOVE, LOOK, IS_ROOT, WRITTEN, NEXT = range(6)
"""NEXT is for a whole row, and NEXT + 1 for one with gaps."""
N_LINKS = 7
START, _NONE = 0, -1
ENTRY, EXIT, PULLED = range(3)


@inlined
def _label(links: Ints, node: int, mask: int, move: int, look: int, is_root: bool) -> None:
    links[node, MASK], links[node, MOVE], links[node, LOOK] = mask, move, look
    links[node, IS_ROOT] = is_root
    links[node, WRITTEN] = links[node, NEXT] = links[node, NEXT + 1] = _NONE


@kernel
def _root_step(
    work: Work, nodes: Nodes, parent: int, node: int, slot: int, y: Floats, t: int, n: int
) -> None:
    before = nodes.spreads[parent]
    if not nodes.links[parent, IS_ROOT]:
        factorise(before, work.squares[SPARE], work.squares[BEFORE], n)
        before = work.squares[BEFORE]
    n_rows = roots.predict(work, before, n)
    n_rows = roots.absorb(work, n_rows, slot, y, t, nodes.gains[node], nodes.precisions[node])
    roots.triangulate(work.pile, work.marks, n_rows, 0, nodes.spreads[node], before[:0], n)


@inlined
def _plain_step(
    work: Work, nodes: Nodes, parent: int, node: int, slot: int, y: Floats, t: int, n: int
) -> bool:
    before, after = nodes.spreads[parent], nodes.spreads[node]
    if nodes.links[parent, IS_ROOT]:
        if roots.has_grade(before, roots.FLAT) or roots.has_grade(before, roots.FAINT):
            return False
        if gaps_of(y, t)[1] == 0:
            return False
        product(before, before, work.squares[BEFORE], n, False)
        before = work.squares[BEFORE]
        if not plain.is_well_conditioned(work, before, False, n):
            return False
    plain.predict(work, before, after, n)
    return plain.is_well_conditioned(work, after, True, n) and plain.absorb(
        work, slot, y, t, after, nodes.gains[node], nodes.precisions[node], n
    )


@inlined
def _is_same(work: Work, nodes: Nodes, node: int, other: int, n: int) -> bool:
    if other <= START or nodes.links[node, IS_ROOT] != nodes.links[other, IS_ROOT]:
        return False
    if nodes.links[node, IS_ROOT]:
        return roots.is_same(nodes.spreads[node], nodes.spreads[other], n)
    return plain.is_same(nodes.spreads[node], nodes.spreads[other], work.vectors, n)


@inlined
def write_root(work: Work, root: Floats, out: Output, row: int) -> None:
    finite = out.covariances[row]
    if roots.write_covariance(
        root, work.squares, finite, out.flats[row] if len(out.flats) else finite
    ):
        out.has_flats[row] = 1


@kernel
def note(join: Floats, matrix: Floats, vectors: Floats, row: int, is_root: bool) -> None:
    copy_rows(matrix, join, len(join) - 1)
    copy_rows(vectors[row:], join[-1:], 1)
    if is_root:
        join[0, 0] = math.nan


@inlined
def _write_state(work: Work, nodes: Nodes, node: int, out: Output, row: int, n: int) -> None:
    for i in range(n):
        out.means[row, i] = item(work.vectors, MEAN, i)
    if len(out.errors):
        return
    if nodes.links[node, WRITTEN] == _NONE:
        nodes.links[node, WRITTEN] = row
        if nodes.links[node, IS_ROOT]:
            write_root(work, nodes.spreads[node], out, row)
        else:
            unpad(nodes.spreads[node], out.covariances[row])
    out.sources[row] = nodes.links[node, WRITTEN]


@kernel
def filter_rows(
    system: System,
    start: Floats,
    steps: Steps,
    work: Work,
    nodes: Nodes,
    out: Output,
    n_kept: int,
    head: int,
    tail: int,
    n_rooted: int,
) -> None:
    """`start` is a root with the mean below it. Rows in the margins `head` and `tail` give nothing.

    Of the others, the last `n_kept` of each sequence give their states. The first `n_rooted`
    use roots, needed or not.
    """
    y, links, n = steps.y, nodes.links, len(system.floors)
    p, size = y.shape[1], start.shape[1]
    moves_vary = len(system.transition) > 1 or len(system.process_noise) > 1
    looks_vary = len(system.observation) > 1 or len(system.observation_noise) > 1
    clear(work, n)
    copy_rows(start, nodes.spreads[START], size + 1)
    _label(links, START, 0, STILL, 0, True)
    n_nodes, settled, row, spare_errors = 1, _NONE, 0, nodes.precisions[START]
    for sequence in range(len(steps.offsets) - 1):
        first, stop = steps.offsets[sequence], steps.offsets[sequence + 1]
        node, score = START, 0.0
        for j in range(0, size, GROUP):
            store(work.vectors, MEAN, j, load(start, size + 1, j))
            store(work.vectors, REACH, j, group_of(0.0))
        for t in range(first, stop):
            move, look, mask = STILL, (t - first) * looks_vary, gaps_of(y, t)[0]
            if t > first:
                move = steps.moves[t] if len(steps.moves) else (t - first) * moves_vary
            slot, link = load_sensors(system, work, look, y, t), NEXT + int(mask != 0)
            parent, node = node, links[node, link]
            is_new = (
                node == _NONE
                or links[node, MASK] != mask
                or links[node, MOVE] != move
                or links[node, LOOK] != look
            )
            if is_new or t > first:
                load_move(system, work, move)
            if is_new:
                if n_nodes == len(links):
                    # The table is full, so all but the present covariance is forgotten.
                    copy_rows(nodes.spreads[parent], nodes.spreads[1], size + 1)
                    _label(links, 1, 0, STILL, 0, links[parent, IS_ROOT] != 0)
                    _label(links, START, 0, STILL, 0, True)
                    parent, n_nodes, settled = 1, 2, _NONE
                links[parent, link] = node = n_nodes
                n_nodes += 1
                is_root = t - first < n_rooted or not _plain_step(
                    work, nodes, parent, node, slot, y, t, n
                )
                if is_root:
                    _root_step(work, nodes, parent, node, slot, y, t, n)
                _label(links, node, mask, move, look, is_root)
                nodes.precisions[node, p] = means.log_normaliser(nodes.precisions[node], p)
                for other in (settled, parent):
                    if links[node, link] == _NONE and _is_same(work, nodes, node, other, n):
                        if other == settled and links[other, MASK] == mask:
                            links[node, link] = settled
                        elif other == parent:
                            links[node, link] = node
                            settled = node if mask == 0 else settled
            if t > first:
                means.advance(work, steps.drives, t, n)
            errors = out.errors[t] if len(out.errors) else spare_errors
            precisions = nodes.precisions[node]
            squares = means.observe(work, slot, y, t, nodes.gains[node], precisions, errors)
            if t < stop - tail:
                score = 0.0 if t < first + head else score + precisions[p] - 0.5 * squares
            if len(out.joins) and (t + 1 == first + head or t + 1 == stop - tail):
                join = out.joins[EXIT if t + 1 == stop - tail else ENTRY]
                note(join, nodes.spreads[node], work.vectors, MEAN, links[node, IS_ROOT] != 0)
            if len(out.step_scores):
                out.step_scores[t] = precisions[p] - 0.5 * squares
            if len(out.path):
                out.path[t] = node
            elif len(out.errors):
                for i in range(p):
                    errors[i] *= math.sqrt(precisions[i]) if precisions[i] > 0 else math.nan
            if 0 < stop - tail - t <= n_kept:
                _write_state(work, nodes, node, out, row, n)
                row += 1
        out.scores[sequence] = score


@kernel
def fill_in(
    table: Floats, sources: Ints, out: Floats, is_in_place: bool, first: int, stop: int
) -> None:
    """Copy each row of a table to the rows of `out` that have it as their source."""
    keep_loops_rolled()
    whole = table.shape[1] & -GROUP
    for t in range(first, stop):
        source = sources[t]
        if source != t or not is_in_place:
            for j in range(0, whole, GROUP):
                store(out, t, j, load(table, source, j))
            for j in range(whole, table.shape[1]):
                out[t, j] = item(table, source, j)
