"""Structs in `inline` functions: finding their methods, and passing large ones by reference.

Numba passes a struct as all its scalars, seven or more for each array. For the growers' structs that was most of the
compile time. A reference is one pointer to a copy on the caller's stack, and LLVM removes both once it has inlined
the call. A function must therefore not return a reference to a struct that it built itself.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing import templates
from numba.extending import lower_cast, models, register_model

from .llvm import I32, I64, load_as, on_stack

TEMPLATES: dict[Any, type] = {}  # of every `inline` function


def bind_method(struct_class: type, name: str, receiver: Any) -> Any:
    """The type of `receiver.name`, if that is an `inline` method."""
    template = TEMPLATES.get(vars(struct_class).get(name))
    return types.BoundFunction(template, receiver) if template else None


@templates.infer_getattr
class _StructMethods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, struct: Any, name: str) -> Any:
        return bind_method(struct.instance_class, name, struct)


# A struct of more arrays than this goes by reference. Smaller ones stay values, so that code can choose between two.
MOST_ARRAYS_BY_VALUE = 1


class Reference(types.Type):
    def __init__(self, struct: Any) -> None:
        self.struct = struct
        digest = hashlib.sha256(f"{struct.instance_class.__module__}{struct}".encode()).hexdigest()[:16]
        super().__init__(f"{struct.instance_class.__name__}_{digest}")

    def copy_struct(self, context: Any, builder: Any, pointer: Any) -> Any:
        """A reference to a copy on this function's stack.

        A load and a store of so many scalars would compile slowly.
        """
        kind = context.get_value_type(self.struct)
        own = builder.bitcast(on_stack(builder, kind), cgutils.voidptr_t)
        cgutils.raw_memcpy(builder, own, pointer, I64(1), I64(context.get_abi_sizeof(kind)), align=8)
        return own


register_model(Reference)(models.OpaqueModel)


def _count_arrays(kind: Any) -> int:
    return sum(map(_count_arrays, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, types.Array)


@functools.cache
def parameter_type(kind: Any) -> Any:
    is_large = isinstance(kind, types.BaseNamedTuple) and _count_arrays(kind) > MOST_ARRAYS_BY_VALUE
    return Reference(kind) if is_large else kind


@templates.infer_getattr
class _Members(templates.AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        struct = reference.struct
        if name in struct.fields:
            return parameter_type(struct[struct.fields.index(name)])
        return bind_method(struct.instance_class, name, reference)


@lower_getattr_generic(Reference)
def _read_member(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    struct, position = reference.struct, reference.struct.fields.index(name)
    member = builder.gep(pointer, [I32(0), I32(position)], inbounds=True, source_etype=context.get_value_type(struct))
    if parameter_type(struct[position]) != struct[position]:
        return member
    return load_as(builder, member, context.get_value_type(struct[position]))


@lower_cast(types.BaseNamedTuple, Reference)
def _refer(context: Any, builder: Any, struct: Any, reference: Reference, value: Any) -> Any:
    pointer = on_stack(builder, value.type)
    builder.store(value, pointer)
    return builder.bitcast(pointer, cgutils.voidptr_t)
