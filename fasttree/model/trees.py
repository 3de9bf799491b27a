"""Trees as flat parallel arrays: many laid end to end, and the view of one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..data.sparse import as_starts
from ..host import check_memory
from ..kernels import structure
from ..kernels.jit import Array, frozen
from ..kernels.nodes import (
    BIT_SET,
    CODE_LIST,
    FIRST_NODE,
    FIRST_WORD,
    GROUP_SET,
    GROUP_SET_WORDS,
    MISSING_BLEND,
    NO_LINES,
    NO_SHARES,
    OBLIQUE,
    LeafValues,
    Nodes,
    Routes,
    Shares,
    write_values,
)
from ..lazy import cached_property
from ..pickling import reduction

WIDE_TYPES = {"feature": np.int32, "left": np.int32}


def narrowed(arrays: dict[str, Array]) -> dict[str, Array]:
    narrow = {
        name: arrays[name].astype(np.min_scalar_type(-1 - int(arrays[name].max(initial=0)))) for name in WIDE_TYPES
    }
    return arrays | narrow | {"kind": arrays["kind"] if arrays["kind"].any() else arrays["kind"][:0]}


def widened(arrays: dict[str, Array]) -> dict[str, Array]:
    wide = {name: arrays[name].astype(dtype, casting="safe", copy=False) for name, dtype in WIDE_TYPES.items()}
    return arrays | wide | {"kind": arrays["kind"] if len(arrays["kind"]) else np.zeros(len(wide["feature"]), np.uint8)}


MOST_ENTRIES = 2**32 - 1


def new_shares(sizes: Array) -> Shares:
    """Allocate shares with room for so many classes in each node."""
    starts = as_starts(sizes)
    if starts[-1] > MOST_ENTRIES:
        raise ValueError(f"the leaves would list over {MOST_ENTRIES:,} classes; lower n_estimators")
    return Shares(starts.astype(np.uint32), np.empty(starts[-1], np.uint16), np.empty(starts[-1]))


def shares_of(table: Array, is_listed: Array | bool = True) -> Shares:
    """List the classes of (nodes, classes) shares. A node that is not listed stays empty."""
    is_present = (table != 0) & np.reshape(is_listed, (-1, 1))
    shares = new_shares(is_present.sum(axis=1))
    shares.classes[:], shares.shares[:] = np.nonzero(is_present)[1], table[is_present]
    return shares


def slice_shares(shares: Shares, first: int, stop: int) -> Shares:
    starts = shares.starts[first : stop + 1]
    entries = slice(starts[0], starts[-1]) if len(starts) else slice(0)
    return Shares(starts - starts[:1], shares.classes[entries], shares.shares[entries])


def join_shares(parts: Sequence[Shares]) -> Shares:
    if len(parts) == 1 or not len(parts[0].starts):
        return parts[0]
    joined = new_shares(np.concatenate([np.diff(part.starts) for part in parts]))
    np.concatenate([part.classes for part in parts], out=joined.classes)
    np.concatenate([part.shares for part in parts], out=joined.shares)
    return joined


class Trees:
    """An ensemble. `starts[t]` is tree t's first node and first category word, and the last line their totals.

    Words before the first tree's are shared: they hold the tables of `GROUP_SET`. The arrays are read-only, because
    kernels trust them.

    `nodes.value` has a line for each node, unless the leaves list their classes in `shares`, or the trees are compact
    (see `compact`). `values` and `dense_value` read any of these.
    """

    def __init__(self, nodes: Nodes, starts: Array, shares: Shares = NO_SHARES, is_compact: bool = False) -> None:
        self.is_compact = is_compact
        self.nodes = Nodes(*map(frozen, nodes))
        self.shares = Shares(*map(frozen, shares))
        self.starts = frozen(starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __reduce__(self) -> Any:
        return Trees, (self.nodes, self.starts, self.shares, self.is_compact)

    def state(self) -> dict[str, Array]:
        """The arrays by the names that they have in a model file."""
        arrays = self.nodes._asdict() | {"starts": self.starts}
        if len(self.shares.starts):
            arrays |= {f"shares/{name}": array for name, array in self.shares._asdict().items()}
        return narrowed(arrays) if self.is_compact else arrays

    def __setstate__(self, state: dict[str, Array]) -> None:
        is_compact = len(state["impurity"]) < len(state["feature"])  # That is how files and pickles say it.
        state = widened(state) if is_compact else state
        shares = Shares._make(state.get(f"shares/{name}", empty) for name, empty in NO_SHARES._asdict().items())
        Trees.__init__(self, Nodes._make(state[name] for name in Nodes._fields), state["starts"], shares, is_compact)

    @classmethod
    def from_state(cls, state: dict[str, Array]) -> Trees:
        trees = cls.__new__(cls)
        trees.__setstate__(state)
        return trees

    def check_whole(self, job: str) -> None:
        if self.is_compact:
            raise ValueError(f"{job} needs the whole model, but this one is compact, and can only predict")

    @property
    def n_values(self) -> int:
        return self.nodes.value.shape[1]

    @cached_property
    def values(self) -> LeafValues:
        nodes = self.nodes
        if self.is_compact and self.n_values == 1:
            return LeafValues(nodes.threshold.reshape(-1, 1), NO_LINES, self.shares)
        return LeafValues(nodes.value, nodes.threshold if self.is_compact else NO_LINES, self.shares)

    def dense_value(self) -> Array:
        """(nodes, k). It is written out anew for each call, unless the trees store it."""
        if not (len(self.shares.starts) or self.is_compact):
            return self.nodes.value
        shape = len(self.nodes.feature), self.n_values
        check_memory(8 * shape[0] * shape[1], f"{shape[1]:,} shares for each of {shape[0]:,} nodes", "take fewer trees")
        write_values(self.nodes, self.starts, self.values, value := np.zeros(shape))
        return frozen(value)

    def in_groups(self, n_nodes: int) -> Iterator[tuple[int, Trees]]:
        """Runs of trees of about so many nodes, each with the number of its first tree."""
        firsts = self.starts[:, FIRST_NODE]
        cuts = np.unique([*np.searchsorted(firsts, np.arange(0, firsts[-1], n_nodes)), len(self)]).tolist()
        return ((first, self.slice(first, stop)) for first, stop in itertools.pairwise(cuts))

    def listed(self) -> Trees:
        """The trees of classes in the form whose leaves list their classes."""
        if len(self.shares.starts):
            return self
        shares = shares_of(self.nodes.value, self.nodes.feature < 0)
        return Trees(self.nodes._replace(value=np.empty((0, self.n_values))), self.starts, shares)

    def __getitem__(self, t: int) -> Tree:
        part = self.slice(t, t + 1)
        return Tree(part.nodes, part.starts, part.shares, part.is_compact)

    def slice(self, start: int, stop: int) -> Trees:
        first, first_word = self.starts[start]
        last, last_word = self.starts[stop]
        first_word *= not self.has_groups  # A view of the shared words also spans those of earlier trees.
        nodes = Nodes._make([*(a[first:last] for a in self.nodes[:-1]), self.nodes.categories[first_word:last_word]])
        starts = self.starts[start : stop + 1] - (first, first_word)
        if self.is_compact:  # Its leaves share their lines of values.
            return Trees(nodes._replace(value=self.nodes.value), starts, self.shares, is_compact=True)
        return Trees(nodes, starts, slice_shares(self.shares, first, last))

    def take(self, order: Array) -> Trees:
        """A copy with the trees in the given order."""
        sizes = np.diff(self.starts, axis=0)[order]
        starts = np.vstack([self.starts[0], sizes]).cumsum(axis=0)
        shifts = self.starts[order] - starts[:-1]
        nodes, words = (np.arange(*starts[[0, -1], k]) + np.repeat(shifts[:, k], sizes[:, k]) for k in range(2))
        categories = np.concatenate([self.shared_words, self.nodes.categories[words]])
        return Trees(Nodes._make([*(array[nodes] for array in self.nodes[:-1]), categories]), starts)

    @property
    def has_groups(self) -> bool:
        return bool(self.starts[0, FIRST_WORD])

    @property
    def is_oblique(self) -> bool:
        return bool((self.nodes.kind == OBLIQUE).any())

    @cached_property
    def takes_sparse_rows(self) -> bool:
        """Whether every test has one feature, and sends a row one way."""
        used = slice(*self.starts[[0, -1], FIRST_NODE])
        return self.nodes.terms.shape[1] == 0 and self.nodes.gap[used].max(initial=0) < MISSING_BLEND

    def on_used_columns(self) -> tuple[Trees, Array]:
        """Renumber the trees for a table of only the columns that they test, and give those columns."""
        nodes = self.nodes
        columns = np.unique(np.concatenate([[0], nodes.feature[nodes.feature >= 0], nodes.terms[nodes.terms >= 0]]))
        places = np.full(columns[-1] + 2, -1, np.int32)  # The last entry serves leaves.
        places[columns] = np.arange(len(columns))
        return self.with_nodes(nodes._replace(feature=places[nodes.feature], terms=places[nodes.terms])), columns

    def with_nodes(self, nodes: Nodes) -> Trees:
        return Trees(nodes, self.starts, self.shares, self.is_compact)

    @property
    def shared_words(self) -> Array:
        return self.nodes.categories[: self.starts[0, FIRST_WORD]]

    def locate_sets(self, nodes: Array) -> Array:
        """Where these nodes' sets start in `categories`."""
        trees = np.searchsorted(self.starts[:, FIRST_NODE], nodes, "right") - 1
        return self.starts[trees, FIRST_WORD] + self.nodes.threshold[nodes].astype(np.int64)

    def groups_at(self, first_word: int, n_codes: int) -> Array:
        """The table that starts at a shared word: each category's group."""
        return self.nodes.categories[first_word:].view(np.uint8)[:n_codes]

    def _own_words(self, shift: int) -> Array:
        """The trees' words, for shared words that move on by `shift`."""
        words = self.nodes.categories
        if shift:
            words = words.copy()
            words[self.locate_sets(np.flatnonzero(self.nodes.kind == GROUP_SET))] += np.uint32(shift)
        return words[self.starts[0, FIRST_WORD] :]

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        if len(parts) == 1:
            return parts[0]
        if any(len(part.shares.starts) for part in parts):
            parts = [part.listed() for part in parts]
        if len({part.nodes.terms.shape[1] for part in parts}) > 1:
            raise ValueError("trees with and without split_axis='oblique' cannot be in one model")
        shared, words = b"", []
        for part in parts:  # Tables that are there already are kept once.
            own = part.shared_words.tobytes()
            if (place := shared.find(own)) % 4:
                place, shared = len(shared), shared + own
            words.append(part._own_words(place // 4))
        arrays = map(np.concatenate, zip(*(part.nodes[:-1] for part in parts), strict=True))
        sizes = np.concatenate([np.array([[0, len(shared) // 4]]), *(np.diff(part.starts, axis=0) for part in parts)])
        nodes = Nodes._make([*arrays, np.concatenate([np.frombuffer(shared, np.uint32), *words])])
        return Trees(nodes, sizes.cumsum(axis=0), join_shares([part.shares for part in parts]))

    @cached_property
    def routes(self) -> Routes:
        return Routes._make([*(getattr(self.nodes, name) for name in Routes._fields[:-1]), self.starts])

    @cached_property
    def depth_of_deepest(self) -> int:
        return max(self[t].max_depth for t in range(len(self)))

    @cached_property
    def mean_depth(self) -> float:
        """The steps that a training row took through the first tree."""
        first = self[0]
        if self.is_compact:
            return math.log2(first.n_leaves)
        sizes = first.n_rows if first.n_rows[0] else first.weight  # XGBoost's models do not count rows.
        return float(np.clip(sizes[first.feature >= 0].sum() / (sizes[0] or 1), 0, first.node_count))

    def sum_gains(self, n_features: int) -> Array:
        """(trees, features): the fall in weight × impurity at each feature's splits."""
        self.check_whole("finding importances")
        gains = np.zeros((len(self), n_features))
        structure.sum_gains(self.nodes, self.starts, gains)
        return gains


def _array(name: str, meaning: str) -> Any:
    return property(lambda tree: getattr(tree.nodes, name), doc=meaning)


class Tree(Trees):
    """One tree: an estimator's `tree_`. The root is node 0, and a child's number is above its parent's."""

    feature = _array("feature", "The column that each node tests; -1 at a leaf.")
    threshold = _array("threshold", "`x <= threshold` goes left. For a category set, see `left_codes`.")
    left = children_left = _array("left", "Each node's first child; -1 at a leaf.")
    right = children_right = _array("right", "Each node's last child; those between are its children too.")
    weight = weighted_n_node_samples = _array("weight", "The training weight that reached each node.")
    impurity = _array("impurity", "Each node's impurity, by the criterion.")
    n_rows = n_node_samples = _array("n_rows", "The training rows that reached each node, whole or in part.")
    kind = _array(
        "kind", "What each node tests: 0 a threshold, 1, 2 or 5 a set, 3 a branch per category, 4 a sum of terms."
    )
    terms = _array("terms", "(nodes, width): the features that an oblique node sums, padded with -1.")
    coefficients = _array("coefficients", "(nodes, width): what each of `terms` is multiplied by.")
    gap = _array("gap", "Where a missing value goes: 0 left, 1 right, 2 down every branch.")

    @cached_property
    def value(self) -> Array:
        """(nodes, k): class shares, or one column per target."""
        return self.dense_value()

    @property
    def dense_nodes(self) -> Nodes:
        return self.nodes._replace(value=self.value)

    def __reduce__(self) -> Any:
        return reduction(self, self.state())

    @classmethod
    def of(cls, nodes: Nodes) -> Tree:
        return cls(nodes, np.array([[0, 0], [len(nodes.feature), len(nodes.categories)]]))

    @cached_property
    def _lineage(self) -> Array:
        lineage = np.empty((2, self.node_count), np.int64)
        structure.measure_depths(self.feature, self.left, self.right, *lineage)
        return frozen(lineage)

    @property
    def depth(self) -> Array:
        return self._lineage[0]

    @property
    def parent(self) -> Array:
        """Each node's parent; -1 for the root."""
        return self._lineage[1]

    def gains(self, is_boosted: bool) -> Array:
        """Each split's fall in impurity, or in a boosted tree its fall in the loss. NaN at a leaf."""
        costs = self.weight * self.impurity
        falls = (costs - np.bincount(self.parent[1:], costs[1:], len(costs))).clip(0)
        return np.where(self.feature < 0, np.nan, falls if is_boosted else falls / self.weight.clip(1e-300))

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.feature < 0))

    @property
    def max_depth(self) -> int:
        return int(self.depth.max())

    def children(self, node: int) -> range:
        return range(self.left[node], self.right[node] + 1) if self.feature[node] >= 0 else range(0)

    def left_codes(self, node: int, n_codes: int) -> Array:
        """The codes that a category set sends left, out of its feature's `n_codes`."""
        words = self.nodes.categories[self.starts[0, FIRST_WORD] + int(self.threshold[node]) :]
        if self.kind[node] == CODE_LIST:
            return words[1 : 1 + words[0]].astype(np.intp)
        if self.kind[node] == GROUP_SET:
            is_left = np.unpackbits(words[1:GROUP_SET_WORDS].view(np.uint8), bitorder="little")
            return np.flatnonzero(is_left[self.groups_at(words[0], n_codes)])
        if self.kind[node] != BIT_SET:
            raise ValueError(f"node {node} does not test a category set")
        codes = np.arange(n_codes)
        return codes[(words[codes >> 5] >> (codes & 31)) & 1 == 1]
