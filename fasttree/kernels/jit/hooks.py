"""The private parts of Numba that compiling relies on. Their names are checked at import; see also `self_test`."""

from __future__ import annotations

import pkgutil

import numba

IS_INTERPRETED = bool(numba.config.DISABLE_JIT)  # Kernels run as plain Python.

PRIVATE_HOOKS = {
    "numba.core.caching": "NullCache",
    "numba.core.codegen": (
        "JITCodeLibrary._get_module_for_linking JITCodeLibrary._ensure_finalized JITCPUCodegen.magic_tuple "
        "JITCodeLibrary._optimize_functions JITCodeLibrary._optimize_final_module JITCPUCodegen._module_pass_manager"
    ),
    "numba.core.compiler": (
        "CompileResult._rebuild CompileResult._reduce CompilerBase compile_extra Flags.forceinline Flags.no_compile"
    ),
    "numba.core.compiler_machinery": "FunctionPass PassManager register_pass",
    "numba.core.dispatcher": "Dispatcher.enable_caching",
    "numba.core.imputils": "lower_getattr_generic",
    "numba.core.ir": "Assign Global SetItem StaticSetItem",
    "numba.core.ir_utils": "build_definitions",
    "numba.core.lowering": (
        "Lower.init Lower.loadvar Lower.storevar Lower.lower_function_body Lower.lower_assign Lower.lower_expr "
        "Lower.lower_binop Lower.lower_getitem"
    ),
    "numba.core.registry": "cpu_target",
    "numba.core.rewrites.static_binop": "DetectStaticBinops",
    "numba.core.rewrites.static_getitem": "RewriteConstGetitems",
    "numba.core.rewrites.static_raise": "RewriteConstRaises",
    "numba.core.serialize": "dumps",
    "numba.core.ssa": "reconstruct_ssa",
    "numba.core.typed_passes": (
        "NativeLowering.lowering_class NoPythonBackend NopythonTypeInference PreLowerStripPhis._strip_phi_nodes"
    ),
    "numba.core.untyped_passes": "FixupArgs TranslateByteCode",
}


def unsupported(finding: str) -> ImportError:
    return ImportError(
        f"fasttree cannot compile its kernels with Numba {numba.__version__}: {finding}. "
        "Install a version of Numba that fasttree's requirements allow."
    )


def _check_names() -> None:
    for module, names in PRIVATE_HOOKS.items():
        for name in names.split():
            try:
                pkgutil.resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError):
                raise unsupported(f"it lacks {module}.{name}") from None


if not IS_INTERPRETED:
    _check_names()
