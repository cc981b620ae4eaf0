"""Normal variates by Marsaglia and Tsang's ziggurat, from the bit generator SFC64."""

import math
from typing import Any

import numpy as np

from latens.arrays import Array, Floats
from latens.jit import inlined, kernel

_LAYERS = 1024
_TAIL = 4.038849846109505
"""Where the base layer ends, if all layers are to have the same area and reach the top."""

_1, _3, _11, _24, _40, _MASK = (np.uint64(value) for value in (1, 3, 11, 24, 40, _LAYERS - 1))


def _layer_edges() -> Floats:
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


EDGES = _layer_edges()
_HEIGHTS, _STEPS = np.exp(-(EDGES**2) / 2), EDGES * 2.0**-52


@inlined
def _next(state: Any) -> tuple[Any, Any]:
    a, b, c, count = state
    bits = a + b + count
    return bits, (b ^ (b >> _11), c + (c << _3), ((c << _24) | (c >> _40)) + bits, count + _1)


@inlined
def _uniform(state: Any) -> tuple[float, Any]:
    """In (0, 1]."""
    bits, state = _next(state)
    return (np.int64(bits >> _11) + 1) * 2.0**-53, state


@inlined
def _in_a_layer(state: Any) -> tuple[float, Any, Any]:
    bits, state = _next(state)
    layer = bits & _MASK
    # The sign comes with the number: a branch on it would be mispredicted half the time.
    return (np.int64(bits) >> 11) * _STEPS[layer], layer, state


@inlined
def _settle(x: float, layer: Any, state: Any) -> tuple[float, Any]:
    """Finish a draw that fell on the overhang of its layer."""
    while abs(x) >= EDGES[layer + _1]:
        u, state = _uniform(state)
        if layer == 0:
            v, state = _uniform(state)
            while -2 * math.log(v) < (math.log(u) / _TAIL) ** 2:
                u, state = _uniform(state)
                v, state = _uniform(state)
            return math.copysign(_TAIL - math.log(u) / _TAIL, x), state
        low = _HEIGHTS[layer]
        if low + u * (_HEIGHTS[layer + _1] - low) < math.exp(-0.5 * x * x):
            break
        x, layer, state = _in_a_layer(state)
    return x, state


@kernel
def fill_normal(seed: Array, centre: float, scale: float, out: Floats) -> None:
    """`seed` is three random 64-bit words."""
    state, at = (seed[0], seed[1], seed[2], _1), 0
    while at < len(out):
        x, layer, state = _in_a_layer(state)
        # The usual case has a loop of its own, without calls, so that it stays in registers.
        while abs(x) < EDGES[layer + _1] and at < len(out) - 1:
            out[np.uint64(at)] = centre + scale * x
            at += 1
            x, layer, state = _in_a_layer(state)
        x, state = _settle(x, layer, state)
        out[at] = centre + scale * x
        at += 1
