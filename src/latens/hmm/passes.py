"""One exact pass over all the data, in batches on threads.

A long sequence is cut into stretches that are worked on at once. Each starts from a guess some
way before its first row, and the chain forgets the guess. That is never taken on trust: where two
stretches meet, their messages must agree to rounding. If they do not, the margins grow, and if
that cannot help, the sequence is walked from end to end.
"""

import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.hmm.batches import LANES, Batch, Sizes, even_cuts, is_small, stretches, whole_sequences
from latens.hmm.kernels.rings import STOP
from latens.hmm.semi_markov import StagedChain
from latens.hmm.stay_trellis import StayTrellis
from latens.hmm.tasks import Task
from latens.hmm.trellis import Job, Trellis
from latens.parallel import thread_map

_AGREEMENT = 2e-13
"""The relative difference that two messages may have and still count as the same."""

_FIRST_PROBE = 40
_STAY_ROWS = 4096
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
    n_steps, pattern, step_cost = len(job.rows), job.chain.pattern, job.chain.step_cost
    if n_steps == 0:
        return Totals(0.0, [])
    if _goes_by_stays(job, task):
        batches, _ = Sizes(_STAY_ROWS, n_steps, n_steps).share_out(job.offsets, 1)
        outcomes = thread_map(lambda own: _finish(StayTrellis(job, own), task, None), batches)
        return Totals(math.fsum(outcome.scores.sum() for outcome in outcomes), outcomes)
    if is_small(n_steps, step_cost):
        outcome = _evaluate(job, task, whole_sequences(job.offsets))
        return Totals(math.fsum(outcome.scores.tolist()), [outcome])

    columns = job.chain.columns(task.best_path)
    sizes = Sizes.choose(n_steps, columns, step_cost, task.least_batches(columns))
    batches, long = sizes.share_out(job.offsets)
    outcomes = _evaluate_all(job, task, batches, columns)
    if long and not pattern.is_one_way:
        margin = margin or _probe(job, task, max(long, key=_length), sizes)
    if long and margin:
        joined, long, margin = _side_by_side(job, task, long, sizes, margin, columns)
        outcomes += joined
    if long:
        outcomes += _walk(job, task, long, sizes.batch_rows, margin or 1, columns)
    outcomes.sort(key=lambda outcome: outcome.batch.start)
    total = math.fsum(outcome.scores.sum() for outcome in outcomes)
    return Totals(total, outcomes, margin)


def _goes_by_stays(job: Job, task: Task) -> bool:
    chain = job.chain
    if not isinstance(chain, StagedChain) or task.needs_stages(job.emission.n_states):
        return False
    return chain.laws is not None


def _length(bounds: Bounds) -> int:
    return bounds[1] - bounds[0]


def _evaluate(job: Job, task: Task, batch: Batch) -> Outcome:
    trellis = Trellis(job, batch, task.best_path, task.looks_ahead)
    return _finish(trellis, task, None, trellis.forward_edges() if batch.is_cut else None)


def _finish(
    trellis: Any, task: Task, ending: Floats | None, forward: Floats | None = None
) -> Outcome:
    scores = trellis.scores()
    if task.needs_posterior and -np.inf in scores.tolist():
        return Outcome(trellis.batch, scores, None, forward)
    value, backward = task.finish(trellis, ending)
    return Outcome(trellis.batch, scores, value, forward, backward, trellis.negligible)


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
    length = _FIRST_PROBE
    while 2 * length <= longest:
        # Two pairs of windows; those of a pair cover the same rows, after different starts.
        places = [stop for _, stop in even_cuts(sequence, 3)[:2]]
        wanted = [(place - lead, place + length) for place in places for lead in (2, 9)]
        batch = stretches(wanted, sequence, 1, 1)
        trellis = Trellis(job, batch, task.best_path, False)
        elapsed = np.arange(1, 9) * length // 8
        rows = batch.windows[:, STOP, None] - 1 - length + elapsed
        seen = trellis.log_filtered(rows.ravel()).reshape(2, 2, len(elapsed), -1)
        gaps = _disagreement(seen[:, 0], seen[:, 1], trellis.negligible, task.best_path).max(0)
        if gaps[-1] * _AGREEMENT < 1e-3:
            needed = float(elapsed[np.argmax(gaps <= 1)])
            if gaps[-1] > 1:
                needed = length * math.log(_AGREEMENT, gaps[-1] * _AGREEMENT)
            # The chain forgets faster in some places than in others, and best paths more so.
            # A long stretch can afford a margin that is next to certain.
            margin = (2.5 if task.best_path else 1.7) * needed + 16
            return min(longest, int(max(margin, sizes.batch_rows / LANES / 40)))
        length *= 3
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
        stubborn.update(plans[n][0] for n in pending if 2 * margin > _length(plans[n][1][0]))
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


def _walk(
    job: Job, task: Task, sequences: list[Bounds], rows: int, margin: int, columns: int
) -> list[Outcome]:
    """Windows that each wait for the forward message of the one before.

    All else overlaps: while one thread goes forwards, another prepares or finishes its window.
    Backward messages start from guesses, and a window whose guess was wrong is done again.
    """
    after = max(margin, rows // 16) if task.looks_ahead else 1
    legs = [
        _Leg(turn, stretches([cut], sequence, 1, after), sequence)
        for sequence in sequences
        for turn, cut in enumerate(even_cuts(sequence, -(-_length(sequence) // rows)))
    ]
    for leg, following in pairwise(legs):
        if following.turn:
            leg.onward = following.entry = Future()

    def go(leg: _Leg) -> None:
        try:
            entry = leg.entry.result if leg.entry else None
            trellis = Trellis(job, leg.batch, task.best_path, task.looks_ahead, entry)
            if leg.onward:
                leg.onward.set_result(trellis.forward_edges()[0, 1])
        except BaseException as error:
            if leg.onward and not leg.onward.done():
                leg.onward.set_exception(error)
            raise
        leg.outcome = _finish(trellis, task, None)
        if not task.looks_ahead:
            leg.entry = leg.onward = None

    in_turn = sorted(legs, key=lambda leg: leg.turn)
    thread_map(go, in_turn, task.most_threads((rows + after) * columns))
    for following, leg in pairwise(reversed(legs)):
        guess, truth = leg.outcome.backward, following.outcome.backward
        if not following.turn or guess is None or truth is None:
            continue
        if not abs(guess[0, 1] - truth[0, 0]).max() <= _AGREEMENT:
            batch = stretches([(leg.batch.start, leg.batch.stop)], leg.sequence, 1, 1)
            trellis = Trellis(
                job, batch, task.best_path, True, leg.entry.result if leg.entry else None
            )
            leg.outcome = _finish(trellis, task, truth[0, 0])
    return [leg.outcome for leg in legs]


@dataclass
class _Leg:
    turn: int
    batch: Batch
    sequence: Bounds
    entry: "Future[Floats] | None" = None
    onward: "Future[Floats] | None" = None
    outcome: Outcome = field(init=False)
