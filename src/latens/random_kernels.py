"""Random numbers inside kernels, from the bit generator SFC64.

A `stream` is its four words, which each draw advances. Normal variates come from Marsaglia and
Tsang's ziggurat, and gamma variates from their squeeze.
"""

import math
from typing import Any

import numpy as np

from latens.arrays import Array, Floats
from latens.jit import inlined, kernel

_LAYERS = 1024
_TAIL = 4.038849846109505
"""Where the base layer ends, if all layers are to have the same area and reach the top."""

_1, _3, _11, _24, _40, _MASK = (np.uint64(value) for value in (1, 3, 11, 24, 40, _LAYERS - 1))
_27, _30, _31 = np.uint64(27), np.uint64(30), np.uint64(31)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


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


def stream_from(rng: np.random.Generator) -> Array:
    """For a generator of 64-bit words, as those of `latens.mcmc` are."""
    return np.asarray(rng.bit_generator.random_raw(4))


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


@inlined
def uniform(stream: Array) -> float:
    """In (0, 1]."""
    u, state = _uniform((stream[0], stream[1], stream[2], stream[3]))
    stream[0], stream[1], stream[2], stream[3] = state
    return u


@inlined
def uniform_at(key: int, place: int) -> float:
    """Number `place` of a sequence in [0, 1), by SplitMix64. Threads can draw them in any order."""
    bits = np.uint64(key) + np.uint64(place) * _GOLDEN
    bits = (bits ^ (bits >> _30)) * _FIRST_MIX
    bits = (bits ^ (bits >> _27)) * _SECOND_MIX
    return float(np.int64((bits ^ (bits >> _31)) >> _11) * 2.0**-53)


@kernel
def normal(stream: Array) -> float:
    x, layer, state = _in_a_layer((stream[0], stream[1], stream[2], stream[3]))
    x, state = _settle(x, layer, state)
    stream[0], stream[1], stream[2], stream[3] = state
    return x


@kernel
def gamma(stream: Array, shape: float) -> float:
    """With a scale of 1. Under a shape of about 0.02 it often rounds to zero; see `log_gamma`."""
    factor = 1.0
    if shape < 1:
        factor, shape = math.exp(math.log(uniform(stream)) / shape), shape + 1
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = normal(stream)
        v = (1 + c * x) ** 3
        if v != v:
            return v
        if v > 0:
            u = uniform(stream)
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return factor * d * v


@kernel
def log_gamma(stream: Array, shape: float) -> float:
    """The logarithm of a gamma variate, which is finite for the smallest shapes too."""
    if shape >= 1:
        return math.log(gamma(stream, shape))
    return math.log(gamma(stream, shape + 1)) + math.log(uniform(stream)) / shape


@kernel
def log_beta(stream: Array, a: float, b: float) -> tuple[float, float]:
    """log(x) and log(1 - x) of a beta variate x."""
    first, second = log_gamma(stream, a), log_gamma(stream, b)
    both = max(first, second) + math.log1p(math.exp(-abs(first - second)))
    return first - both, second - both
