"""Eight float64 values handled as one, so that a criterion scores eight cuts per operation.

Lanes take `+ - * /`, comparisons (which give a mask) and `& |` on masks; a number beside them counts in
every lane. The width is fixed and nothing is reassociated, so every CPU computes the same bits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .compiler import step
from .machine import I32, I64, address, as_vector, broadcast, call_llvm

LANES = 8
Lanes: TypeAlias = Any

_FLOATS, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(I64, LANES)


class _LanesType(types.Type):
    def __init__(self, name: str, item: Any) -> None:
        self.vector = ir.VectorType(item, LANES)
        super().__init__(name)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, kind.vector)


_lanes, _mask = _LanesType("lanes", ir.DoubleType()), _LanesType("mask", ir.IntType(1))


def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, _LanesType)
        else broadcast(builder, context.cast(builder, value, kind, types.float64), LANES)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, LANES), list(picks)))


def _define_operator(operation: Any, result: _LanesType, build: Callable[..., Any]) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: result if isinstance(a, _LanesType) or isinstance(b, _LanesType) else None

    @lower_builtin(operation, _LanesType, _LanesType)
    @lower_builtin(operation, _LanesType, types.Number)
    @lower_builtin(operation, types.Number, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_spread(context, builder, signature.args, arguments))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _build in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _lanes, getattr(ir.IRBuilder, _build))
    _define_operator(getattr(operator, f"i{_name}"), _lanes, getattr(ir.IRBuilder, _build))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), _mask, _comparison(_symbol))
_define_operator(operator.and_, _mask, ir.IRBuilder.and_)
_define_operator(operator.or_, _mask, ir.IRBuilder.or_)


def _as_floats(builder: Any, vector: Any, dtype: Any) -> Any:
    if isinstance(dtype, types.Integer):
        return builder.sitofp(vector, _FLOATS) if dtype.signed else builder.uitofp(vector, _FLOATS)
    return vector if dtype == types.float64 else builder.fpext(vector, _FLOATS)


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """The eight numbers from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = as_vector(builder, address(context, builder, signature, arguments, LANES), LANES)
        return _as_floats(builder, builder.load(pointer, align=1), array.dtype)

    return _lanes(array, index), generate


@intrinsic
def load_pairs(typing_context: Any, array: Any, index: Any) -> Any:
    """The eight pairs from `array[index]` on, as their first and their second members."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = as_vector(builder, address(context, builder, signature, arguments, 2 * LANES), 2 * LANES)
        pairs = builder.load(pointer, align=1)
        members = [_shuffle(builder, pairs, pairs, range(first, 2 * LANES, 2)) for first in (0, 1)]
        floats = [_as_floats(builder, member, array.dtype) for member in members]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(_lanes, 2)(array, index), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write lanes, or eight copies of a number, from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = as_vector(builder, address(context, builder, signature, arguments, LANES), LANES)
        (vector,) = _spread(context, builder, [values], arguments[2:])
        if array.dtype != types.float64:
            narrow = builder.fptosi if isinstance(array.dtype, types.Integer) else builder.fptrunc
            vector = narrow(vector, pointer.type.pointee)
        builder.store(vector, pointer, align=1)

    return types.void(array, index, values), generate


@intrinsic
def store_pairs(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Write eight pairs to a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = as_vector(builder, address(context, builder, signature, arguments, 2 * LANES), 2 * LANES)
        picks = ir.Constant(ir.VectorType(I32, 2 * LANES), [i // 2 + i % 2 * LANES for i in range(2 * LANES)])
        builder.store(
            builder.fptrunc(builder.shuffle_vector(*arguments[2:], picks), pointer.type.pointee), pointer, align=1
        )

    return types.void(array, index, first, second), generate


@intrinsic
def splat(typing_context: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _lanes(types.float64), lambda context, builder, _, values: broadcast(builder, values[0], LANES)


@intrinsic
def lane_numbers(typing_context: Any) -> Any:
    """0, 1, ... 7."""
    return _lanes(), lambda *_: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)])


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*_spread(context, builder, signature.args, arguments))

    return _lanes(mask, if_true, if_false), generate


@intrinsic
def first_true(typing_context: Any, mask: Any) -> Any:
    """The first lane in which the mask holds, or `LANES` if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), I64)

    return types.int64(mask), generate


@intrinsic
def largest(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (4, 2, 1):
            other = _shuffle(builder, vector, vector, (lane ^ distance for lane in range(LANES)))
            vector = builder.select(builder.fcmp_ordered(">", other, vector), other, vector)
        return builder.extract_element(vector, I32(0))

    return types.float64(values), generate


@intrinsic
def last(typing_context: Any, values: Any) -> Any:
    return types.float64(values), lambda context, builder, _, given: builder.extract_element(given[0], I32(LANES - 1))


@intrinsic
def running_sum(typing_context: Any, values: Any) -> Any:
    """Each lane plus all lanes before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, zeros = arguments[0], ir.Constant(_FLOATS, [0.0] * LANES)
        for distance in (1, 2, 4):
            earlier = _shuffle(builder, zeros, vector, range(LANES - distance, 2 * LANES - distance))
            vector = builder.fadd(vector, earlier)
        return vector

    return _lanes(values), generate


@intrinsic
def rounded(typing_context: Any, values: Any) -> Any:
    """The nearest whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.rint.v{LANES}f64", _FLOATS, arguments[0])

    return _lanes(values), generate


def _words(number: int) -> Any:
    return ir.Constant(_WORDS, [number] * LANES)


@intrinsic
def _split_exponent(typing_context: Any, values: Any) -> Any:
    """Write positive numbers as m × 2**e with m between √½ and √2, and return (m, e)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _WORDS)
        exponent = builder.ashr(builder.sub(bits, _words(0x3FE6A09E667F3BCD)), _words(52))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _words(52))), _FLOATS)
        power = builder.sitofp(builder.trunc(exponent, ir.VectorType(I32, LANES)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissa, power])

    return types.UniTuple(_lanes, 2)(values), generate


@intrinsic
def _power_of_two(typing_context: Any, exponents: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = builder.sext(builder.fptosi(arguments[0], ir.VectorType(I32, LANES)), _WORDS)
        return builder.bitcast(builder.shl(builder.add(whole, _words(1023)), _words(52)), _FLOATS)

    return _lanes(exponents), generate


@step
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@step
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


@step
def absolute(x: Lanes) -> Lanes:
    return maximum(x, 0.0 - x)


@step
def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive numbers, to the last bit or two, as a series of 2 atanh."""
    mantissa, exponent = _split_exponent(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = s * s, splat(2 / 19)
    for k in range(17, 0, -2):
        series = series * square + 2 / k
    return series * s + exponent * math.log(2.0)


@step
def exp(x: Lanes) -> Lanes:
    """e**x to about 1e-13, with x held inside ±700."""
    x = minimum(maximum(x, -700.0), 700.0)
    whole = rounded(x * (1 / math.log(2.0)))
    rest, series = x - whole * math.log(2.0), splat(1.0)
    for k in range(10, 0, -1):
        series = series * (rest * (1 / k)) + 1.0
    return series * _power_of_two(whole)
