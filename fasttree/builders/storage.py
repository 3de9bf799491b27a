"""The model's arrays while trees are added to them."""

from __future__ import annotations

import numpy as np

from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE, FIRST_WORD, Nodes
from ..memory import check_memory

NODE_BYTES = 42  # without the values


def enlarged(array: Array, length: int, n_used: int) -> Array:
    larger = np.empty((length, *array.shape[1:]), array.dtype)
    larger[:n_used] = array[:n_used]
    return larger


def with_room(out: Nodes, used: Array, needed: Array, share_done: float, has_values: bool = True) -> Nodes:
    """Arrays that hold the `needed` nodes and words, and probably the remaining trees'. Unused pages cost nothing."""
    if needed[FIRST_NODE] <= len(out.feature) and needed[FIRST_WORD] <= len(out.categories):
        return out
    n_nodes, n_words = (needed * (1.25 / max(share_done, 0.02) if share_done < 1 else 1)).astype(np.int64)
    n_bytes = needed[FIRST_NODE] * (NODE_BYTES + 8 * out.value.shape[1] * has_values)
    check_memory(n_bytes, f"storing {needed[FIRST_NODE]:,} nodes", "grow fewer or smaller trees")
    is_grown = [has_values or name != "value" for name in Nodes._fields]
    arrays = [
        enlarged(x, n_nodes, used[FIRST_NODE]) if grows else x for x, grows in zip(out[:-1], is_grown, strict=False)
    ]
    return Nodes._make([*arrays, enlarged(out.categories, n_words, used[FIRST_WORD])])


def trimmed(out: Nodes, starts: Array) -> Nodes:
    """The arrays, with their spare room handed back. Nothing else may hold a view of them."""
    for name, array in out._asdict().items():
        length = starts[-1, FIRST_WORD if name == "categories" else FIRST_NODE]
        array.resize((min(length, len(array)), *array.shape[1:]), refcheck=False)
    return out
