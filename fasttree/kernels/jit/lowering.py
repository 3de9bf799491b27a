"""Shorter LLVM code for what kernels mostly do. The time of every later stage of compiling follows its length.

Numba keeps most variables in memory, and takes 30 instructions for an item of an array and 80 for a loop. Here a
variable that is assigned once is its value. No index counts from the end, which also saves a test on every access.
"""

from __future__ import annotations

import collections
import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import ir as numba_ir
from numba.core import lowering

from .llvm import I64, ArrayValue, check_below, load_as, on_stack, store_at


def _is_plain(kind: Any) -> bool:
    return (
        isinstance(kind, types.Array) and kind.layout == "C" and (kind.aligned or isinstance(kind.dtype, types.Record))
    )


def _is_simple(array: Any, index: Any) -> bool:
    """Whether an index is of integers, and perhaps last a slice without a step."""
    *leading, last = index if isinstance(index, types.BaseTuple) else [index]
    is_run = isinstance(last, types.SliceType) and not last.has_step
    are_numbers = all(isinstance(part, types.Integer) for part in leading)
    return _is_plain(array) and are_numbers and (isinstance(last, types.Integer) or is_run)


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


def _pack(builder: Any, kind: Any, *members: Any) -> Any:
    """A struct of the LLVM type `kind`, from its first members."""
    packed = ir.Constant(kind, None)
    for place, member in enumerate(members):
        packed = builder.insert_value(packed, member, place)
    return packed


def _in_dominance_order(blocks: dict[int, Any]) -> list[int]:
    """The labels in reverse postorder, in which a variable's only assignment comes before its uses."""
    order, seen = [], {min(blocks)}
    path = [(min(blocks), sorted(blocks[min(blocks)].terminator.get_targets()))]
    while path:
        successors = path[-1][1]
        if not successors:
            order.append(path.pop()[0])
        elif (successor := successors.pop()) not in seen:
            seen.add(successor)
            path.append((successor, sorted(blocks[successor].terminator.get_targets())))
    return order[::-1]


class DirectLowering(lowering.Lower):
    """Lowers code in SSA form that counts no references. A method `_lower_<op>` returns None to leave it to Numba."""

    def init(self) -> None:
        assignments = (x for block in self.blocks.values() for x in block.body if isinstance(x, numba_ir.Assign))
        self.n_assignments = collections.Counter(assignment.target.name for assignment in assignments)
        self.values: dict[str, Any] = {}

    def lower_function_body(self) -> Any:
        labels, entry = _in_dominance_order(dict(self.blocks)), self.builder.basic_block
        self.blkmap = {label: self.function.append_basic_block(f"B{label}") for label in labels}
        self.pre_lower()
        for label in labels:
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.blocks[label].body:
                self.loc = statement.loc
                if isinstance(statement, numba_ir.Assign):
                    name = statement.target.name
                    self.storevar(self.lower_assign(self.typeof(name), statement), name)
                elif isinstance(statement, numba_ir.SetItem | numba_ir.StaticSetItem):
                    self._set_item(statement)
                else:
                    self.lower_inst(statement)
        return entry

    def _slot(self, name: str) -> Any:
        if name not in self.values:
            self.values[name] = on_stack(self.builder, self.context.get_value_type(self.typeof(name)))
        return self.values[name]

    def storevar(self, value: Any, name: str, argidx: Any = None) -> None:
        if self.n_assignments[name] == 1:
            self.values[name] = value
        else:
            self.builder.store(value, self._slot(name))

    def loadvar(self, name: str) -> Any:
        return self.values[name] if self.n_assignments[name] == 1 else self.builder.load(self._slot(name))

    def _load_as(self, variable: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, self.loadvar(variable.name), self.typeof(variable.name), kind)

    def _array(self, variable: Any) -> ArrayValue:
        return ArrayValue(self.context, self.builder, self.typeof(variable.name), self.loadvar(variable.name))

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        own = getattr(self, f"_lower_{expr.op}", None)
        value = own(resty, expr) if own else None
        return super().lower_expr(resty, expr) if value is None else value

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        """Numba first looks for code that is special to a constant operand, which only a power has."""
        if op is operator.pow:
            return super().lower_binop(resty, expr, op)
        signature = self.fndesc.calltypes[expr]
        operands = [self._load_as(x, kind) for x, kind in zip((expr.lhs, expr.rhs), signature.args, strict=True)]
        value = self.context.get_function(op, signature)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, resty)

    def _lower_call(self, resty: Any, expr: Any) -> Any:
        function = getattr(self.typeof(expr.func.name), "typing_key", None)
        if function is len and _is_plain(self.typeof(expr.args[0].name)):
            return self._array(expr.args[0]).member("shape", 0)
        if function is range and resty == types.range_state64_type:
            given = [self._load_as(x, types.int64) for x in expr.args]
            bounds = [I64(0), *given] if len(given) == 1 else given
            return _pack(self.builder, self.context.get_value_type(resty), *[*bounds, I64(1)][:3])
        return None

    def _lower_getattr(self, resty: Any, expr: Any) -> Any:
        kind = self.typeof(expr.value.name)
        return self._array(expr.value).member("shape") if _is_plain(kind) and expr.attr == "shape" else None

    def _lower_static_getitem(self, resty: Any, expr: Any) -> Any:
        kind = self.typeof(expr.value.name)
        if expr.index_var is None or not _is_plain(kind) or not _is_simple(kind, self.typeof(expr.index_var.name)):
            return None
        return self.lower_getitem(resty, expr, expr.value, expr.index_var, self.fndesc.calltypes[expr])

    def _iterates_directly(self, kind: Any) -> bool:
        if isinstance(kind, types.ArrayIterator):
            return _is_plain(kind.array_type) and kind.array_type.ndim == 1
        return kind == types.range_iter64_type

    def _lower_getiter(self, resty: Any, expr: Any) -> Any:
        """An iterator holds the address of its counter, and then the array, or the range's stop and step."""
        if not self._iterates_directly(resty):
            return None
        builder, source, counter = self.builder, self.loadvar(expr.value.name), on_stack(self.builder, I64)
        is_range = resty == types.range_iter64_type
        builder.store(builder.extract_value(source, 0) if is_range else I64(0), counter)
        others = [builder.extract_value(source, k) for k in (1, 2)] if is_range else [source]
        return _pack(builder, self.context.get_value_type(resty), counter, *others)

    def _lower_iternext(self, resty: Any, expr: Any) -> Any:
        kind, builder = self.typeof(expr.value.name), self.builder
        if not self._iterates_directly(kind):
            return None
        iterator = self.loadvar(expr.value.name)
        counter, second = builder.extract_value(iterator, 0), builder.extract_value(iterator, 1)
        item = index = load_as(builder, counter, I64)
        if kind == types.range_iter64_type:
            step = builder.extract_value(iterator, 2)
            is_below, is_above = (builder.icmp_signed(symbol, index, second) for symbol in "<>")
            is_valid = builder.select(builder.icmp_signed(">", step, I64(0)), is_below, is_above)
        else:
            array, step = ArrayValue(self.context, builder, kind.array_type, second), I64(1)
            is_valid, before = builder.icmp_signed("<", index, array.member("shape", 0)), builder.basic_block
            with builder.if_then(is_valid):
                inside, loaded = (
                    builder.basic_block,
                    self.context.unpack_value(builder, kind.yield_type, array.address([index])),
                )
            item = builder.phi(loaded.type)
            item.add_incoming(loaded, inside)
            item.add_incoming(ir.Constant(loaded.type, ir.Undefined), before)
        store_at(builder, counter, builder.add(index, step, flags=["nsw"]))
        return _pack(builder, self.context.get_value_type(resty), item, is_valid)

    def _lower_pair_first(self, resty: Any, expr: Any) -> Any:
        return self.builder.extract_value(self.loadvar(expr.value.name), 0)

    def _lower_pair_second(self, resty: Any, expr: Any) -> Any:
        return self.builder.extract_value(self.loadvar(expr.value.name), 1)

    def _operands(self, array: Any, index: Any) -> tuple[ArrayValue, list[Any]]:
        value = self._array(array)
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

    def _set_item(self, statement: Any) -> None:
        index = statement.index_var if isinstance(statement, numba_ir.StaticSetItem) else statement.index
        kind, index_kind = self.typeof(statement.target.name), self.typeof(index.name)
        index_kinds = index_kind if isinstance(index_kind, types.BaseTuple) else [index_kind]
        if not (
            _is_simple(kind, index_kind)
            and len(index_kinds) == kind.ndim
            and isinstance(index_kinds[-1], types.Integer)
        ):
            return self.lower_inst(statement)
        array, parts = self._operands(statement.target, index)
        array.check(parts)
        return self.context.pack_value(
            self.builder, kind.dtype, self._load_as(statement.value, kind.dtype), array.address(parts)
        )
