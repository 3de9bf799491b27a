"""The model's arrays while trees are added to them."""

from __future__ import annotations

import numpy as np

from ..host import check_memory
from ..kernels.boosting.assembly import N_WRITTEN, TreeStore
from ..kernels.boosting.state import SET_WORDS
from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE, FIRST_WORD, Nodes, empty_nodes
from ..model.trees import Trees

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


ROOM_NODES = 1 << 17  # Room is made for as many rounds at a time as can have so many nodes.
ROOM_ROUNDS = 128


class Store:
    def __init__(self, trees_per_round: int, n_values: int, most_nodes: int, has_sets: bool) -> None:
        self.trees_per_round = trees_per_round
        self.most_per_tree = np.array([most_nodes, SET_WORDS * (most_nodes // 2) * has_sets])
        self.rounds_per_room = int(np.clip(ROOM_NODES // (most_nodes * trees_per_round), 1, ROOM_ROUNDS))
        self.rounds_left = 0  # that are sure to fit
        self.arrays = TreeStore(
            nodes=empty_nodes(0, n_values, 0, 0),
            starts=np.zeros((1, 2), np.int64),
            columns=np.empty(0, np.int64),
            n_trees=np.zeros(2, np.int64),
        )

    def __len__(self) -> int:
        return int(self.arrays.n_trees[N_WRITTEN])

    def reserve_round(self) -> bool:
        """Make room for one more round, and return whether that took new `arrays`."""
        if self.rounds_left:
            self.rounds_left -= 1
            return False
        self.rounds_left = self.rounds_per_room - 1
        nodes, starts, columns, n_trees = before = self.arrays
        n_used, n_new = len(self), self.rounds_per_room * self.trees_per_round
        needed = starts[n_used] + n_new * self.most_per_tree
        nodes = with_room(nodes, starts[n_used], needed, share_done=0.5)
        if n_used + n_new > len(columns):
            size = 2 * (n_used + n_new)
            starts, columns = enlarged(starts, size + 1, n_used + 1), enlarged(columns, size, n_used)
        self.arrays = TreeStore(nodes, starts, columns, n_trees)
        return nodes is not before.nodes or starts is not before.starts

    def last_values(self, column: int) -> Array:
        """A view of the (nodes, k) values of the last round's tree for a column."""
        first = len(self) - self.trees_per_round
        place = first + self.arrays.columns[first : len(self)].tolist().index(column)
        return self.arrays.nodes.value[slice(*self.arrays.starts[place : place + 2, FIRST_NODE])]

    def trees(self, first_round: int, stop_round: int) -> Trees:
        """Some of the rounds here. They may be a view, which is valid until the next round."""
        first, stop = first_round * self.trees_per_round, stop_round * self.trees_per_round
        trees = Trees(self.arrays.nodes, self.arrays.starts).slice(first, stop)
        places = np.arange(stop - first)
        order = np.argsort(places - places % self.trees_per_round + self.arrays.columns[first:stop])
        return trees if np.array_equal(order, places) else trees.take(order)

    def last_round(self) -> Trees:
        n_rounds = len(self) // self.trees_per_round
        return self.trees(n_rounds - 1, n_rounds)


def shifted(trees: Trees, shift: Array) -> Trees:
    """Add a constant to each column of the first round. Offsets take the place of a model's base, but not of that."""
    value = trees.nodes.value.copy()
    for t, own in enumerate(shift.reshape(-1, trees.n_values)):
        value[trees.starts[t, FIRST_NODE] : trees.starts[t + 1, FIRST_NODE]] += own
    return trees.with_nodes(trees.nodes._replace(value=value))
