"""Explicit vectors of float64 for Numba kernels.

LLVM does not vectorise short loops of unknown length, nor `exp`, and those are most of an HMM.
Each function here has a NumPy body, which defines it and runs when the compiler is off, and
beside it the instructions that replace it in a kernel. LLVM maps them to whatever the CPU has.
Vectors support `+ - * /` and mix with scalars. A `like` argument only sets the width.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

from latens.arrays import GROUP, Array, Floats
from latens.jit import inlined

Vector: TypeAlias = Floats
F = TypeVar("F", bound=Callable[..., Any])

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

TILE = 16 if "+avx512f" in _FEATURES else 8
"""The width of two registers. Four tiles of sums keep the multipliers busy."""

LANES = 16
"""Independent problems side by side: several registers, so that their steps overlap."""

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
BIAS, _MANTISSA_BITS = 1023.0, 52
WHOLE = 2.0**_MANTISSA_BITS
"""Doubles from here up are whole, so adding it rounds, and leaves the result in the low bits."""


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float64x{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(_DOUBLE, vector.width))


class _Emitter:
    """LLVM's instruction builder, with the Numba types of one call at hand."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.signature = context, builder, signature
        # See `keep_loops_rolled`.
        builder.function.attributes.add("optsize")
        kinds = (signature.return_type, *signature.args)
        self.width = next((kind.width for kind in kinds if isinstance(kind, _VectorType)), 1)

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self.builder, instruction)

    def constant(self, element: Any, value: float) -> Any:
        return ir.Constant(ir.VectorType(element, self.width), [value] * self.width)

    def pick(self, vector: Any, lanes: Any, more: Any = None) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
        return self.shuffle_vector(vector, more or vector, mask)

    def spread(self, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        first = self.insert_element(self.constant(_DOUBLE, 0.0), value, _INT32(0))
        return self.pick(first, [0] * self.width)

    def larger(self, a: Any, b: Any) -> Any:
        return self.select(self.fcmp_ordered(">", a, b), a, b)

    def halve(self, vector: Any, combine: Any, width: int) -> Any:
        while (size := vector.type.count) > width:
            low, high = range(size // 2), range(size // 2, size)
            vector = combine(self.pick(vector, low), self.pick(vector, high))
        return vector if width > 1 else self.extract_element(vector, _INT32(0))

    def any_lane(self, relation: str, a: Any, b: Any) -> Any:
        mask = self.bitcast(self.fcmp_ordered(relation, a, self.spread(b)), ir.IntType(self.width))
        return self.icmp_unsigned("!=", mask, mask.type(0))

    def bits(self, vector: Any) -> Any:
        return self.bitcast(vector, ir.VectorType(_INT64, self.width))

    def floats(self, bits: Any) -> Any:
        return self.bitcast(bits, ir.VectorType(_DOUBLE, self.width))

    def magnitude(self, vector: Any) -> Any:
        return self.floats(self.and_(self.bits(vector), self.constant(_INT64, 2**63 - 1)))

    def address(self, array: Any, row: Any, column: Any) -> Any:
        (kind,) = (kind for kind in self.signature.args if isinstance(kind, types.Array))
        if (kind.ndim, kind.layout, kind.dtype) != (2, "C", types.float64):
            raise TypeError(f"vectors need a contiguous float64 matrix, not {kind}")
        fields = self.context.make_array(kind)(self.context, self.builder, array)
        rows, columns = cgutils.unpack_tuple(self.builder, fields.shape)
        if config.BOUNDSCHECK:
            last = self.add(column, column.type(self.width - 1))
            for index, size in ((row, rows), (column, columns), (last, columns)):
                cgutils.do_boundscheck(self.context, self.builder, index, size)
        start = self.gep(fields.data, [self.add(self.mul(row, columns), column)], inbounds=True)
        element = ir.VectorType(_DOUBLE, self.width) if self.width > 1 else _DOUBLE
        return self.bitcast(start, element.as_pointer())


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _register(function: Any, patterns: Any, emit: Callable[..., Any], returns: Any) -> None:
    def result(*kinds: Any) -> Any:
        if isinstance(returns, float):
            return _VectorType(int(returns * kinds[0].width))
        return returns or _first_vector(*kinds)

    typers = {
        0: lambda: result(),
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        3: lambda a, b, c: result(a, b, c),
        4: lambda a, b, c, d: result(a, b, c, d),
    }

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        widened = [
            context.cast(builder, value, kind, types.int64)
            if isinstance(kind, types.Integer)
            else value
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        value = emit(_Emitter(context, builder, signature), *widened)
        return context.get_dummy_value() if returns is types.none else value

    type_callable(function)(lambda context: typers[len(patterns[0])])
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def _compiles_to(emit: Callable[..., Any], returns: Any = None) -> Callable[[F], F]:
    """`returns` is a type, a multiple of the first argument's width, or by default that width."""

    def decorate(function: F) -> F:
        _register(function, [[types.Any] * function.__code__.co_argcount], emit, returns)
        return function

    return decorate


def _register_operator(function: Any, instruction: str) -> None:
    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        return getattr(e, instruction)(e.spread(a), e.spread(b))

    patterns = [(_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType)]
    _register(function, patterns, emit, None)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


@_compiles_to(lambda e: None, types.none)
def keep_loops_rolled() -> None:
    """Stop LLVM from unrolling the caller's loops, as any use of a vector does.

    Loops over groups often run once, and unrolling those is slower to compile and to run.
    """


@_compiles_to(_Emitter.spread, _VectorType(GROUP))
def group_of(value: float) -> Vector:
    return np.full(GROUP, value)


@_compiles_to(_Emitter.spread, _VectorType(TILE))
def tile_of(value: float) -> Vector:
    return np.full(TILE, value)


@_compiles_to(_Emitter.spread, _VectorType(2 * TILE))
def double_tile_of(value: float) -> Vector:
    return np.full(2 * TILE, value)


@_compiles_to(_Emitter.spread, _VectorType(LANES))
def lanes_of(value: float) -> Vector:
    return np.full(LANES, value)


@_compiles_to(lambda e, like, value: e.spread(value))
def fill(like: Vector, value: float) -> Vector:
    return np.full_like(like, value)


@_compiles_to(lambda e, *place: e.load(e.address(*place)), types.float64)
def item(array: Array, row: int, column: int) -> float:
    """`array[row, column]`, without the test for negative indices."""
    return float(array[row, column])


@_compiles_to(lambda e, *place: e.load(e.address(*place), align=8), _VectorType(GROUP))
def load(array: Array, row: int, column: int) -> Vector:
    return array[row, column : column + GROUP].copy()


@_compiles_to(lambda e, like, *place: e.load(e.address(*place), align=8))
def load_like(like: Vector, array: Array, row: int, column: int) -> Vector:
    return array[row, column : column + len(like)].copy()


@_compiles_to(lambda e, a, i, j, value: e.store(value, e.address(a, i, j), align=8), types.none)
def store(array: Array, row: int, column: int, value: Vector) -> None:
    array[row, column : column + len(value)] = value


@_compiles_to(lambda e, a, b: e.pick(a, range(e.width), b), 2.0)
def join(a: Vector, b: Vector) -> Vector:
    return np.concatenate([a, b])


@_compiles_to(lambda e, v: e.pick(v, range(e.width)), 0.5)
def first_half(vector: Vector) -> Vector:
    return vector[: len(vector) // 2]


@_compiles_to(lambda e, v: e.pick(v, range(e.width, 2 * e.width)), 0.5)
def second_half(vector: Vector) -> Vector:
    return vector[len(vector) // 2 :]


@_compiles_to(lambda e, a, b: e.pick(a, (0, 4, 1, 5), b))
def _zip_low(a: Vector, b: Vector) -> Vector:
    return np.array([a[0], b[0], a[1], b[1]])


@_compiles_to(lambda e, a, b: e.pick(a, (2, 6, 3, 7), b))
def _zip_high(a: Vector, b: Vector) -> Vector:
    return np.array([a[2], b[2], a[3], b[3]])


@inlined
def transposed(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The columns of four groups."""
    ac, bd, ca, db = _zip_low(a, c), _zip_low(b, d), _zip_high(a, c), _zip_high(b, d)
    return _zip_low(ac, bd), _zip_high(ac, bd), _zip_low(ca, db), _zip_high(ca, db)


def _emit_group(e: _Emitter, *values: Any) -> Any:
    vector = e.constant(_DOUBLE, 0.0)
    for lane, value in enumerate(values):
        vector = e.insert_element(vector, value, _INT32(lane))
    return vector


@_compiles_to(_emit_group, _VectorType(GROUP))
def group(a: float, b: float, c: float, d: float) -> Vector:
    return np.array([a, b, c, d])


def _emit_multiply_add(e: _Emitter, *terms: Any) -> Any:
    vector = ir.VectorType(_DOUBLE, e.width)
    shape = ir.FunctionType(vector, [vector] * 3)
    fused = cgutils.get_or_insert_function(e.module, shape, f"llvm.fmuladd.v{e.width}f64")
    return e.call(fused, [e.spread(term) for term in terms])


@_compiles_to(_emit_multiply_add)
def multiply_add(a: Vector | float, b: Vector | float, c: Vector | float) -> Vector:
    return np.asarray(a * b + c)


@_compiles_to(lambda e, a, b: e.larger(a, e.spread(b)))
def larger(a: Vector, b: Vector | float) -> Vector:
    """The larger of each pair; `b` where `a` is NaN."""
    return np.where(a > b, a, b)


@_compiles_to(lambda e, a, b: e.select(e.fcmp_ordered("<", a, b), a, b))
def smaller(a: Vector, b: Vector) -> Vector:
    return np.where(a < b, a, b)


@_compiles_to(_Emitter.magnitude)
def magnitude(vector: Vector) -> Vector:
    return abs(vector)


def _emit_zero_under(e: _Emitter, vector: Any, bounds: Any) -> Any:
    is_under = e.fcmp_ordered("<", e.magnitude(vector), bounds)
    return e.select(is_under, e.constant(_DOUBLE, 0.0), vector)


@_compiles_to(_emit_zero_under)
def zero_under(vector: Vector, bounds: Vector) -> Vector:
    """Zero where the magnitude is under the bound."""
    return np.where(abs(vector) < bounds, 0.0, vector)


@_compiles_to(lambda e, v: e.halve(v, e.fadd, 1), types.float64)
def total(vector: Vector) -> float:
    return float(vector.sum())


@_compiles_to(lambda e, v: e.halve(v, e.larger, 1), types.float64)
def largest(vector: Vector) -> float:
    return float(vector.max())


@_compiles_to(lambda e, v: e.halve(v, e.larger, GROUP), _VectorType(GROUP))
def fold_larger(vector: Vector) -> Vector:
    """Narrow any vector to one group, keeping its largest element."""
    return np.asarray(vector.reshape(-1, GROUP).max(0))


@_compiles_to(lambda e, v, bound: e.any_lane(">", v, bound), types.boolean)
def any_above(vector: Vector, bound: float) -> bool:
    return bool((vector > bound).any())


@_compiles_to(lambda e, v, bound: e.any_lane("<", v, bound), types.boolean)
def any_below(vector: Vector, bound: float) -> bool:
    return bool((vector < bound).any())


def _emit_shift(e: _Emitter, x: Any) -> Any:
    return e.floats(e.shl(e.bits(x), e.constant(_INT64, _MANTISSA_BITS)))


@_compiles_to(_emit_shift)
def low_bits_as_exponent(x: Vector) -> Vector:
    """For x = 2^52 + n with 0 <= n < 2047: 2^(n - 1023), or zero for n = 0."""
    return (x.view(np.int64) << _MANTISSA_BITS).view(np.float64)


@inlined
def power_of_two(n: Vector) -> Vector:
    """2^n for whole n up to 1023; zero for NaN and where the result would be subnormal."""
    return low_bits_as_exponent(larger(n, -BIAS) + (WHOLE + BIAS))


def _emit_exponent(e: _Emitter, x: Any) -> Any:
    field = e.lshr(e.bits(x), e.constant(_INT64, _MANTISSA_BITS))
    offset = e.constant(_DOUBLE, WHOLE)
    biased = e.floats(e.or_(field, e.bits(offset)))
    return e.fsub(biased, e.constant(_DOUBLE, WHOLE + BIAS))


@_compiles_to(_emit_exponent)
def exponent(x: Vector) -> Vector:
    """floor(log2 x) for normal x > 0, and -1023 for zero."""
    return np.where(x > 0, np.frexp(x)[1] - 1.0, -BIAS)


@_compiles_to(
    lambda e, test, a, b: e.select(e.fcmp_ordered(">", test, e.spread(_DOUBLE(0))), a, e.spread(b))
)
def where_positive(test: Vector, a: Vector, b: Vector | float) -> Vector:
    return np.where(test > 0, a, b)


_EXPONENT_BITS = 11
FIXED_ZERO = 2.0**_EXPONENT_BITS
"""From here to twice this, a double's low bits can hold another's exponent and 41 of its digits."""


@_compiles_to(lambda e, y: e.floats(e.shl(e.bits(y), e.constant(_INT64, _EXPONENT_BITS))))
def from_fixed(y: Vector) -> Vector:
    """For y = `FIXED_ZERO` + 1023 + n + f, n whole and 0 <= f < 1: (1 + f) 2^n. 0 at the bottom."""
    return (y.view(np.int64) << _EXPONENT_BITS).view(np.float64)


def _emit_to_fixed(e: _Emitter, x: Any) -> Any:
    digits = e.lshr(e.bits(x), e.constant(_INT64, _EXPONENT_BITS))
    return e.floats(e.or_(digits, e.bits(e.constant(_DOUBLE, FIXED_ZERO))))


@_compiles_to(_emit_to_fixed)
def to_fixed(x: Vector) -> Vector:
    """The inverse of `from_fixed`, for x >= 0."""
    digits = x.view(np.int64) >> _EXPONENT_BITS
    return np.asarray(digits | np.float64(FIXED_ZERO).view(np.int64)).view(np.float64)
