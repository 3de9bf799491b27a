"""A SIMD vector of eight float64 values, so that a criterion scores eight cuts per operation.

Vectors take `+ - * /`, comparisons (which give a mask) and `& |` on masks. A number beside a vector counts in every
lane. The width is fixed and nothing is reassociated, so every CPU computes the same bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .decorators import Array
from .llvm import I32, I64, Items, broadcast, call_llvm, compiled_as, shuffle

LANES = 8
Vector: TypeAlias = Any
Mask: TypeAlias = Any

_FLOATS, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(I64, LANES)
_HALF_ROOT_BITS = 0x3FE6A09E667F3BCD  # those of √½


class _VectorType(types.Type):
    def __init__(self, name: str, item: Any) -> None:
        self.vector = ir.VectorType(item, LANES)
        super().__init__(name)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.vector)


_vector, _mask = _VectorType("vector", ir.DoubleType()), _VectorType("mask", ir.IntType(1))


class _PythonVector(np.ndarray[Any, Any]):
    """A vector is a value, so `+=` must not change the array that another name holds."""

    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__, __itruediv__ = np.ndarray.__mul__, np.ndarray.__truediv__  # type: ignore[assignment]


def _as_vector(values: Any) -> Vector:
    return np.full(LANES, values, np.float64).view(_PythonVector)


def run_at(array: Array, index: Any, count: int) -> Array:
    """In plain Python, a view of `count` items from `array[index]` on."""
    *leading, first = index if isinstance(index, tuple) else (index,)
    items = array[(*leading, slice(first, first + count))]
    if len(items) < count:
        raise IndexError(f"a vector at {index} leaves an array of the shape {array.shape}")
    return np.asarray(items)


def _broadcast_numbers(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if isinstance(kind, _VectorType)
        else broadcast(builder, context.cast(builder, value, kind, types.float64), LANES)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(operation: Any, result: _VectorType, build: Callable[..., Any]) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: result if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None

    @lower_builtin(operation, _VectorType, _VectorType)
    @lower_builtin(operation, _VectorType, types.Number)
    @lower_builtin(operation, types.Number, _VectorType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_broadcast_numbers(context, builder, signature.args, arguments))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _build in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _vector, getattr(ir.IRBuilder, _build))
    _define_operator(getattr(operator, f"i{_name}"), _vector, getattr(ir.IRBuilder, _build))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), _mask, _comparison(_symbol))
_define_operator(operator.and_, _mask, ir.IRBuilder.and_)
_define_operator(operator.or_, _mask, ir.IRBuilder.or_)


def _widen(builder: Any, vector: Any, dtype: Any) -> Any:
    if isinstance(dtype, types.Integer):
        return builder.sitofp(vector, _FLOATS) if dtype.signed else builder.uitofp(vector, _FLOATS)
    return vector if dtype == types.float64 else builder.fpext(vector, _FLOATS)


def _load(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widen(builder, Items(context, builder, signature.args, arguments, LANES).load(), array.dtype)

    return _vector(array, index), generate


@compiled_as(_load)
def load(array: Array, index: Any) -> Vector:
    """The eight numbers from `array[index]` on."""
    return _as_vector(run_at(array, index, LANES))


def _load_pairs(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = Items(context, builder, signature.args, arguments, 2 * LANES).load()
        members = [shuffle(builder, pairs, pairs, range(first, 2 * LANES, 2)) for first in (0, 1)]
        return context.make_tuple(builder, signature.return_type, [_widen(builder, x, array.dtype) for x in members])

    return types.UniTuple(_vector, 2)(array, index), generate


@compiled_as(_load_pairs)
def load_pairs(array: Array, index: Any) -> tuple[Vector, Vector]:
    """The eight pairs from `array[index]` on, as their first and their second members."""
    pairs = run_at(array, index, 2 * LANES)
    return _as_vector(pairs[::2]), _as_vector(pairs[1::2])


_MIXED = [0, 2, 1, 3, 4, 6, 5, 7]


def _mixed(typing_context: Any, values: Any) -> Any:
    return _vector(values), lambda context, builder, _, given: shuffle(builder, given[0], given[0], _MIXED)


@compiled_as(_mixed)
def mixed(values: Vector) -> Vector:
    """The lanes 0, 2, 1, 3, 4, 6, 5, 7; twice is no change. AVX2 parts pairs into this order at a third of the cost."""
    return values[_MIXED]


def _backwards(typing_context: Any, values: Any) -> Any:
    picks = range(LANES)[::-1]
    return _vector(values), lambda context, builder, _, given: shuffle(builder, given[0], given[0], picks)


@compiled_as(_backwards)
def backwards(values: Vector) -> Vector:
    """The lanes in reverse order."""
    return values[::-1]


def _gather(typing_context: Any, array: Any, start: Any, offsets: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), LANES), ir.Undefined)
        for lane in range(LANES):
            offset = builder.extract_element(
                Items(context, builder, (offsets, types.int64), (arguments[2], I64(lane))).load(), I32(0)
            )
            item = Items(
                context, builder, (array, types.int64), (arguments[0], builder.add(arguments[1], offset))
            ).load()
            items = builder.insert_element(items, builder.extract_element(item, I32(0)), I32(lane))
        words = items if array.dtype.bitwidth == 32 else builder.zext(items, ir.VectorType(I32, LANES))
        return builder.sitofp(words, _FLOATS)

    return _vector(array, types.int64, offsets), generate


@compiled_as(_gather)
def gather(array: Array, start: int, offsets: Array) -> Vector:
    """The eight bins at `array[start + offsets]`."""
    return _as_vector([array[start + offset] for offset in offsets[:LANES]])


def _load_halves(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = Items(context, builder, signature.args, arguments, LANES // 2)
        words = items.load()
        items.store(ir.Constant(words.type, None))
        sign, one = (ir.Constant(words.type, [number] * (LANES // 2)) for number in (1 << 31, 1))
        repaid = builder.add(words, builder.shl(builder.and_(words, sign), one))  # A negative low half has borrowed.
        return builder.sitofp(builder.bitcast(repaid, ir.VectorType(I32, LANES)), _FLOATS)

    return _vector(array, index), generate


@compiled_as(_load_halves)
def take_halves(array: Array, index: int) -> Vector:
    """Read four int64 of the form low + 2**32 × high as low, high, low, high..., and leave zeros in their place."""
    words = run_at(array, index, LANES // 2)
    low = words.astype(np.int32)
    halves = np.column_stack([low, (words - low) >> 32])
    words[:] = 0
    return _as_vector(halves.reshape(-1))


def _store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, LANES)
        (vector,) = _broadcast_numbers(context, builder, [values], arguments[2:])
        if array.dtype != types.float64:
            narrow = builder.fptosi if isinstance(array.dtype, types.Integer) else builder.fptrunc
            vector = narrow(vector, items.vector_type)
        items.store(vector)

    return types.void(array, index, values), generate


@compiled_as(_store)
def store(array: Array, index: Any, values: Vector | float) -> None:
    """Write a vector, or eight copies of a number, from `array[index]` on."""
    run_at(array, index, LANES)[:] = values


def _store_pairs(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, 2 * LANES)
        pairs = shuffle(builder, arguments[2], arguments[3], (i // 2 + i % 2 * LANES for i in range(2 * LANES)))
        items.store(builder.fptrunc(pairs, items.vector_type))

    return types.void(array, index, first, second), generate


@compiled_as(_store_pairs)
def store_pairs(array: Array, index: Any, first: Vector, second: Vector) -> None:
    """Write eight pairs to a float32 array."""
    run_at(array, index, 2 * LANES)[:] = np.column_stack([first, second]).reshape(-1)


def _splat(typing_context: Any, number: Any) -> Any:
    return _vector(types.float64), lambda context, builder, _, values: broadcast(builder, values[0], LANES)


@compiled_as(_splat)
def splat(number: float) -> Vector:
    """A vector with one number in every lane."""
    return _as_vector(number)


def _lane_numbers(typing_context: Any) -> Any:
    return _vector(), lambda *_: ir.Constant(_FLOATS, [float(lane) for lane in range(LANES)])


@compiled_as(_lane_numbers)
def lane_numbers() -> Vector:
    """0, 1, ... 7."""
    return _as_vector(np.arange(LANES))


def _where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*_broadcast_numbers(context, builder, signature.args, arguments))

    return _vector(mask, if_true, if_false), generate


@compiled_as(_where)
def where(mask: Mask, if_true: Vector | float, if_false: Vector | float) -> Vector:
    return _as_vector(np.where(mask, if_true, if_false))


def _first_true(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), I64)

    return types.int64(mask), generate


@compiled_as(_first_true)
def first_true(mask: Mask) -> int:
    """The first lane in which the mask holds, or `LANES` if there is none."""
    return [*mask.tolist(), True].index(True)


def _largest(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (4, 2, 1):
            other = shuffle(builder, vector, vector, (lane ^ distance for lane in range(LANES)))
            vector = builder.select(builder.fcmp_ordered(">", other, vector), other, vector)
        return builder.extract_element(vector, I32(0))

    return types.float64(values), generate


@compiled_as(_largest)
def largest(values: Vector) -> float:
    """The largest lane. None may be NaN."""
    return np.asarray(values).max()


def _last_lane(typing_context: Any, values: Any) -> Any:
    return types.float64(values), lambda context, builder, _, given: builder.extract_element(given[0], I32(LANES - 1))


@compiled_as(_last_lane)
def last_lane(values: Vector) -> float:
    return values[LANES - 1]


def _running_sum(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, zeros = arguments[0], ir.Constant(_FLOATS, [0.0] * LANES)
        for distance in (1, 2, 4):
            earlier = shuffle(builder, zeros, vector, range(LANES - distance, 2 * LANES - distance))
            vector = builder.fadd(vector, earlier)
        return vector

    return _vector(values), generate


@compiled_as(_running_sum)
def running_sum(values: Vector) -> Vector:
    """Each lane plus all lanes before it."""
    for distance in (1, 2, 4):
        values = values + np.append(np.zeros(distance), values[:-distance])
    return values


def _rounded(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.rint.v{LANES}f64", _FLOATS, arguments[0])

    return _vector(values), generate


@compiled_as(_rounded)
def rounded(values: Vector) -> Vector:
    """The nearest whole numbers."""
    return np.rint(values)


def _words(number: int) -> Any:
    return ir.Constant(_WORDS, [number] * LANES)


def _split_exponent(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _WORDS)
        exponent = builder.ashr(builder.sub(bits, _words(_HALF_ROOT_BITS)), _words(52))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _words(52))), _FLOATS)
        power = builder.sitofp(builder.trunc(exponent, ir.VectorType(I32, LANES)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [mantissa, power])

    return types.UniTuple(_vector, 2)(values), generate


@compiled_as(_split_exponent)
def split_exponent(values: Vector) -> tuple[Vector, Vector]:
    """Write positive numbers as m × 2**e with m between √½ and √2, and return (m, e)."""
    bits = np.asarray(values).view(np.int64)
    exponent = (bits - _HALF_ROOT_BITS) >> 52
    return _as_vector((bits - (exponent << 52)).view(np.float64)), _as_vector(exponent)


def _power_of_two(typing_context: Any, exponents: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = builder.sext(builder.fptosi(arguments[0], ir.VectorType(I32, LANES)), _WORDS)
        return builder.bitcast(builder.shl(builder.add(whole, _words(1023)), _words(52)), _FLOATS)

    return _vector(exponents), generate


@compiled_as(_power_of_two)
def power_of_two(exponents: Vector) -> Vector:
    """2**e for whole exponents from −1022 to 1023."""
    return _as_vector(np.ldexp(1.0, np.asarray(exponents, np.int32)))
