"""Finding the best two subsets of a categorical feature, and storing them."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, inline, int64, unvectorised, with_methods
from ..nodes import BIT_SET, CODE_LIST, MAX_BIT_SET, MISSING_LEFT, MISSING_RIGHT, count_set_words
from ..random import draw_below, draw_share
from ..sorting import make_key, sort_by
from .histogram import prefetch_bins
from .partition import POOL_IS_FULL, TableTest
from .pool import NO_NODE, WORDS_USED, Pool
from .search import MISSING_UNSEEN, Search
from .workspace import KNOWN, NOTHING, SLOT, SPARE, TARGETS, TOTAL, WEIGHT, stateless

# With three classes or more, all subsets are tried up to this many categories in the node.
EXHAUSTIVE_CATEGORIES = 10
# Beyond it, categories are ordered by the share of one class, for this many of the heaviest classes.
N_ORDERINGS = 8


@unvectorised
def sum_by_category(search: Search, feature: int, place_of: Array, present: Array) -> int:
    """Sum the rows into `accumulators.left`, with a place for each category that is present, and count those.

    Lists their bins in `present`. `place_of` has a cell for each bin, and is all -1 before and after.
    """
    n_present = 0
    column = feature * search.matrix.column_step
    for i in range(len(search.samples)):
        prefetch_bins(search, i, column, column)
        sample = search.samples[i]
        bin_index = search.matrix.at(sample.row, feature)
        if place_of[bin_index] < 0:
            place_of[bin_index] = n_present
            present[n_present] = bin_index
            n_present += 1
        search.add(SPARE, int64(place_of[bin_index]), search.entry(sample))
    search.unload(SPARE, n_present)
    for place in range(n_present):
        place_of[present[place]] = -1
    return n_present


class CategorySubsets(NamedTuple):
    """A thread's arrays for the `n` categories present in a node. Missing values that go one way are a category too."""

    place_of: Array  # (bins,): see `sum_by_category`
    present: Array  # (n,): each place's bin
    sums: Array  # (channels, n)
    order: Array  # (n,): the places, sorted
    rank: Array  # (n,): what they are sorted by
    chosen: Array  # the bins on the left of the best split; `node.cut` counts them
    branches: Array  # (bins,): all 1 between uses

    @unvectorised
    def of(self, worker: int) -> CategorySubsets:
        return CategorySubsets(
            place_of=self.place_of[worker],
            present=self.present[worker],
            sums=self.sums[worker],
            order=self.order[worker],
            rank=self.rank[worker],
            chosen=self.chosen[worker],
            branches=self.branches[worker],
        )

    @unvectorised
    def collect(self, search: Search, feature: int, n_positions: int, bin_at: Array) -> tuple[int, int]:
        """Keep the unloaded positions that take part.

        Returns `n`, and the line of `accumulators.sums` they add up to.
        """
        left = search.accumulators.left
        missing_bin = search.bins.features[feature].n_bins
        total = TOTAL
        n = 0
        for j in range(n_positions):
            bin_index = bin_at[j]
            takes_part = left[WEIGHT, j] > 0
            if search.rules.missing.is_fractional() and takes_part and bin_index == missing_bin:
                search.take_missing(j)
                takes_part = False
                total = KNOWN
            self.present[n] = bin_index
            self.order[n] = j
            n += takes_part
        for place in range(n):
            for channel in range(search.n_channels + 1):
                self.sums[channel, place] = left[channel, self.order[place]]
            self.order[place] = place
        return n, total

    @unvectorised
    def collect_from_rows(self, search: Search, feature: int) -> tuple[int, int]:
        n_positions = sum_by_category(search, feature, self.place_of, self.present)
        return self.collect(search, feature, n_positions, self.present)

    @unvectorised
    def examine(self, search: Search, feature: int, slot: int, n_positions: int, bin_slot: int) -> None:
        """Search a feature's categories in a slot's histogram. `n_positions` is 0 if there are too many for a slot."""
        bin_at = search.scratch.bin_at[bin_slot * SLOT :]
        if n_positions:
            search.unload(slot, n_positions)
        else:
            n_positions, bin_at = sum_by_category(search, feature, self.place_of, self.present), self.present
        n, total = self.collect(search, feature, n_positions, bin_at)
        self.offer_subsets(search, feature, n, total)

    @unvectorised
    def offer_subsets(self, search: Search, feature: int, n: int, total: int) -> None:
        if n < 2:
            search.note_constant(feature)
            return
        n_known = n - (search.bins.features[feature].has_missing and self.has_missing(search, feature, n))
        # One ordering by mean holds the optimum for regression and for two classes (Breiman et al., 1984).
        has_one_ordering = search.n_channels == TARGETS + 1
        is_exhaustive = not has_one_ordering and n_known <= EXHAUSTIVE_CATEGORIES
        last_channel = TARGETS if has_one_ordering or is_exhaustive else search.n_channels
        for channel in range(TARGETS, last_channel + 1):
            if is_exhaustive:
                n_cuts = self.sum_all_subsets(search, n)
            elif has_one_ordering or _is_heavy(search, channel):
                self.rank_by_mean(channel, n)
                n_cuts = self.sum_in_order(search, n)
            else:
                continue
            gain = search.score(n_cuts, NOTHING, total)
            if search.is_contender(gain, feature):
                best = search.first_best(n_cuts, gain)
                self.accept(search, gain, feature, n, self.put_first(best, n) if is_exhaustive else best + 1)

    @unvectorised
    def examine_at_random(self, search: Search, feature: int) -> None:
        """One random subset, for extra trees."""
        n, total = self.collect_from_rows(search, feature)
        if n < 2:
            return
        n_left = self.rank_at_random(search, feature, n)
        self.sum_in_order(search, n)
        left = search.accumulators.left
        for channel in range(search.n_channels):
            left[channel, 0] = left[channel, n_left - 1]
        gain = search.score(1, NOTHING, total)
        if search.is_contender(gain, feature):
            self.accept(search, gain, feature, n, n_left)

    @unvectorised
    def key_rows(self, search: Search, feature: int, is_random: bool) -> int:
        """Order the categories, key each row by its category's place, and return `n`, for splitters that score rows.

        A missing value that takes no part is keyed by `n`.
        """
        n, _ = self.collect_from_rows(search, feature)
        if n < 2:
            return 0
        self.rank_by_mean(TARGETS, n)
        n_left = self.rank_at_random(search, feature, n) if is_random else 0
        sort_by(self.order[:n], self.rank)
        for j in range(n):
            last_of_side = n_left - 1 if j < n_left else n - 1
            self.place_of[self.present[self.order[j]]] = last_of_side if is_random else j
        for i in range(len(search.samples)):
            place = self.place_of[search.matrix.at(search.samples[i].row, feature)]
            search.scratch.keys[0, i] = make_key(place if place >= 0 else n, i)
        for place in range(n):
            self.place_of[self.present[place]] = -1
        return n

    @unvectorised
    def rank_by_mean(self, channel: int, n: int) -> None:
        for place in range(n):
            self.rank[place] = self.sums[channel, place] / self.sums[WEIGHT, place]

    @unvectorised
    def rank_at_random(self, search: Search, feature: int, n: int) -> int:
        """Order the categories at random, and draw how many go left."""
        seed, n_features = search.node.seed, len(search.bins.features)
        for place in range(n):
            self.rank[place] = draw_share(seed, (2 + self.present[place]) * n_features + feature)
        return 1 + draw_below(seed, n_features + feature, n - 1)

    @unvectorised
    def has_missing(self, search: Search, feature: int, n: int) -> bool:
        is_found = False
        for place in range(n):
            is_found |= self.present[place] == search.bins.features[feature].n_bins
        return is_found

    @unvectorised
    def sum_in_order(self, search: Search, n: int) -> int:
        """Sort the categories by rank, make a cut after each but the last, and count the cuts."""
        sort_by(self.order[:n], self.rank)
        for channel in range(search.n_channels):
            running = 0.0
            for j in range(n - 1):
                running += self.sums[channel, self.order[j]]
                search.accumulators.left[channel, j] = running
        return n - 1

    @unvectorised
    def sum_all_subsets(self, search: Search, n: int) -> int:
        """Cut `j` has the categories of `j`'s bits on its left, and the last category stays right. Counts the cuts."""
        left = search.accumulators.left
        for channel in range(search.n_channels):
            left[channel, 0] = 0.0
            for place in range(n - 1):
                for j in range(1 << place):
                    left[channel, (1 << place) + j] = left[channel, j] + self.sums[channel, place]
        return 1 << (n - 1)

    @unvectorised
    def put_first(self, bits: int, n: int) -> int:
        """Order the places so that those in `bits` come first, and count them."""
        front, back = 0, n - 1
        for place in range(n):
            if (bits >> place) & 1:
                self.order[front] = place
                front += 1
            else:
                self.order[back] = place
                back -= 1
        return front

    @unvectorised
    def accept(self, search: Search, gain: float, feature: int, n: int, n_first: int) -> None:
        """Accept the first `n_first` of `order` against the rest.

        The lighter side goes left, so that a category absent from the node follows the heavier one.
        """
        if feature == search.node.feature and gain <= search.node.gain + search.tolerance:
            return
        excess = 0.0
        for j in range(n):
            excess += self.sums[WEIGHT, self.order[j]] * (1.0 if j < n_first else -1.0)
        start, stop = (0, n_first) if excess <= 1e-12 * search.node.weight else (n_first, n)
        missing_bin = search.bins.features[feature].n_bins
        missing = MISSING_RIGHT if self.has_missing(search, feature, n) else MISSING_UNSEEN
        n_chosen = 0
        for j in range(start, stop):
            bin_index = self.present[self.order[j]]
            if bin_index == missing_bin:
                missing = MISSING_LEFT
            else:
                self.chosen[n_chosen] = bin_index
                n_chosen += 1
        search.accept(gain, feature, BIT_SET if missing_bin <= MAX_BIT_SET else CODE_LIST, n_chosen, missing)

    @unvectorised
    def partition(self, search: Search, pool: Pool, first_child: int) -> int:
        """Store the chosen set, and send the rows on by it. Returns as the methods of `partition` do."""
        node = search.node
        chosen = self.chosen[: node.cut]
        missing_bin = search.bins.features[node.feature].n_bins
        n_words = count_set_words(node.kind, missing_bin, node.cut)
        first = pool.reserve(WORDS_USED, n_words, len(pool.words), search.scratch.reservations)
        if first == NO_NODE:
            return POOL_IS_FULL
        node.threshold = first
        if node.kind == CODE_LIST:
            for code in chosen:
                self.rank[code] = code
            sort_by(chosen, self.rank)
        _write_set(pool.words[first : first + n_words], node.kind, chosen)
        for code in chosen:
            self.branches[code] = 0
        self.branches[missing_bin] = node.missing != MISSING_LEFT
        outcome = search.rules.missing.partition(search, pool, first_child, TableTest(self.branches))
        for code in chosen:
            self.branches[code] = 1
        self.branches[missing_bin] = 1
        return outcome


@with_methods(of=stateless)
class NoCategories(NamedTuple):
    """Stands in for `CategorySubsets` where no feature is categorical, so that it is not compiled."""

    @inline
    def examine(self, search: Search, feature: int, slot: int, n_positions: int, bin_slot: int) -> None:
        pass

    @inline
    def examine_at_random(self, search: Search, feature: int) -> None:
        pass

    @inline
    def key_rows(self, search: Search, feature: int, is_random: bool) -> int:
        return 0

    @inline
    def accept(self, search: Search, gain: float, feature: int, n: int, n_first: int) -> None:
        pass

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int) -> int:
        return 0


@unvectorised
def _is_heavy(search: Search, channel: int) -> bool:
    """Whether a class is among the node's `N_ORDERINGS` heaviest. Of equals, the first counts as heavier."""
    totals = search.accumulators.sums[TOTAL]
    n_heavier = 0
    for other in range(TARGETS, search.n_channels + 1):
        n_heavier += totals[other] > totals[channel] or (totals[other] == totals[channel] and other < channel)
    return n_heavier < N_ORDERINGS


@unvectorised
def _write_set(words: Array, kind: int, chosen: Array) -> None:
    if kind == BIT_SET:
        for i in range(len(words)):
            words[i] = 0
        for code in chosen:
            words[code >> 5] |= 1 << (code & 31)
    else:
        words[0] = len(chosen)
        for i in range(len(chosen)):
            words[i + 1] = chosen[i]
