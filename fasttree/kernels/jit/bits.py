"""A SIMD vector of 512 bits, which takes `& | ^`, and `<<` and `>>` within each of its eight words.

LLVM makes one operation of each with AVX-512, two with AVX2 and four with NEON.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .decorators import Array
from .llvm import I64, Items, broadcast, compiled_as

BYTES = 64
Bits: TypeAlias = Any

_WORDS = ir.VectorType(I64, BYTES // 8)


class _BitsType(types.Type):
    pass


@register_model(_BitsType)
class _BitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _BitsType) -> None:
        super().__init__(manager, kind, _WORDS)


_bits = _BitsType("bits")


def _define_operator(operation: Any, instruction: str, second: Any) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: _bits if a == _bits and isinstance(b, second) else None

    @lower_builtin(operation, _BitsType, second)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = arguments
        if second is types.Integer:
            b = broadcast(builder, context.cast(builder, b, signature.args[1], types.int64), _WORDS.count)
        return getattr(builder, instruction)(a, b)


for _name in "and_", "or_", "xor":
    _define_operator(getattr(operator, _name), _name, _BitsType)
_define_operator(operator.lshift, "shl", types.Integer)
_define_operator(operator.rshift, "lshr", types.Integer)


class _PythonBits(np.ndarray[Any, Any]):
    def __lshift__(self, count: Any) -> Any:
        return np.left_shift(self, np.uint64(count))

    def __rshift__(self, count: Any) -> Any:
        return np.right_shift(self, np.uint64(count))


def _load_bits(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(Items(context, builder, signature.args, arguments, BYTES).load(), _WORDS)

    return _bits(array, types.int64), generate


@compiled_as(_load_bits)
def load_bits(array: Array, index: int) -> Bits:
    """The 64 bytes from `array[index]` on."""
    return np.array(array[index : index + BYTES]).reshape(BYTES).view(np.uint64).view(_PythonBits)


def _store_bits(typing_context: Any, array: Any, index: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, BYTES)
        items.store(builder.bitcast(arguments[2], items.vector_type))

    return types.void(array, types.int64, bits), generate


@compiled_as(_store_bits)
def store_bits(array: Array, index: int, bits: Bits) -> None:
    array[index : index + BYTES] = np.asarray(bits).view(np.uint8)


def _repeated(typing_context: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(broadcast(builder, arguments[0], BYTES), _WORDS)

    return _bits(types.uint8), generate


@compiled_as(_repeated)
def repeated(byte: int) -> Bits:
    """The same byte 64 times."""
    return np.full(BYTES, byte, np.uint8).view(np.uint64).view(_PythonBits)
