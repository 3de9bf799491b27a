"""Indexing C-ordered arrays in a few instructions.

Numba's general code takes 30 for an item and over 100 for a slice, which is most of what a kernel would compile.
Here no index counts from the end, which also saves a test on every access.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import lowering

from .llvm import I64, ArrayValue, check_below


def _is_simple(array: Any, index: Any) -> bool:
    """Whether an index is of integers, and perhaps last a slice without a step."""
    if not isinstance(array, types.Array) or array.layout != "C" or not array.aligned:
        return False
    *leading, last = index if isinstance(index, types.BaseTuple) else [index]
    is_run = isinstance(last, types.SliceType) and not last.has_step
    return all(isinstance(part, types.Integer) for part in leading) and (isinstance(last, types.Integer) or is_run)


def _view(array: ArrayValue, index: list[Any], kind: Any) -> Any:
    context, builder = array.context, array.builder
    axes = range(array.kind.ndim - kind.ndim, array.kind.ndim)
    shape = [array.member("shape", axis) for axis in axes]
    array.check(index[: axes[0]])
    if len(index) > axes[0]:  # A slice ends at the array's end at the latest.
        start, stop = (builder.extract_value(index[-1], k) for k in (0, 1))
        check_below(context, builder, builder.or_(start, stop), I64(-(2**63)))
        stop = builder.select(builder.icmp_signed("<", stop, shape[0]), stop, shape[0])
        shape[0] = builder.select(builder.icmp_signed("<", start, stop), builder.sub(stop, start), I64(0))
        index = [*index[:-1], start]
    position = context.data_model_manager[kind].get_field_position
    view = ir.Constant(context.get_value_type(kind), None)
    members = {
        "nitems": functools.reduce(builder.mul, shape),
        "itemsize": array.member("itemsize"),
        "data": array.address(index),
    }
    for name, value in members.items():
        view = builder.insert_value(view, value, position(name))
    for k, axis in enumerate(axes):
        view = builder.insert_value(view, shape[k], [position("shape"), k])
        view = builder.insert_value(view, array.member("strides", axis), [position("strides"), k])
    return view


class DirectIndexing(lowering.Lower):
    """For code that counts no references."""

    def _operands(self, array: Any, index: Any) -> tuple[ArrayValue, list[Any]]:
        value = ArrayValue(self.context, self.builder, self.typeof(array.name), self.loadvar(array.name))
        return value, value.split_index(self.typeof(index.name), self.loadvar(index.name))

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        kind = signature.return_type
        if not _is_simple(self.typeof(value.name), self.typeof(index.name)) or getattr(kind, "layout", "C") != "C":
            return super().lower_getitem(resty, expr, value, index, signature)
        array, parts = self._operands(value, index)
        if isinstance(kind, types.Array):
            return self.context.cast(self.builder, _view(array, parts, kind), kind, resty)
        array.check(parts)
        return self.context.cast(
            self.builder, self.context.unpack_value(self.builder, kind, array.address(parts)), kind, resty
        )

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        kind, index_kind = self.typeof(target_var.name), self.typeof(index_var.name)
        index_kinds = index_kind if isinstance(index_kind, types.BaseTuple) else [index_kind]
        is_item = (
            _is_simple(kind, index_kind)
            and len(index_kinds) == kind.ndim
            and isinstance(index_kinds[-1], types.Integer)
        )
        if not is_item:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        array, parts = self._operands(target_var, index_var)
        array.check(parts)
        item = self.context.cast(self.builder, self.loadvar(value_var.name), self.typeof(value_var.name), kind.dtype)
        return self.context.pack_value(self.builder, kind.dtype, item, array.address(parts))
