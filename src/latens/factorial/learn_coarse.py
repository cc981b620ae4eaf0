"""The search on data that is no sum of steady levels, such as real mains readings.

There the likelihood gains most from chains that cancel or add up to every stray value. A floor
under the noise makes each step count for less than the chains' own rules, which ends that.
"""

from collections.abc import Sequence

import numpy as np

from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import Climb
from latens.factorial.learn_overlap import SLIGHT_OVERLAP, is_tangled, joint_jumps, overlap
from latens.factorial.learn_search import search, stages
from latens.factorial.model import FactorialHMM
from latens.progress import Progress

_FLOORS = (0.8, 0.4, 0.2, 0.1)
"""Of the noise's deviation, in standard units."""
_EFFORT = 0.2
"""Doubt never ends on such data, and a coarse fit has few local optima."""
_CLEARLY_LESS = 0.7


def untangled_search(
    signal: Signal,
    sizes: Sequence[int] | int,
    rng: np.random.Generator,
    progress: Progress,
    model: FactorialHMM | None = None,
) -> Climb:
    """As `search`, but a tangled fit gives way to a coarse one whose chains switch more apart."""
    coarse = None
    for found in stages(signal, sizes, rng, progress, model, is_wary=True):
        if is_tangled(found):
            coarse = coarse or _finest(signal, sizes, rng, progress, found)
            if joint_jumps(coarse) < _CLEARLY_LESS * joint_jumps(found):
                return coarse
    if coarse and isinstance(sizes, int):
        return search(signal, sizes, rng, progress, found.model)
    return found


def _finest(
    signal: Signal,
    sizes: Sequence[int] | int,
    rng: np.random.Generator,
    progress: Progress,
    tangled: Climb,
) -> Climb:
    """The floor is lowered for as long as the chains stay apart."""
    best, missed = tangled, tangled.parts()[1].std(0).min()
    for floor in (own for own in _FLOORS if own > 1.5 * missed):
        for other in stages(signal.coarsened(floor), sizes, rng, progress, effort=_EFFORT):
            if best is not tangled and _is_worse(other, best):
                return best
        best = other
    return best


def _is_worse(climb: Climb, rival: Climb) -> bool:
    return any(own(climb) > max(SLIGHT_OVERLAP, own(rival)) for own in (overlap, joint_jumps))
