"""Typing and emitting calls of `inline` functions and of structs' methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core.typing import templates
from numba.extending import lower_builtin

from .references import TEMPLATES


@functools.cache
def compile_inline(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's compile result for one specialisation. Its signature may take some structs by reference."""
    from . import references, translation

    return translation.translate(function, tuple(map(references.parameter_type, argument_types)))


def cast_arguments(
    context: Any, builder: Any, values: Sequence[Any], kinds: Sequence[Any], wanted: Sequence[Any]
) -> list[Any]:
    """The values as a compiled function takes them."""
    parts = zip(values, kinds, wanted, strict=True)
    return [value if kind == other else context.cast(builder, value, kind, other) for value, kind, other in parts]


def register(function: Callable[..., Any]) -> None:
    class Template(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            receiver = getattr(self, "this", None)
            plain = tuple(types.unliteral(argument) for argument in arguments)
            compiled = compile_inline(function, plain if receiver is None else (receiver, *plain))
            return templates.signature(compiled.signature.return_type, *plain, recvr=receiver)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compiled = compile_inline(function, signature.args)
        context.add_linking_libs([compiled.library])
        if len(arguments) < len(signature.args):  # Numba takes a struct without fields for no receiver at all.
            arguments = [context.get_constant_null(signature.args[0]), *arguments]
        arguments = cast_arguments(context, builder, arguments, signature.args, compiled.signature.args)
        if context.enable_boundscheck:
            return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)
        # Nothing else makes an inline function raise, so no error needs passing on.
        return context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)[1]

    TEMPLATES[function] = Template
    templates.infer_global(function, types.Function(Template))
