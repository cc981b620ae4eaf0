"""Which state of a chain is off, and the order of states and chains."""

import math
from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, Ints
from latens.factorial.learn_em import whitener
from latens.factorial.model import FactorialHMM

_LOWEST_BONUS = 0.25
_ONE_SIGNED = 0.8
_CONVINCING_SIGNS = 4
_LOW_BASE = 0.25
_MOST_NUMBERS, _FEWEST_OFF, _USUAL_BONUS = 1 << 22, 20, 2.0


def arranged(
    model: FactorialHMM, probs: Sequence[Floats], sizes: Sequence[int], zero: Floats | None
) -> tuple[FactorialHMM, list[Floats]]:
    """The same model and marginals: chains of `sizes`, the largest first, each off in state 0.

    `zero` is the user's zero in the model's units, if it may mean that nothing is on.
    """
    shares = [own.mean(0) for own in probs]
    offs = _off_states(model._means, shares, zero if zero is None else zero - model.offset)
    if zero is not None:
        offs = _states_at(zero, model, [len(probs[0]) * own for own in shares], offs)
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


def _off_states(
    means: Sequence[Floats], shares: Sequence[Floats], zero: Floats | None
) -> list[int]:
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
    is_convincing = n_signs >= _CONVINCING_SIGNS or (zero is not None and _is_total(means, zero))
    if len(signed) == len(lows) and is_convincing and 2 * rising >= len(signed):
        return [int(low.argmax()) for low in lows]
    return offs


def _is_total(means: Sequence[Floats], zero: Floats) -> bool:
    """Whether the lowest sum lies a little above zero, as a total of loads does."""
    base, span = sum(own.min(0) for own in means) - zero, sum(np.ptp(own, axis=0) for own in means)
    return bool(((base > 0) & (base < _LOW_BASE * span)).all())


def _states_at(
    zero: Floats, model: FactorialHMM, counts: Sequence[Floats], usual: list[int]
) -> list[int]:
    """The joint state whose sum is zero, as nearly as its `counts` can tell; or else `usual`."""
    sizes, n_dims = model.n_states, model.n_dims
    if math.prod(sizes) * (n_dims + len(sizes)) > _MOST_NUMBERS:
        return usual
    joint = np.indices(sizes).reshape(len(sizes), -1)
    sums = model.offset + sum(own[k] for own, k in zip(model._means, joint, strict=True))
    seen = np.array([own[k] + 1e-9 for own, k in zip(counts, joint, strict=True)])
    misses = (((sums - zero) @ whitener(model.noise)) ** 2).sum(1) / (1 / seen).sum(0)
    costs = misses - 2 * np.log(seen).sum(0) + _USUAL_BONUS * np.not_equal(usual, joint.T).sum(1)
    costs[(misses > n_dims + 4 * math.sqrt(2 * n_dims) + 4) | (seen.min(0) < _FEWEST_OFF)] = np.inf
    return joint[:, costs.argmin()].tolist() if costs.min() < np.inf else usual
