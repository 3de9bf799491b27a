"""A short way from Python to machine code: `inline` functions are only translated, and kernels optimised once.

Numba would optimise and assemble every function, and then again inside each caller, so that code written as many
small functions compiles slowly. Here the kernel that uses a function links, inlines and optimises it, once.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import codegen, compiler, config, ir_utils, ssa, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.rewrites.static_binop import DetectStaticBinops
from numba.core.rewrites.static_getitem import RewriteConstGetitems
from numba.core.rewrites.static_raise import RewriteConstRaises
from numba.extending import intrinsic

from .llvm import I32
from .lowering import DirectLowering


def _keep_loops_rolled(module: Any, is_unvectorised: bool) -> None:
    """Let LLVM unroll only loops of constant length. Most others run a few times, and unrolling slows them."""
    hints = [module.add_metadata(["llvm.loop.unroll.runtime.disable"])]
    if is_unvectorised:
        hints.append(module.add_metadata(["llvm.loop.isvectorized", I32(1)]))
    for function in module.functions:
        for block in function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
                loop.operands = (loop, *hints)  # A loop's tag names itself first.
                block.terminator.set_metadata("llvm.loop", loop)


class _InlineLibrary(codegen.JITCodeLibrary):
    """Holds a function's LLVM code, and knows its callees' libraries. It never becomes machine code."""

    def __init__(self, generator: Any, function: Callable[..., Any]) -> None:
        super().__init__(generator, function.__qualname__)
        self.is_unvectorised = getattr(function, "is_unvectorised", False)
        self.modules: list[Any] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        _keep_loops_rolled(module, self.is_unvectorised)
        self.modules.append(binding.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        """Make a module of this function and all that it calls, each once."""
        libraries = [self]
        for library in libraries:
            libraries += [x for x in dict.fromkeys(getattr(library, "callees", ())) if x not in libraries]
        modules = [module for library in libraries for module in getattr(library, "modules", ())]
        modules += [library._get_module_for_linking() for library in libraries if not hasattr(library, "modules")]
        linked = modules[0].clone()
        for module in modules[1:]:
            linked.link_in(module, preserve=True)
        for function in linked.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        return linked


class _KernelLibrary(codegen.JITCodeLibrary):
    """Runs LLVM's optimiser once. Numba's two earlier rounds are there to prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, pass_builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, pass_builder)


def _extremum(beats: str) -> Any:
    """`min` or `max` of two numbers, as one select. Numba compiles a whole function for each pair of types."""

    @intrinsic
    def extremum(typing_context: Any, first: Any, second: Any) -> Any:
        kind = typing_context.unify_types(types.unliteral(first), types.unliteral(second))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if isinstance(kind, types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if getattr(kind, "signed", False) else builder.icmp_unsigned
            return builder.select(compare(beats, arguments[1], arguments[0]), arguments[1], arguments[0])

        return kind(kind, kind), generate

    return extremum


_BUILT_INS = {"min": _extremum("<"), "max": _extremum(">")}


@register_pass(mutates_CFG=False, analysis_only=False)
class _UseOwnBuiltIns(FunctionPass):
    _name = "fasttree_built_ins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(numba_ir.Assign):
                if isinstance(assignment.value, numba_ir.Global) and assignment.value.name in _BUILT_INS:
                    assignment.value.value = _BUILT_INS[assignment.value.name]
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _DirectLowering(typed_passes.NativeLowering):
    _name = "fasttree_lowering"
    lowering_class = DirectLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _ToSSA(FunctionPass):
    """Numba's passes for this and for `_StripPhis` also work out the variables' lifetimes, to count references."""

    _name = "fasttree_ssa"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        state.func_ir = ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):
    _name = "fasttree_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _FindConstants(FunctionPass):
    """Mark constant indices, by which tuples are typed, and constant exceptions."""

    _name = "fasttree_constants"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        for rewrite in RewriteConstGetitems(state), DetectStaticBinops(state), RewriteConstRaises(state):
            for label, block in blocks.items():
                if rewrite.match(state.func_ir, block, None, None):
                    blocks[label] = rewrite.apply()
        return True


class _Translator(compiler.CompilerBase):
    """Numba's pipeline, less the passes for closures, array expressions and reference counts."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("inline")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            _UseOwnBuiltIns,
            _FindConstants,
            _ToSSA,
            typed_passes.NopythonTypeInference,
            _StripPhis,
            _DirectLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(stage)
        passes.finalize()
        return [passes]


class KernelCompiler(_Translator):
    """Compiles kernels that count no references."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        self.state.typingctx = _typing_context()
        return super().compile_extra(function)


@functools.cache
def _typing_context() -> Any:
    """Numba's, but remembering each call's signature. Type inference asks for the same ones again and again."""
    context = copy.copy(cpu_target.typing_context)
    context.resolve_getattr = functools.cache(cpu_target.typing_context.resolve_getattr)
    context.resolve_setitem = functools.cache(cpu_target.typing_context.resolve_setitem)
    known = {}

    def resolve_function_type(function: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(function, str):  # Indexing by a constant passes the constant itself, which may be a slice.
            return cpu_target.typing_context.resolve_function_type(function, arguments, keywords)
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in known:
            known[key] = cpu_target.typing_context.resolve_function_type(function, arguments, keywords)
        return known[key]

    context.resolve_function_type = resolve_function_type
    return context


@functools.cache
def translate(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's compile result for one specialisation of an `inline` function."""
    flags = compiler.Flags()
    flags.nrt = False
    flags.error_model = "numpy"
    flags.boundscheck = bool(config.BOUNDSCHECK)
    flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    target = cpu_target.target_context
    library = _InlineLibrary(target.codegen(), function)
    return compiler.compile_extra(
        _typing_context(), target, function, argument_types, None, flags, {}, library, pipeline_class=_Translator
    )
