"""Finding the best two subsets of a categorical feature, and storing them."""

from __future__ import annotations

from typing import NamedTuple

from numba import int64, uint32

from .compiler import Array, step
from .criteria import TARGETS, WEIGHT
from .nodes import BIT_SET, CODE_LIST, GAP_LEFT, GAP_RIGHT, MAX_BIT_SET
from .partition import SHORT_OF_ROOM, Listed
from .pool import NOWHERE, WORDS_USED, Pool
from .random import draw_below, draw_share
from .search import GAP_UNSEEN, SLOT, SPARE, Search
from .sorting import make_key, sort_by
from .targets import KNOWN, NOTHING, TOTAL

# With three classes or more, all subsets are tried up to this many categories in the node.
EXHAUSTIVE_CATEGORIES = 10
# Beyond it, categories are ordered by the share of one class, for this many of the heaviest classes.
ORDERINGS = 8


class Subsets(NamedTuple):
    """A thread's arrays for the categories present in a node. Under a learned direction, gaps are one too."""

    position: Array  # per code, its place among those present; -1 between uses
    present: Array  # the codes present
    sums: Array  # (channels, present)
    order: Array  # places, sorted
    rank: Array  # what they are sorted by
    chosen: Array  # the best split's left codes; `node.cut` counts them
    branches: Array  # per code, its branch; 1 between uses

    @step
    def of(self, worker: int) -> Subsets:
        return Subsets(
            self.position[worker],
            self.present[worker],
            self.sums[worker],
            self.order[worker],
            self.rank[worker],
            self.chosen[worker],
            self.branches[worker],
        )

    @step
    def gather(self, search: Search, feature: int) -> int:
        """Sum the rows into `tally.left`, a bin for each category present, and count those."""
        position, present, n = self.position, self.present, 0
        for sample in search.samples:
            code = search.codes.at(sample.row, feature)
            if position[code] < 0:
                position[code], present[n] = n, code
                n += 1
            search.deposit(SPARE, int64(position[code]), search.entry(sample))
        search.unload(SPARE, n)
        for place in range(n):
            position[present[place]] = -1
        return n

    @step
    def collect(self, search: Search, feature: int, n_bins: int, codes: Array) -> tuple[int, int]:
        """Keep the unloaded bins that take part. Returns their count, and the row of `tally.sums` they add up to."""
        left, gap_code, n, total = search.tally.left, search.bins.features[feature].n_codes, 0, TOTAL
        for j in range(n_bins):
            code, takes_part = codes[j], left[WEIGHT, j] > 0
            if search.rules.missing.blends() and takes_part and code == gap_code:
                search.take_gaps(j)
                takes_part, total = False, KNOWN
            self.present[n], self.order[n] = code, j
            n += takes_part
        for place in range(n):
            for channel in range(search.n_channels + 1):
                self.sums[channel, place] = left[channel, self.order[place]]
            self.order[place] = place
        return n, total

    @step
    def examine(self, search: Search, feature: int) -> None:
        """For a feature with more categories than a slot has bins."""
        n, total = self.collect(search, feature, self.gather(search, feature), self.present)
        self.offer(search, feature, n, total)

    @step
    def examine_bins(self, search: Search, feature: int, slot: int, n_bins: int, code_slot: int) -> None:
        search.unload(slot, n_bins)
        n, total = self.collect(search, feature, n_bins, search.buffers.code_at[code_slot * SLOT :])
        self.offer(search, feature, n, total)

    @step
    def offer(self, search: Search, feature: int, n: int, total: int) -> None:
        if n < 2:
            return
        n_known = n - (search.bins.features[feature].has_gaps and self.has_gaps(search, feature, n))
        # One ordering by mean holds the optimum for regression and for two classes (Breiman et al., 1984).
        one_ordering = search.n_channels == TARGETS + 1
        exhaustive = not one_ordering and n_known <= EXHAUSTIVE_CATEGORIES
        for attempt in range(1 if one_ordering or exhaustive else search.n_channels + 1 - TARGETS):
            if exhaustive:
                n_cuts = self.sum_all_subsets(search, n)
            elif one_ordering or _is_heavy(search, TARGETS + attempt):
                for place in range(n):
                    self.rank[place] = self.sums[TARGETS + attempt, place] / self.sums[WEIGHT, place]
                n_cuts = self.sum_in_order(search, n)
            else:
                continue
            gain = search.score(n_cuts, NOTHING, total)
            if search.is_contender(gain, feature):
                best = search.first_best(n_cuts, gain)
                self.choose(search, gain, feature, n, self.put_first(best, n) if exhaustive else best + 1)

    @step
    def examine_one(self, search: Search, feature: int) -> None:
        """One random subset, for extra trees."""
        n, total = self.collect(search, feature, self.gather(search, feature), self.present)
        if n < 2:
            return
        n_left = self.shuffle(search, feature, n)
        self.sum_in_order(search, n)
        for channel in range(search.n_channels):
            search.tally.left[channel, 0] = search.tally.left[channel, n_left - 1]
        gain = search.score(1, NOTHING, total)
        if search.is_contender(gain, feature):
            self.choose(search, gain, feature, n, n_left)

    @step
    def key_rows(self, search: Search, feature: int, is_random: bool) -> int:
        """Order the categories present, and key each row by its category's place. Returns their count.

        For splitters that score rows, not sums. A gap that takes no part is keyed by the count.
        """
        n = self.collect(search, feature, self.gather(search, feature), self.present)[0]
        if n < 2:
            return 0
        for place in range(n):
            self.rank[place] = self.sums[TARGETS, place] / self.sums[WEIGHT, place]
        n_left = self.shuffle(search, feature, n) if is_random else 0
        sort_by(self.order[:n], self.rank)
        for j in range(n):
            self.position[self.present[self.order[j]]] = (n_left - 1 if j < n_left else n - 1) if is_random else j
        for i in range(len(search.samples)):
            place = self.position[search.codes.at(search.samples[i].row, feature)]
            search.buffers.keys[0, i] = make_key(place if place >= 0 else n, i)
        for place in range(n):
            self.position[self.present[place]] = -1
        return n

    @step
    def shuffle(self, search: Search, feature: int, n: int) -> int:
        """Rank the categories at random, and draw how many go left."""
        seed, n_features = search.node.seed, len(search.bins.features)
        for place in range(n):
            self.rank[place] = draw_share(seed, (2 + self.present[place]) * n_features + feature)
        return 1 + draw_below(seed, n_features + feature, n - 1)

    @step
    def has_gaps(self, search: Search, feature: int, n: int) -> bool:
        found = False
        for place in range(n):
            found |= self.present[place] == search.bins.features[feature].n_codes
        return found

    @step
    def sum_in_order(self, search: Search, n: int) -> int:
        """Sort the categories by rank, and make a cut after each but the last."""
        sort_by(self.order[:n], self.rank)
        for channel in range(search.n_channels):
            running = 0.0
            for j in range(n - 1):
                running += self.sums[channel, self.order[j]]
                search.tally.left[channel, j] = running
        return n - 1

    @step
    def sum_all_subsets(self, search: Search, n: int) -> int:
        """Cut `j` has the categories of `j`'s bits on its left; the last category stays right."""
        left = search.tally.left
        for channel in range(search.n_channels):
            left[channel, 0] = 0.0
            for place in range(n - 1):
                for j in range(1 << place):
                    left[channel, (1 << place) + j] = left[channel, j] + self.sums[channel, place]
        return 1 << (n - 1)

    @step
    def put_first(self, bits: int, n: int) -> int:
        """Order the places so that those in `bits` come first, and count them."""
        front, back = 0, n - 1
        for place in range(n):
            is_in = (bits >> place) & 1
            self.order[front if is_in else back] = place
            front, back = front + is_in, back - (1 - is_in)
        return front

    @step
    def choose(self, search: Search, gain: float, feature: int, n: int, n_first: int) -> None:
        """Accept the first `n_first` of `order` against the rest.

        The lighter side goes left, so that a category absent from the node follows the heavier one.
        """
        if feature == search.node.feature and gain <= search.node.gain + search.tolerance:
            return
        excess = 0.0
        for j in range(n):
            excess += self.sums[WEIGHT, self.order[j]] * (1.0 if j < n_first else -1.0)
        start, stop = (0, n_first) if excess <= 1e-12 * search.node.weight else (n_first, n)
        gap_code, n_chosen = search.bins.features[feature].n_codes, 0
        gap = GAP_RIGHT if self.has_gaps(search, feature, n) else GAP_UNSEEN
        for j in range(start, stop):
            if self.present[self.order[j]] == gap_code:
                gap = GAP_LEFT
            else:
                self.chosen[n_chosen] = self.present[self.order[j]]
                n_chosen += 1
        search.accept(gain, feature, BIT_SET if gap_code <= MAX_BIT_SET else CODE_LIST, n_chosen, gap)

    @step
    def divide(self, search: Search, pool: Pool, first_child: int) -> int:
        """Store the chosen set and part the rows by it. Returns as `partition.divide`."""
        node = search.node
        chosen, gap_code = self.chosen[: node.cut], search.bins.features[node.feature].n_codes
        n_words = count_words(node.kind, gap_code, node.cut)
        first = pool.reserve(WORDS_USED, n_words, len(pool.words), search.buffers.chunks)
        if first == NOWHERE:
            return SHORT_OF_ROOM
        node.threshold = first
        if node.kind == CODE_LIST:
            for code in chosen:
                self.rank[code] = code
            sort_by(chosen, self.rank)
        write_set(pool.words[first : first + n_words], node.kind, chosen)
        for code in chosen:
            self.branches[code] = 0
        self.branches[gap_code] = node.gap != GAP_LEFT
        outcome = search.rules.missing.divide(search, pool, first_child, Listed(self.branches))
        for code in chosen:
            self.branches[code] = 1
        self.branches[gap_code] = 1
        return outcome


@step
def _is_heavy(search: Search, channel: int) -> bool:
    totals, heavier = search.tally.sums[TOTAL], 0
    for other in range(TARGETS, search.n_channels + 1):
        heavier += (totals[other], channel) > (totals[channel], other)
    return heavier < ORDERINGS


@step
def count_words(kind: int, n_categories: int, n_chosen: int) -> int:
    return (n_categories + 31) >> 5 if kind == BIT_SET else n_chosen + 1


@step
def write_set(words: Array, kind: int, chosen: Array) -> None:
    if kind == BIT_SET:
        for i in range(len(words)):
            words[i] = 0
        for code in chosen:
            words[code >> 5] |= uint32(1 << (code & 31))
    else:
        words[0] = len(chosen)
        for i in range(len(chosen)):
            words[i + 1] = chosen[i]
