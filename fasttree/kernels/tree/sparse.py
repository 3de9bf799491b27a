"""Growing on sparse bins, where a node costs its stored cells and not its rows.

A feature's stored cells in a node become sort keys of bin and position. A large node finds them in the feature's
column, and a small one in its own rows. The default bin's sums are what they lack of the node's. A split moves only
the rows that part from the default bin.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import PADDING, Array, Record, choose, inline, int64, prefetch, swap, uint64
from ..sorting import key_bin, key_position, make_key, sort_keys
from ..sparse import NOT_STORED, CompressedMatrix
from .histogram import build_window, sum_missing
from .partition import ONE_SIDED, set_rows
from .pool import Pool
from .random_cuts import draw_cut_between, drawn_threshold
from .search import Search
from .splitting import offer_cuts
from .workspace import MISSING, MOST_SHUFFLED, OMITTED, SLOT, SPARE, SWEPT, TOTAL, Stride, draw_stride, shuffle

SEARCH_STEPS = 12  # Finding a cell in a row costs about as much as passing this many entries of a column.


class InPlace(NamedTuple):
    """Takes the place of `LearnedMissing`. Children share their parent's room."""

    positions: Array  # (trees, rows): where each row is in its tree's samples; -1 if it was not drawn
    samples_per_tree: int

    @inline
    def is_fractional(self) -> bool:
        return False

    @inline
    def rows_in(self, sample: Record) -> int:
        return 1

    @inline
    def init_root(self, tree: int, samples: Array) -> None:
        for row in range(self.positions.shape[1]):
            self.positions[tree, row] = -1
        for i in range(len(samples)):
            self.positions[tree, samples[i].row] = i

    @inline
    def read_column(self, search: Search, feature: int) -> int:
        """Write the sorted keys of a feature's stored cells in the node to `scratch.keys[0]`, and count them."""
        columns, keys, node = search.bins.sparse.by_column, search.scratch.keys[0], search.node
        positions, first = self.positions[node.root], node.start - node.root * self.samples_per_tree
        n = 0
        for entry in range(columns.starts[feature], columns.starts[feature + 1]):
            position = positions[columns.indices[entry]] - first
            keys[n] = make_key(columns.cells[entry], position & 0xFFFFFFFF)
            n += uint64(position) < uint64(node.size)
        return n

    @inline
    def read_rows(self, search: Search, feature: int) -> int:
        """Read a feature's stored cells from the node's own rows, in no order."""
        rows = search.bins.sparse.by_row
        n = 0
        for i in range(len(search.samples)):
            entry = rows.find(int64(search.samples[i].row), feature)
            if entry != NOT_STORED:
                search.scratch.keys[0, n] = make_key(rows.cells[entry], i)
                n += 1
        return n

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int, test: Any) -> int:
        node, samples, keys, sparse = search.node, search.samples, search.scratch.keys[0], search.bins.sparse
        is_large = sparse.by_column.length(node.feature) < SEARCH_STEPS * node.size
        n = self.read_column(search, int64(node.feature)) if is_large else self.read_rows(search, int64(node.feature))
        default_bin = int64(sparse.default_bins[node.feature])
        default_branch = test.branch(default_bin)
        next_bin = default_bin if n < node.size and default_bin > node.cut else 0x7FFFFFFF
        n_moved = 0
        for key in keys[:n]:
            next_bin = min(next_bin, choose(key_bin(key) > node.cut, key_bin(key), next_bin))
            keys[n_moved] = samples[key_position(key)].row
            n_moved += test.branch(key_bin(key)) != default_branch
        positions, first = self.positions[node.root], node.start - node.root * self.samples_per_tree
        for k in range(n_moved):  # The moved rows change places with the last ones.
            here, there = positions[keys[k]] - first, node.size - 1 - k
            positions[samples[there].row] = first + here
            positions[keys[k]] = first + there
            swap(samples, here, there)
        n_stayed = node.size - n_moved
        set_rows(pool.nodes[first_child + default_branch], node.start, n_stayed)
        set_rows(pool.nodes[first_child + 1 - default_branch], node.start + n_stayed, n_moved)
        return next_bin if 0 < n_moved < node.size else ONE_SIDED


class SparseSplitter(NamedTuple):
    """Every cut of each drawn feature, or one random cut."""

    categorical: Any  # NoCategories
    is_random: bool
    most_rows: int  # of a node that reads its own rows
    by_draw: Array  # (2, most cells): keys of a cell's draw and of its place in `cells`
    cells: Array  # (most cells,): keys of bin and position

    @inline
    def of(self, worker: int) -> SparseSplitter:
        return SparseSplitter(
            self.categorical, self.is_random, self.most_rows, self.by_draw[worker], self.cells[worker]
        )

    @inline
    def threshold(self, search: Search, next_bin: int) -> float:
        if self.is_random:
            return drawn_threshold(self, search, next_bin)
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_bin)

    @inline
    def reads_rows(self, search: Search) -> bool:
        n_cells = 0
        for sample in search.samples[: self.most_rows]:
            n_cells += search.bins.sparse.by_row.length(int64(sample.row))
        return len(search.samples) <= self.most_rows and n_cells < len(self.cells) - PADDING

    @inline
    def gather_cells(self, search: Search, stride: Stride, is_shuffled: bool, first: int, stop: int) -> tuple[int, int]:
        """Sort the node's cells in the draws from `first` to `stop`.

        Returns the sorted line of `by_draw`, and their count.
        """
        rows, places = search.bins.sparse.by_row, search.scratch.swaps
        n = 0
        for i in range(len(search.samples)):
            row = int64(search.samples[i].row)
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                feature = int64(rows.indices[entry])
                draw = int64(places[feature]) if is_shuffled else stride.place_of(feature)
                self.by_draw[0, n] = make_key(draw, n)
                self.cells[n] = make_key(rows.cells[entry], i)
                n += (first <= draw) & (draw < stop)
        return sort_keys(self.by_draw, n, first, stop, search.scratch.digit_counts), n

    @inline
    def find_split(self, search: Search) -> None:
        """The features and their order are those of `search_drawn_features`."""
        node, params, order, swaps = search.node, search.params, search.scratch.feature_order, search.scratch.swaps
        n_features = len(search.bins.features)
        stride = draw_stride(node.seed, n_features, params.shuffles)
        is_shuffled = params.shuffles and n_features <= MOST_SHUFFLED
        shuffle(node.seed, order, swaps, n_features, range(n_features * is_shuffled))
        for k in range(n_features * is_shuffled):
            swaps[order[k]] = k
        reads_rows = self.reads_rows(search)
        for first, stop in (0, params.max_features), (params.max_features, n_features):
            if node.feature >= 0 or first == stop:
                break
            line, n_items = (
                self.gather_cells(search, stride, is_shuffled, first, stop) if reads_rows else (0, stop - first)
            )
            item = 0
            while item < n_items and not (first and node.feature >= 0) and not search.is_over():
                draw = key_bin(self.by_draw[line, item]) if reads_rows else first + item
                feature = int64(order[draw]) if is_shuffled else stride.feature_at(draw)
                if reads_rows:
                    n_keys, keys_line = self.take_run(search, self.by_draw[line, item:n_items], feature)
                else:
                    _fetch_columns(search.bins.sparse.by_column, stride, draw)
                    n_keys, keys_line = search.rules.missing.read_column(search, feature), 0
                item += n_keys if reads_rows else 1
                if n_keys:
                    self.examine(search, feature, search.scratch.keys[keys_line, :n_keys])
        for k in range(n_features * is_shuffled):
            order[k] = k

    @inline
    def take_run(self, search: Search, by_draw: Array, feature: int) -> tuple[int, int]:
        """Sort the cells of the first draw by bin. Returns their count, and the sorted line of `scratch.keys`."""
        keys = search.scratch.keys
        n = 0
        while n < len(by_draw) and key_bin(by_draw[n]) == key_bin(by_draw[0]):
            keys[0, n] = self.cells[key_position(by_draw[n])]
            n += 1
        return n, sort_keys(keys, n, 0, search.bins.features[feature].n_bins, search.scratch.digit_counts)

    @inline
    def examine(self, search: Search, feature: int, keys: Array) -> None:
        default_bin = int64(search.bins.sparse.default_bins[feature])
        threshold = 0.0
        if self.is_random:
            n_keys, default_bin, threshold = _coarsen(search, feature, keys, default_bin)
            keys = keys[:n_keys]
        _sweep_cells(search, feature, keys, default_bin)
        if self.is_random and search.node.feature == feature:
            search.node.threshold = threshold


@inline
def _fetch_columns(columns: CompressedMatrix, stride: Stride, draw: int) -> None:
    """Start loading the columns of the next draws."""
    prefetch(columns.starts, stride.feature_at(min(draw + 8, stride.n - 1)))
    first = columns.starts[stride.feature_at(min(draw + 4, stride.n - 1))]
    prefetch(columns.indices, first)
    prefetch(columns.cells, first)


@inline
def _coarsen(search: Search, feature: int, keys: Array, default_bin: int) -> tuple[int, int, float]:
    """Draw a cut, and merge the bins on each side.

    Returns the count of keys left, the default bin and the threshold.
    """
    missing_bin = search.bins.features[feature].n_bins
    low, high = missing_bin, -1
    if len(keys) < len(search.samples) and default_bin < missing_bin:
        low = high = default_bin
    for key in keys:
        low = min(low, key_bin(key))
        high = max(high, choose(key_bin(key) < missing_bin, key_bin(key), -1))
    cut, threshold = draw_cut_between(search, feature, low, high)
    default_bin = cut if default_bin <= cut else max(default_bin, missing_bin - 1)
    n = 0
    for key in keys:
        merged = cut if key_bin(key) <= cut else max(key_bin(key), missing_bin - 1)
        keys[n] = make_key(merged, key_position(key))
        n += merged != default_bin
    return n, default_bin, threshold


@inline
def _sweep_cells(search: Search, feature: int, keys: Array, default_bin: int) -> None:
    """Offer every cut of a feature, given its sorted keys."""
    sums, missing_bin = search.accumulators.sums, search.bins.features[feature].n_bins
    has_omitted = len(keys) < len(search.samples)
    n_below = 0
    for key in keys:
        n_below += key_bin(key) < default_bin
        search.add(SPARE, 0, search.entry(search.samples[key_position(key)]))
    search.unload(SPARE, 1)
    for channel in range(search.n_channels):
        sums[OMITTED, channel] = sums[TOTAL, channel] - search.accumulators.left[channel, 0]
    n_known = sum_missing(search, keys, feature) if search.bins.features[feature].has_missing else len(keys)
    omits_missing = has_omitted and default_bin == missing_bin
    for channel in range(search.n_channels * omits_missing):
        sums[MISSING, channel] = sums[OMITTED, channel]
    search.start_sweep()
    is_default_due = has_omitted and not omits_missing
    has_missing = omits_missing or n_known < len(keys)
    n_done = 0
    while n_done < n_known or is_default_due:
        if is_default_due and n_done == n_below:
            if n_done == n_known and not has_missing:
                return  # Nothing would be on the right.
            for channel in range(search.n_channels):
                sums[SWEPT, channel] += sums[OMITTED, channel]
            search.scratch.bin_at[SPARE * SLOT] = default_bin
            n_positions = 1
            is_default_due = False
        else:
            n_done, n_positions = build_window(search, keys[: n_below if is_default_due else n_known], n_done)
        offer_cuts(search, feature, SPARE, n_positions, SPARE, has_missing)
