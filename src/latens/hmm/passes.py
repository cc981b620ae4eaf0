"""One exact pass over all the data, in batches on threads.

A long sequence is cut into stretches that are worked on at once. Each starts from a guess some
way before its first row, and the chain forgets the guess. That is never taken on trust: where two
stretches meet, their messages must agree to rounding. If they do not, the margins grow, and if
that cannot help, the sequence is walked from end to end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.hmm.batches import LANES, Batch, Sizes, even_cuts, is_small, stretches, whole_sequences
from latens.hmm.tasks import Score, Task
from latens.hmm.trellis import Job, Trellis
from latens.parallel import thread_map

_AGREEMENT = 2e-13
"""The relative difference that two messages may have and still count as the same."""

_FIRST_MARGIN = 24
Bounds = tuple[int, int]


class Outcome(NamedTuple):
    batch: Batch
    scores: Floats
    value: Any
    forward: Floats | None = None
    backward: Floats | None = None
    negligible: float = -np.inf


class Totals(NamedTuple):
    log_likelihood: float
    outcomes: list[Outcome]
    """In the order of the data."""
    margin: int | None = None
    """The margin that served, for the next pass with a similar model."""


def run(job: Job, task: Task, margin: int | None = None) -> Totals:
    """Do a task. If the data are impossible, a task that needs a posterior is left undone."""
    n_steps, pattern = len(job.rows), job.chain.pattern
    if n_steps == 0:
        return Totals(0.0, [])
    if is_small(n_steps, pattern.step_cost):
        outcome = _evaluate(job, task, whole_sequences(job.offsets))
        return Totals(math.fsum(outcome.scores.tolist()), [outcome])

    columns = pattern.width * (1 if pattern.sums_densely or task.best_path else 2)
    sizes = Sizes.choose(n_steps, columns, pattern.step_cost, task.least_batches)
    batches, long = sizes.share_out(job.offsets)
    outcomes = _evaluate_all(job, task, batches, columns)
    if long and not pattern.is_one_way:
        margin = margin or _probe(job, task, max(long, key=_length), sizes)
    if long and margin:
        joined, long, margin = _side_by_side(job, task, long, sizes, margin, columns)
        outcomes += joined
    most_threads = task.most_threads(sizes.batch_rows * columns)
    for walked in thread_map(lambda s: _walk(job, task, s, sizes.batch_rows), long, most_threads):
        outcomes += walked
    outcomes.sort(key=lambda outcome: outcome.batch.start)
    total = math.fsum(outcome.scores.sum() for outcome in outcomes)
    return Totals(total, outcomes, margin)


def _length(bounds: Bounds) -> int:
    return bounds[1] - bounds[0]


def _evaluate(
    job: Job, task: Task, batch: Batch, entry: Floats | None = None, ending: Floats | None = None
) -> Outcome:
    trellis = Trellis(job, batch, task.best_path, task.looks_ahead, entry)
    scores = trellis.scores()
    forward = trellis.forward_edges() if batch.is_cut else None
    if task.needs_posterior and -np.inf in scores.tolist():
        return Outcome(batch, scores, None, forward)
    value, backward = task.finish(trellis, ending)
    return Outcome(batch, scores, value, forward, backward, trellis.negligible)


def _evaluate_all(job: Job, task: Task, batches: list[Batch], columns: int) -> list[Outcome]:
    if not batches:
        return []
    most_threads = task.most_threads(max(batch.n_rows for batch in batches) * columns)
    return thread_map(lambda batch: _evaluate(job, task, batch), batches, most_threads)


def _disagreement(a: Floats, b: Floats, negligible: Any, best_path: bool) -> Floats:
    """How far log-messages differ, in units of what rounding can explain."""
    floor = np.maximum(negligible, -1e300)
    a, b = np.maximum(a, floor), np.maximum(b, floor)
    # Scores of paths are sums of numbers in the hundreds, and round as those do.
    allowed = _AGREEMENT * (np.maximum(a, b) / -64 + (32 if best_path else 1))
    with np.errstate(over="ignore"):
        return np.asarray((abs(a - b) / allowed).max(-1))


def _probe(job: Job, task: Task, sequence: Bounds, sizes: Sizes) -> int | None:
    """A margin over which the chain forgets its start here, or None if that takes too long."""
    longest = min(sizes.most_rows, _length(sequence)) // LANES
    margin = _FIRST_MARGIN
    while 3 * margin <= longest:
        # Two pairs of windows; each pair meets at a row that they reach from different starts.
        places = [stop for _, stop in even_cuts(sequence, 3)[:2]]
        wanted = [(place + shift, place + shift + 8) for place in places for shift in (0, 8)]
        trellis = Trellis(job, stretches(wanted, sequence, margin, 1), task.best_path, False)
        edges = trellis.forward_edges()
        gaps = _disagreement(edges[::2, 1], edges[1::2, 0], trellis.negligible, task.best_path)
        gap = float(gaps.max())
        if gap <= 1:
            return 2 * margin
        if gap * _AGREEMENT < 1e-4:
            # Differences shrink geometrically, but faster in some places than in others.
            return min(longest, int(2 * margin * math.log(_AGREEMENT, gap * _AGREEMENT)))
        margin *= 3
    return None


def _side_by_side(
    job: Job, task: Task, sequences: list[Bounds], sizes: Sizes, margin: int, columns: int
) -> tuple[list[Outcome], list[Bounds], int | None]:
    """Outcomes that are verified, the sequences that are left, and a margin for the next pass."""
    plans = [(sequence, wanted) for sequence in sequences for wanted in sizes.cut(sequence, margin)]
    outcomes: dict[int, Outcome] = {}
    pending, stubborn = list(range(len(plans))), set[Bounds]()
    next_margin = margin
    while pending:
        after = margin if task.looks_ahead else 1
        batches = [stretches(plans[n][1], plans[n][0], margin, after) for n in pending]
        outcomes.update(zip(pending, _evaluate_all(job, task, batches, columns), strict=True))
        # Impossible evidence leaves no messages to compare.
        stubborn.update(plans[n][0] for n in pending if outcomes[n].scores.min() == -np.inf)
        alive = [n for n in range(len(plans)) if plans[n][0] not in stubborn]
        faulty = _faulty([outcomes[n] for n in alive], [plans[n][0] for n in alive], task)
        pending = [alive[n] for n in faulty]
        margin *= 3
        if 8 * len(pending) > len(plans):
            next_margin = margin
        stubborn.update(plans[n][0] for n in pending if margin > 2 * _length(plans[n][1][0]))
        pending = [n for n in pending if plans[n][0] not in stubborn]
    verified = [outcomes[n] for n in range(len(plans)) if plans[n][0] not in stubborn]
    return verified, sorted(stubborn), None if stubborn else next_margin


def _faulty(outcomes: list[Outcome], sequences: list[Bounds], task: Task) -> list[int]:
    """The batches with a window whose guess, at either end, its neighbour contradicts."""
    if not outcomes:
        return []
    owner = np.repeat(np.arange(len(outcomes)), [len(outcome.scores) for outcome in outcomes])
    starts = np.array([start for start, _ in sequences])[owner]
    joined = starts[1:] == starts[:-1]
    negligible = np.array([outcome.negligible for outcome in outcomes])[owner, None]
    forward = np.concatenate([o.forward for o in outcomes if o.forward is not None])
    floors = np.maximum(negligible[1:], negligible[:-1])
    gaps = _disagreement(forward[:-1, 1], forward[1:, 0], floors, task.best_path)
    faulty = set(owner[1:][joined & ~(gaps <= 1)].tolist())
    if task.looks_ahead:
        backward = np.concatenate([o.backward for o in outcomes if o.backward is not None])
        gaps = abs(backward[:-1, 1] - backward[1:, 0]).max(1)
        faulty.update(owner[:-1][joined & ~(gaps <= _AGREEMENT)].tolist())
    return sorted(faulty)


def _walk(job: Job, task: Task, sequence: Bounds, batch_rows: int) -> list[Outcome]:
    """One window after another; and for a task that looks ahead, back again."""
    n_windows = -(-_length(sequence) // batch_rows)
    batches = [stretches([cut], sequence, 1, 1) for cut in even_cuts(sequence, n_windows)]
    outward = _Outward(task) if task.looks_ahead else task
    outcomes: list[Outcome] = []
    entries: list[Floats | None] = [None]
    for batch in batches[:-1] if task.looks_ahead else batches:
        outcome = _evaluate(job, outward, batch, entries[-1])
        assert outcome.forward is not None
        if not task.looks_ahead:
            outcomes.append(outcome._replace(forward=None))
            entries.clear()
        entries.append(outcome.forward[0, 1])
    if task.looks_ahead:
        ending = None
        for batch, entry in zip(batches[::-1], entries[::-1], strict=True):
            outcome = _evaluate(job, task, batch, entry, ending)
            outcomes.append(outcome._replace(forward=None, backward=None))
            if outcome.backward is None:
                break
            ending = outcome.backward[0, 0]
    return outcomes


class _Outward(Score):
    """Only the forward messages of another task."""

    def __init__(self, task: Task) -> None:
        self.best_path = task.best_path
