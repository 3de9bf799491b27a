"""How kernels are compiled: `kernel` for what Python calls, `step` for what kernels call.

Numba optimises and assembles every function, then again inside each caller, so code written as many small
functions compiles slowly. A step is only translated; the kernel that uses it inlines and optimises it once.
Neither counts references, so views and bundles of arrays are free, and neither can allocate.
In a step an index must not be negative: nothing counts from the end there, which saves a test per access.

A bundle is a `NamedTuple` of arrays and numbers. Its methods, if marked as steps, can be called in kernels
and are chosen by the bundle's class at compile time. That is how one grower serves every criterion.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import codegen, compiler, config
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from .cache import KernelCache
from .machine import I64

Array: TypeAlias = np.ndarray[Any, Any]
Record: TypeAlias = Any  # one item of a structured array: its fields read and write the array
Function = TypeVar("Function", bound=Callable[..., Any])

_TEMPLATES: dict[Callable[..., Any], type] = {}


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call from Python, cache it, and release the GIL while it runs."""
    settings = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    dispatcher = njit(**settings | options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def allocating_kernel(function: Function) -> Function:
    return kernel(function, _nrt=True)


def _keep_loops_rolled(module: Any) -> None:
    """Let LLVM unroll only loops of constant length. Most others run a few times, and unrolling slows them."""
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    for function in module.functions:
        for block in function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
                loop.operands = (loop, hint)  # a loop's tag names itself first
                block.terminator.set_metadata("llvm.loop", loop)


def _drop_wraparound(module: Any) -> None:
    """Take out Numba's `size + index if index < 0 else index`. Should that change its form, it merely stays."""
    for function in module.functions:
        for choice in (x for block in function.blocks for x in block.instructions if isinstance(x, ir.SelectInstr)):
            test, wrapped, index = choice.operands
            is_sign = isinstance(test, ir.ICMPInstr) and test.op == "slt" and list(test.operands) == [index, I64(0)]
            if is_sign and getattr(wrapped, "opname", "") == "add" and index in wrapped.operands:
                choice.replace_usage(wrapped, index)


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Holds a step's LLVM code for its callers, and never turns it into machine code."""

    def add_ir_module(self, module: Any) -> None:
        _keep_loops_rolled(module)
        _drop_wraparound(module)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def translate(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's compile result for one specialisation of a step."""
    flags = compiler.Flags()
    flags.nrt = False
    flags.error_model = "numpy"
    flags.boundscheck = bool(config.BOUNDSCHECK)
    flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    target = cpu_target.target_context
    library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        cpu_target.typing_context, target, function, argument_types, None, flags, {}, library=library
    )


def step(function: Function) -> Function:
    """Let compiled code call `function`, with positional arguments. Python still sees the plain function."""

    class Template(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            receiver = getattr(self, "this", None)
            plain = tuple(types.unliteral(argument) for argument in arguments)
            result = translate(function, plain if receiver is None else (receiver, *plain))
            return templates.signature(result.signature.return_type, *plain, recvr=receiver)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = translate(function, signature.args)
        context.add_linking_libs([result.library])
        if len(arguments) < len(signature.args):  # Numba takes a bundle without fields for no receiver at all
            arguments = [context.get_constant_null(signature.args[0]), *arguments]
        return context.call_internal(builder, result.fndesc, result.signature, arguments)

    _TEMPLATES[function] = Template
    templates.infer_global(function, types.Function(Template))
    return function


def borrows(**steps: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a bundle steps that other bundles have too, since named tuples cannot inherit."""

    def lend(bundle: Function) -> Function:
        for name, function in steps.items():
            setattr(bundle, name, function)
        return bundle

    return lend


@templates.infer_getattr
class _BundleMethods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, bundle: Any, name: str) -> Any:
        template = _TEMPLATES.get(vars(bundle.instance_class).get(name))  # type: ignore[arg-type]
        return types.BoundFunction(template, bundle) if template else None


def frozen(array: Array) -> Array:
    """A read-only view. Inputs cross the border this way, so writability causes no second compile."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
