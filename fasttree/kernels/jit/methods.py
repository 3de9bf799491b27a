"""Finding the `inline` methods of a struct."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core.typing import templates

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
