"""Trees that can only predict.

They lack `impurity`, `n_rows` and inner nodes' values, and unless they blend missing values, `weight` and `right`.
A leaf's `threshold` is its value, or where values have several columns, the number of its line among the
distinct ones.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from ..kernels.jit import Array
from ..kernels.nodes import MISSING_BLEND, Nodes, Shares
from .fitted import Model
from .trees import Trees, join_shares, new_shares


def _distinct_lines(table: Array) -> tuple[Array, Array]:
    """The distinct lines, and each line's place among them."""
    lines = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    _, firsts, places = np.unique(lines, return_index=True, return_inverse=True)
    return table[firsts], places


def _distinct_shares(shares: Shares, leaves: Array) -> tuple[Shares, Array]:
    """Find the distinct leaves among those that list their classes. Only those that list equally many can be equal."""
    sizes, places, parts, n_lines = np.diff(shares.starts)[leaves], np.empty(len(leaves), np.int64), [], 0
    for size in np.unique(sizes).tolist():
        entries = shares.starts[leaves[sizes == size], None] + np.arange(size)
        table, own = _distinct_lines(
            np.hstack([shares.classes[entries], shares.shares[entries], np.zeros((len(entries), 1))])
        )
        places[sizes == size] = n_lines + own
        n_lines += len(table)
        parts.append(part := new_shares(np.full(len(table), size)))
        part.classes[:], part.shares[:] = table[:, :size].reshape(-1), table[:, size:-1].reshape(-1)
    return join_shares(parts), places


def compact_trees(trees: Trees) -> Trees:
    if trees.is_compact:
        return trees
    nodes, shares = trees.nodes, trees.shares
    leaves, threshold, value = np.flatnonzero(nodes.feature < 0), nodes.threshold.copy(), nodes.value[:0]
    if len(shares.starts):
        shares, threshold[leaves] = _distinct_shares(shares, leaves)
    elif trees.n_values > 1:
        value, threshold[leaves] = _distinct_lines(nodes.value[leaves])
    else:
        threshold[leaves] = nodes.value[leaves, 0]
    dropped = ("impurity", "n_rows") if nodes.gap.max() == MISSING_BLEND else ("impurity", "n_rows", "weight", "right")
    kept = nodes._replace(threshold=threshold, value=value, **{name: getattr(nodes, name)[:0] for name in dropped})
    copies = Nodes._make(map(np.array, kept))  # A view would keep a whole file alive.
    return Trees(copies, np.array(trees.starts), shares, is_compact=True)


def compact_model(model: Model) -> Model:
    records = {name: x for name, x in model.records.items() if name not in ("oob_outputs", "oof_predictions")}
    return dataclasses.replace(model, trees=compact_trees(model.trees), records=records, bags=None)
