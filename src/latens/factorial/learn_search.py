"""The search for a start from which EM finds the sources.

EM alone stops where two chains share a source, or one holds two. So several starts are tried,
and then repairs, each of which is kept only if the score rises. Long data is searched on a
sample first, and on more of it only while the fit leaves something unexplained.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from latens.arrays import Floats
from latens.factorial import learn_jumps
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import Climb
from latens.factorial.learn_moves import MARGIN, Moves, best_of
from latens.factorial.learn_overlap import is_bursty, is_tangled
from latens.factorial.learn_paths import Pool
from latens.factorial.learn_states import beam_cost
from latens.factorial.model import FactorialHMM
from latens.progress import Progress

_FIRST_STEPS, _STEPS_PER_CHAIN, _GROWTH = 3000, 200, 6
_DOUBT = 5.0
_WORK = 6.0
"""What one search may cost, in the units of `Moves.work`."""

_DEAREST_STEP = 0.25
_PATIENCE = 24
_CHECKS = 6
_FEW = 8


def chain_price(signal: Signal) -> float:
    """What BIC asks of the likelihood for one more binary chain."""
    return (signal.n_dims + 2) / 2 * math.log(len(signal.y) + 1)


def worths(climb: Climb) -> Floats:
    """What each binary chain adds to the score, by its likeliest states."""
    pool = Pool(climb.signal, climb.parts()[0], climb.paths > 0)
    return pool.worths(list(range(climb.model.n_chains)))


class _Search:
    def __init__(self, moves: Moves, whole: Signal, budget: float, is_wary: bool) -> None:
        self.moves, self._whole, self._budget = moves, whole, budget
        self._is_wary = is_wary and whole.n_dims < 3

    @cached_property
    def _more_jumps(self) -> learn_jumps.Jumps:
        """Jumps are cheap to find, and many sources need many of them."""
        return learn_jumps.find_jumps(self._whole.sample(_GROWTH * len(self.moves.signal.y)))

    def _binary(self, size: int, best: Callable[[], Climb]) -> Iterator[Climb | None]:
        moves = self.moves
        room = moves.signal.n_dims / size
        # Independent components need a column for each source, and many sources need more.
        mixtures_first = room > 1.5 or (room >= 1 and (size < 7 or moves.is_restless))
        if mixtures_first:
            yield moves.from_mixtures(size)
        jumped = moves.from_jumps(size, moves.jumps, self._more_jumps if size > _FEW else None)
        yield jumped
        if not mixtures_first and (room >= 1 or size <= _FEW or moves.is_restless or not jumped):
            yield moves.from_mixtures(size)
        for n in itertools.count():
            yield moves.rebased(best())
            if best().method != "exact":
                yield moves.decoded(best())
            if size > 1:
                yield moves.parted(moves.resized(best(), size - 1))
            yield moves.resized(moves.recoded(moves.resized(best(), size + 1)), size, best())
            cuts = np.asarray(np.diff(best().paths, prepend=0).any(0))
            yield moves.from_jumps(size, learn_jumps.jumps_at(moves.signal, cuts))
            yield moves.shifted(best())
            yield moves.rebased(best())
            for k in (1, 2, 3, min(size, 8)):
                yield moves.shaken(best(), k)
            if n == 0:
                yield moves.from_nothing(size)

    def _general(self, sizes: Sequence[int], best: Callable[[], Climb]) -> Iterator[Climb | None]:
        moves = self.moves
        yield moves.grouped(self.best([2] * (sum(sizes) - len(sizes)), patience=4), sizes)
        while True:
            yield moves.rebased(best())
            yield moves.grouped(moves.recoded(moves.ungrouped(best())), sizes, best())
            yield moves.shifted(best())
            for k in (1, 2, 1, 2, 4):
                yield moves.shaken(best(), k)

    def best(
        self, sizes: Sequence[int], start: Climb | None = None, patience: int = _PATIENCE
    ) -> Climb:
        """Attempts end when so many in a row gain little, or sooner if the fit looks sound."""
        moves, found, idle, allowed = self.moves, list[Climb](), 0, patience
        last = moves.work + self._budget * patience / _PATIENCE
        attempts = (
            self._binary(len(sizes), lambda: found[0])
            if max(sizes) == 2
            else self._general(sizes, lambda: found[0])
        )
        for n, attempt in enumerate(itertools.chain([start], attempts)):
            idle += 1
            if attempt is None:
                continue
            if not found or attempt.score > found[0].score - 0.2 * len(moves.signal.y):
                attempt = moves.recoded(attempt)
            if not found or attempt.score > found[0].score + MARGIN:
                if not found or attempt.score > found[0].score + 5 * moves.tol:
                    idle = 0
                found[:], allowed = [attempt], min(patience, self._patience(attempt))
            if idle >= allowed or (moves.work > last and n > 0):
                break
        return found[0]

    def _patience(self, climb: Climb) -> int:
        sizes, n_steps = climb.model.n_states, len(self.moves.signal.y)
        if self.moves.doubt(climb) > _DOUBT:
            return _PATIENCE
        if max(sizes) == 2 and worths(climb).min() < chain_price(self.moves.signal):
            return _PATIENCE // 2
        sureness = min(np.vdot(own, own) for own in climb.expected.probs) / n_steps
        if sureness < 0.98:
            return _PATIENCE // 2
        if sum(sizes) - len(sizes) > _FEW:
            return 0
        # With one or two columns, a wrong fit can look sound.
        return _CHECKS if self.moves.signal.n_dims < 3 and len(sizes) > 1 else 1

    def best_number(self, most: int, start: Climb | None) -> Climb:
        """Binary chains, as many as pay their price."""
        moves, price = self.moves, chain_price(self.moves.signal)

        def value(climb: Climb) -> float:
            return climb.score - price * climb.model.n_chains

        def tried(climb: Climb, size: int, patience: int) -> Climb:
            other = moves.resized(climb, size)
            return self.best([2] * size, other, patience) if patience else other

        best, last = start or self.best([2], patience=2), moves.work + 2 * self._budget
        # Growing one by one to many chains is slow, and the jumps tell about how many there are.
        if not start and (size := min(most, learn_jumps.n_kinds(moves.jumps, moves.rng))) > _FEW:
            best = max(best, self.best([2] * size, patience=2), key=value)
        while (n := best.model.n_chains) < most:
            is_open = n < 3 or moves.is_restless or self._patience(best) > 1
            patience = 2 if is_open and moves.work < last else 0
            more = tried(best, min(most, n + 1 + n // 6 * (moves.doubt(best) > price)), patience)
            if value(more) < value(best) and n + 1 < most and moves.doubt(more) > _DOUBT:
                more = max(more, tried(more, n + 2, patience), key=value)
            # One chain can hold several faint sources, and growth alone does not part them.
            if value(more) < value(best) and n < _FEW and moves.work < last:
                more = max(more, self.best([2] * (n + 1), moves.parted(best), 4), key=value)
            if value(more) < value(best):
                break
            best = more
            if moves.work > last + self._budget:
                break
            # More chains would only spell out the bursts more finely.
            if self._is_wary and n >= _FEW // 2 and is_bursty(best) and is_tangled(best):
                return best
        best = self.best(best.model.n_states, best, _PATIENCE if moves.work < last else 2)
        while (n := best.model.n_chains) > 1:
            n_idle = int(np.count_nonzero(worths(best) < 0)) if n > _FEW else 1
            is_open = self._patience(best) > 1 and moves.work < last + 2 * self._budget
            fewer = tried(best, max(1, n - max(1, n_idle)), _PATIENCE // 2 if is_open else 0)
            if value(fewer) < value(best):
                break
            best = fewer
        return best


def search(
    signal: Signal,
    sizes: Sequence[int] | int,
    rng: np.random.Generator,
    progress: Progress,
    model: FactorialHMM | None = None,
) -> Climb:
    """The last of the `stages`."""
    return deque(stages(signal, sizes, rng, progress, model), 1)[0]


def stages(
    signal: Signal,
    sizes: Sequence[int] | int,
    rng: np.random.Generator,
    progress: Progress,
    model: FactorialHMM | None = None,
    effort: float = 1.0,
    is_wary: bool = False,
) -> Iterator[Climb]:
    """Fits to ever more of `signal`, and last to all of it.

    `sizes` are the chains', or else the most binary chains. A `model` of nearly the same data is
    searched from only if that is cheap. `effort` scales the work that each stage may take.
    With `is_wary`, the number of chains stops growing once they are tangled.
    """
    n_binary = 0 if isinstance(sizes, int) else sum(sizes) - len(sizes)
    n_steps = max(_FIRST_STEPS, _STEPS_PER_CHAIN * n_binary, 20 * signal.n_dims)
    n_steps, work = (n_steps, 0.0) if model is None else (len(signal.y), 2 * _WORK)
    most_work = 3 * effort * _WORK
    while True:
        moves = Moves(signal.sample(n_steps), rng, progress)
        best = None if model is None else moves.climb(model, most=1)
        is_cheap = best is None or best.cost < _DEAREST_STEP * (1 - work / most_work)
        if best is None or (is_cheap and moves.doubt(best) > _DOUBT):
            own = _Search(moves, signal, effort * _WORK, is_wary)
            best = own.best_number(sizes, best) if isinstance(sizes, int) else own.best(sizes, best)
        elif best.method != "exact" and moves.doubt(best) > _DOUBT:
            best = best_of([best, moves.restated(best)])
            if beam_cost(signal, best.model.n_states) < 2 * _WORK and moves.doubt(best) > _DOUBT:
                best = best_of([best, moves.decoded(best, 1)])
        yield best
        if best.signal is signal:
            return
        model, work, n_steps = best.model, work + moves.work, n_steps * _GROWTH
        if _GROWTH * best.cost > _DEAREST_STEP * (1 - work / most_work):
            n_steps = len(signal.y)
