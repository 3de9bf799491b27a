"""Which of three ways runs the kernels, decided once at import.

"fast" uses private parts of Numba, to compile each function once and to cache kernels soundly. "njit" is the
fallback where one of those is absent. "python" is Numba's own switch, `NUMBA_DISABLE_JIT=1`.
"""

from __future__ import annotations

import pkgutil
import warnings

import numba

# What `translation`, `indexing`, `references` and `cache` use, by module.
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
    "numba.core.ir": "Assign Global",
    "numba.core.lowering": "Lower.lower_getitem Lower.lower_setitem",
    "numba.core.registry": "cpu_target",
    "numba.core.serialize": "dumps",
    "numba.core.typed_passes": "NativeLowering.lowering_class NoPythonBackend NopythonTypeInference PreLowerStripPhis",
    "numba.core.untyped_passes": "FixupArgs GenericRewrites IRProcessing ReconstructSSA TranslateByteCode",
}


def _find_absent_hook() -> str | None:
    for module, names in PRIVATE_HOOKS.items():
        for name in names.split():
            try:
                pkgutil.resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError):
                return f"{module}.{name}"
    return None


def _choose_mode() -> str:
    if numba.config.DISABLE_JIT:
        return "python"
    if absent := _find_absent_hook():
        warnings.warn(
            f"Numba {numba.__version__} lacks {absent}, so fasttree falls back to plain njit. Results are the same, "
            "but kernels run slower and compile again in every process. Install a Numba that fasttree supports.",
            RuntimeWarning,
            stacklevel=1,
        )
        return "njit"
    return "fast"


MODE = _choose_mode()
