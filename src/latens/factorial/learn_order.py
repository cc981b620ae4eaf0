"""Which state of a chain is off, and the order of states and chains."""

from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, Ints
from latens.factorial.model import FactorialHMM

_LOWEST_BONUS = 0.25
_ONE_SIGNED = 0.8
_CONVINCING_SIGNS = 4


def arranged(
    model: FactorialHMM, probs: Sequence[Floats], sizes: Sequence[int]
) -> tuple[FactorialHMM, list[Floats]]:
    """The same model and marginals: chains of `sizes`, the largest first, each off in state 0."""
    shares = [own.mean(0) for own in probs]
    offs = _off_states(model._means, shares)
    levels = [means - means[off] for means, off in zip(model._means, offs, strict=True)]
    strengths = [
        share @ ((own - share @ own) ** 2).sum(1) for own, share in zip(levels, shares, strict=True)
    ]
    chains = np.empty(len(sizes), int)
    chains[np.argsort(sizes, kind="stable")] = np.lexsort(
        (-np.array(strengths), np.array(model.n_states))
    )
    orders: list[tuple[int, Ints]] = [
        (m, np.lexsort((np.arange(len(levels[m])) != offs[m], (levels[m] ** 2).sum(1))))
        for m in chains
    ]
    return FactorialHMM(
        [model.initial[m][order] for m, order in orders],
        [model.transition[m][np.ix_(order, order)] for m, order in orders],
        [levels[m][order] for m, order in orders],
        model.noise,
        offset=model.offset + sum(own[off] for own, off in zip(model._means, offs, strict=True)),
    ), [probs[m][:, order] for m, order in orders]


def _off_states(means: Sequence[Floats], shares: Sequence[Floats]) -> list[int]:
    """The commonest states, with a bonus for lying below the others."""
    lows = []
    for own in means:
        rises = own - own[:, None]
        lows.append(rises.sum((1, 2)) / (abs(rises).sum((1, 2)) + 1e-300))
    offs = [
        int(np.argmax(share + _LOWEST_BONUS * low * abs(low)))
        for share, low in zip(shares, lows, strict=True)
    ]
    # Sources that each move all columns one way add something, however long they are on.
    signed = [m for m, low in enumerate(lows) if low.max() > _ONE_SIGNED]
    rising = sum(lows[m][offs[m]] > 0 for m in signed)
    n_signs = len(signed) * (means[0].shape[1] - 1)
    if len(signed) == len(lows) and n_signs >= _CONVINCING_SIGNS and 2 * rising >= len(signed):
        return [int(low.argmax()) for low in lows]
    return offs
