"""SIMD vectors of int32 or float32 values, as wide as the CPU's registers.

They take arithmetic, comparisons (which give a mask) and, for integers and masks, bit operations. A number beside a
vector counts in every lane. `WIDTH` differs between CPUs, so a result must not depend on which values share a vector.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from .decorators import Array
from .llvm import I32, I64, Items, broadcast, call_llvm, compiled_as, shuffle
from .simd import run_at

Ints: TypeAlias = Any
Floats: TypeAlias = Any


def _target_features() -> list[str]:
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES.split(",")
    return binding.get_host_cpu_features().flatten().split(",") if config.ENABLE_AVX else []


_FEATURES = _target_features()
WIDTH = 16 if "+avx512f" in _FEATURES else 8
_PERMUTE = "llvm.x86.avx512.permvar.si.512" if WIDTH == 16 else "llvm.x86.avx2.permd" if "+avx2" in _FEATURES else None


class _LanesType(types.Type):
    def __init__(self, name: str, number: Any, item: Any) -> None:
        self.number = number
        self.vector = ir.VectorType(item, WIDTH)
        super().__init__(name)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, kind.vector)


_ints = _LanesType("ints", types.int32, I32)
_floats = _LanesType("floats", types.float32, ir.FloatType())
_flags = _LanesType("flags", types.boolean, ir.IntType(1))


class _PythonLanes(np.ndarray[Any, Any]):
    """A value that `+=` does not change, and that gives its own type to a number beside it."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **keywords: Any) -> Any:
        return ufunc(*(np.asarray(x).astype(self.dtype) for x in inputs)).view(_PythonLanes)


def _as_lanes(values: Any, dtype: Any) -> Any:
    return np.broadcast_to(values, WIDTH).astype(dtype).view(_PythonLanes)


def _kind_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)


def _as_vectors(context: Any, builder: Any, lanes: _LanesType, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == lanes else broadcast(builder, context.cast(builder, value, kind, lanes.number), WIDTH)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(operation: Any, build: Callable[..., Any], result: Any = None) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: _kind_among(a, b) and (result or _kind_among(a, b))

    @lower_builtin(operation, _LanesType, _LanesType)
    @lower_builtin(operation, _LanesType, types.Number)
    @lower_builtin(operation, types.Number, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *_as_vectors(context, builder, _kind_among(*signature.args), signature.args, arguments))


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, f"f{name}" if a.type == _floats.vector else name)(a, b)


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _floats.vector else builder.icmp_signed)(symbol, a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: _compare(builder, symbol, a, b)


for _name, _own in {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "xor": "xor"}.items():
    _define_operator(getattr(operator, _name), _instruction(_own))
    _define_operator(getattr(operator, f"i{_name}"), _instruction(_own))
for _name, _own in {"and_": "and_", "or_": "or_", "lshift": "shl", "rshift": "ashr"}.items():
    _define_operator(getattr(operator, _name), _instruction(_own))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), _flags)


def _kind_of_items(array: Any) -> _LanesType:
    return _floats if array.dtype == types.float32 else _ints


def _read(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = Items(context, builder, signature.args, arguments, WIDTH).load()
        return builder.zext(items, _ints.vector) if array.dtype == types.uint8 else items

    return _kind_of_items(array)(array, index), generate


@compiled_as(_read)
def read(array: Array, index: Any) -> Any:
    """The float32, int32 or uint8 items from `array[index]` on."""
    return _as_lanes(run_at(array, index, WIDTH), np.float32 if array.dtype == np.float32 else np.int32)


def _read_halves(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = Items(context, builder, signature.args, arguments, WIDTH).load()
        pairs = builder.bitcast(words, ir.VectorType(I32, 2 * WIDTH))
        halves = [shuffle(builder, pairs, pairs, range(first, 2 * WIDTH, 2)) for first in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_ints, 2)(array, index), generate


@compiled_as(_read_halves)
def read_halves(array: Array, index: Any) -> tuple[Ints, Ints]:
    """The low and the high halves of the int64 items from `array[index]` on."""
    words = run_at(array, index, WIDTH)
    return _as_lanes(words, np.int32), _as_lanes(words >> 32, np.int32)


def _write(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, WIDTH)
        if isinstance(values, _LanesType):
            items.store(arguments[2])
        else:
            items.store(broadcast(builder, context.cast(builder, arguments[2], values, array.dtype), WIDTH))

    return types.void(array, index, values), generate


@compiled_as(_write)
def write(array: Array, index: Any, values: Any) -> None:
    """Write a vector, or `WIDTH` copies of a number, from `array[index]` on."""
    run_at(array, index, WIDTH)[:] = values


def _spread(typing_context: Any, number: Any) -> Any:
    lanes = _floats if isinstance(number, types.Float) else _ints
    return lanes(lanes.number), lambda context, builder, _, given: broadcast(builder, given[0], WIDTH)


@compiled_as(_spread)
def spread(number: float) -> Any:
    """A vector with one integer or float in every lane."""
    return _as_lanes(number, np.float32 if isinstance(number, float) else np.int32)


def _lane_indices(typing_context: Any) -> Any:
    return _ints(), lambda *_: ir.Constant(_ints.vector, [*range(WIDTH)])


@compiled_as(_lane_indices)
def lane_indices() -> Ints:
    """0, 1, ... `WIDTH` - 1."""
    return _as_lanes(np.arange(WIDTH), np.int32)


def _select(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    lanes = _kind_among(if_true, if_false)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(arguments[0], *_as_vectors(context, builder, lanes, signature.args[1:], arguments[1:]))

    return lanes(mask, if_true, if_false), generate


@compiled_as(_select)
def select(mask: Any, if_true: Any, if_false: Any) -> Any:
    """One of two values in each lane. One of the two may be a number."""
    dtype = (if_true if isinstance(if_true, np.ndarray) else if_false).dtype
    return _as_lanes(np.where(mask, if_true, if_false), dtype)


def _extremum(symbol: str) -> Callable[..., Any]:
    def define(typing_context: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(_compare(builder, symbol, *arguments), *arguments)

        return first(first, second), generate

    return define


@compiled_as(_extremum("<"))
def lower(first: Any, second: Any) -> Any:
    """The lower of two values in each lane."""
    return np.minimum(first, second)


@compiled_as(_extremum(">"))
def higher(first: Any, second: Any) -> Any:
    """The higher of two values in each lane."""
    return np.maximum(first, second)


def _highest(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sext(call_llvm(builder, f"llvm.vector.reduce.smax.v{WIDTH}i32", I32, arguments[0]), I64)

    return types.int64(values), generate


@compiled_as(_highest)
def highest(values: Ints) -> int:
    """The highest lane."""
    return max(values.tolist())


def _is_any(typing_context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))

    return types.boolean(mask), generate


@compiled_as(_is_any)
def is_any(mask: Any) -> bool:
    return any(mask.tolist())


def _to_floats(typing_context: Any, values: Any) -> Any:
    return _floats(values), lambda context, builder, _, given: builder.sitofp(given[0], _floats.vector)


@compiled_as(_to_floats)
def to_floats(values: Ints) -> Floats:
    return _as_lanes(values, np.float32)


def _bits_of(typing_context: Any, values: Any) -> Any:
    return _ints(values), lambda context, builder, _, given: builder.bitcast(given[0], _ints.vector)


@compiled_as(_bits_of)
def bits_of(values: Floats) -> Ints:
    """The floats' bits, which are in the order of the floats if none is negative."""
    return _as_lanes(np.asarray(values).view(np.int32), np.int32)


def _permute(typing_context: Any, table: Any, indices: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], _ints.vector)
        if _PERMUTE:
            return builder.bitcast(call_llvm(builder, _PERMUTE, _ints.vector, words, arguments[1]), table.vector)
        found = words
        for lane in map(I32, range(WIDTH)):
            index = builder.and_(builder.extract_element(arguments[1], lane), I32(WIDTH - 1))
            found = builder.insert_element(found, builder.extract_element(words, index), lane)
        return builder.bitcast(found, table.vector)

    return table(table, indices), generate


@compiled_as(_permute)
def permute(table: Any, indices: Ints) -> Any:
    """Each lane gets the lane of `table` that its index names, modulo `WIDTH`."""
    return table[np.asarray(indices) % WIDTH]


def _accumulate(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, zeros = arguments[0], ir.Constant(_ints.vector, None)
        for distance in (1, 2, 4, 8)[: WIDTH.bit_length() - 1]:
            if WIDTH == 16:
                picks = [lane - distance if lane >= distance else WIDTH for lane in range(WIDTH)]
            elif distance < 4:  # AVX2 shifts quickly only within the halves of a vector.
                picks = [lane - distance if lane % 4 >= distance else WIDTH for lane in range(WIDTH)]
            else:
                picks = [WIDTH] * 4 + [3] * 4
            vector = builder.add(vector, shuffle(builder, vector, zeros, picks))
        return vector

    return _ints(values), generate


@compiled_as(_accumulate)
def accumulate(values: Ints) -> Ints:
    """Each lane plus all lanes before it."""
    return _as_lanes(np.asarray(values).cumsum(), np.int32)


def _spread_last(typing_context: Any, values: Any) -> Any:
    return values(values), lambda context, builder, _, given: shuffle(builder, given[0], given[0], [WIDTH - 1] * WIDTH)


@compiled_as(_spread_last)
def spread_last(values: Ints) -> Ints:
    """The last lane's value in every lane."""
    return _as_lanes(values[WIDTH - 1], np.int32)


def sorting_network(size: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge sort, for a power of two."""
    runs = [1 << power for power in range(size.bit_length() - 1)]
    return [
        (low, low + distance)
        for run in runs
        for distance in runs[: run.bit_length()][::-1]
        for first in range(distance % run, size - distance, 2 * distance)
        for low in range(first, first + distance)
        if low // (2 * run) == (low + distance) // (2 * run)
    ]


def _sort_vectors(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        starts = (builder.add(arguments[1], I64(k * WIDTH)) for k in range(count.literal_value))
        places = [Items(context, builder, signature.args, (arguments[0], start), WIDTH) for start in starts]
        vectors = [place.load() for place in places]
        for low, high in sorting_network(len(vectors)):
            pair = vectors[low], vectors[high]
            vectors[low], vectors[high] = (
                call_llvm(builder, f"llvm.{name}.v{WIDTH}i32", _ints.vector, *pair) for name in ("smin", "smax")
            )
        for place, vector in zip(places, vectors, strict=True):
            place.store(vector)

    return types.void(array, types.int64, count), generate


@compiled_as(_sort_vectors, prefer_literal=True)
def sort_vectors(array: Array, index: int, count: int) -> None:
    """Sort each lane of `count` int32 vectors from `array[index]` on, in registers. `count` is a fixed power of 2."""
    run_at(array, index, count * WIDTH).reshape(count, WIDTH).sort(axis=0)
