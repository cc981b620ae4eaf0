"""Element-wise arithmetic that every family uses, such as the exponential and the logarithm."""

import math
from typing import Any, NamedTuple

from latens.arrays import GROUP, Floats
from latens.jit import generic, inlined, kernel, version
from latens.simd import (
    BIAS,
    TILE,
    WHOLE,
    Vector,
    double_tile_of,
    exponent,
    fill,
    larger,
    load,
    load_like,
    low_bits_as_exponent,
    multiply_add,
    power_of_two,
    smaller,
    store,
)

LARGEST = 1e150
"""The largest observation; its square is still finite."""

_FLUSH = 664.0
_LOG2_E = 1 / math.log(2)
_ROOT_2 = math.sqrt(2)


@inlined
def _exp2(f: Vector, scale: float) -> Vector:
    """`scale` 2^f on [-1/2, 1/2]: a Chebyshev fit, good to a few units in the last place."""
    m = multiply_add(f, scale * 7.070977866508138e-09, scale * 1.0205905413765595e-07)
    m = multiply_add(m, f, scale * 1.3215451633221434e-06)
    m = multiply_add(m, f, scale * 1.5252672924850737e-05)
    m = multiply_add(m, f, scale * 0.00015403530424776529)
    m = multiply_add(m, f, scale * 0.0013333558200794592)
    m = multiply_add(m, f, scale * 0.009618129107618665)
    m = multiply_add(m, f, scale * 0.05550410866465167)
    m = multiply_add(m, f, scale * 0.24022650695910075)
    m = multiply_add(m, f, scale * 0.6931471805599462)
    return multiply_add(m, f, scale)


@inlined
def flushed_exp(x: Vector) -> Vector:
    """exp(x) for x <= 0, but zero below about 2^-664, which is 1e-200."""
    x = larger(x, -_FLUSH / _LOG2_E)
    biased = multiply_add(x, _LOG2_E, 1.5 * WHOLE + _FLUSH)
    fraction = multiply_add(x, _LOG2_E, (1.5 * WHOLE + _FLUSH) - biased)
    return _exp2(fraction, 2.0 ** (BIAS - _FLUSH)) * low_bits_as_exponent(biased)


@inlined
def split_exp(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) as (m, n), meaning m 2^n, so that nothing underflows. -inf gives n = -inf."""
    scaled = x * _LOG2_E
    n = (scaled + 1.5 * WHOLE) - 1.5 * WHOLE
    # Past 2^51 the rounding is coarse, and -inf leaves NaN: keep the fraction in range.
    return _exp2(smaller(larger(scaled - n, -0.5), fill(x, 0.5)), 1.0), n


@inlined
def logarithm(x: Vector) -> Vector:
    """log(x) for normal x > 0, by the series of atanh. Zero gives something finite."""
    n = exponent(x * _ROOT_2)
    mantissa = x * power_of_two(0.0 - n)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    fourth = square * square
    # Two interleaved chains are half as long as one.
    even = multiply_add(multiply_add(fourth, 2 / 17, 2 / 13), fourth, 2 / 9)
    odd = multiply_add(multiply_add(fourth, 2 / 19, 2 / 15), fourth, 2 / 11)
    even = multiply_add(multiply_add(even, fourth, 2 / 5), fourth, 2.0)
    odd = multiply_add(multiply_add(odd, fourth, 2 / 7), fourth, 2 / 3)
    return multiply_add(n, 1 / _LOG2_E, s * multiply_add(odd, square, even))


@inlined
def wrap(angle: float) -> float:
    """The same direction, between -pi and pi."""
    return angle - math.tau * math.floor(angle / math.tau + 0.5)


@generic
def transform(function: Any, x: Vector) -> Vector:
    """What `transform_all` applies. Its first argument is a `NamedTuple` whose class names it."""
    raise NotImplementedError


class Exp(NamedTuple):
    unused: int = 0


class Log(NamedTuple):
    unused: int = 0


@version(transform, Exp)
def _transform_exp(function: Any, x: Vector) -> Vector:
    return flushed_exp(x)


@version(transform, Log)
def _transform_log(function: Any, x: Vector) -> Vector:
    return logarithm(x)


@inlined
def transform_all(function: Any, values: Floats, first: int, last: int) -> None:
    """In place, on some padded rows. A polynomial is one long chain of steps, so several
    registers go through it side by side."""
    flat, width = values.reshape(1, values.size), values.shape[1]
    at = first * width
    while at + 2 * TILE <= last * width:
        store(flat, 0, at, transform(function, load_like(double_tile_of(0.0), flat, 0, at)))
        at += 2 * TILE
    for rest in range(at, last * width, GROUP):
        store(flat, 0, rest, transform(function, load(flat, 0, rest)))


@kernel
def any_too_large(y: Floats) -> bool:
    found = False
    flat = y.reshape(y.size)
    for at in range(y.size):
        found |= abs(flat[at]) > LARGEST
    return found
