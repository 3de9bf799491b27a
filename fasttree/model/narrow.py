"""The arrays of compact trees in files and pickles, where whole numbers take no more bytes than they need."""

from __future__ import annotations

import numpy as np

from ..kernels.jit import Array

WIDE_TYPES = {"feature": np.int32, "left": np.int32}


def narrowed(arrays: dict[str, Array]) -> dict[str, Array]:
    narrow = {
        name: arrays[name].astype(np.min_scalar_type(-1 - int(arrays[name].max(initial=0)))) for name in WIDE_TYPES
    }
    return arrays | narrow | {"kind": arrays["kind"] if arrays["kind"].any() else arrays["kind"][:0]}


def widened(arrays: dict[str, Array]) -> dict[str, Array]:
    wide = {name: arrays[name].astype(dtype, casting="safe", copy=False) for name, dtype in WIDE_TYPES.items()}
    return arrays | wide | {"kind": arrays["kind"] if len(arrays["kind"]) else np.zeros(len(wide["feature"]), np.uint8)}
