"""Growing batches of trees with `kernels.forest`: its working arrays, and the division of trees into jobs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...data.sparse import as_starts
from ...host import check_memory, is_short_of
from ...kernels.binning.layouts import Bins
from ...kernels.forest import integers
from ...kernels.forest.assembly import PLACE, Grown, Roots, draw_roots, write_jobs
from ...kernels.forest.cuts import CHANNELS, examine
from ...kernels.forest.grower import MOST_OPEN, NodeSteps, SubtreeJobs, grow_jobs
from ...kernels.forest.planes import AllBins, DrawnBins, WeightedClasses, WeightedValues, WholeClasses, search_planes
from ...kernels.forest.small_cuts import (
    FEATURE_BITS,
    FIRST_BIN_SHIFT,
    KEYS,
    N_NOTES,
    NO_FIRST_BIN,
    ORDERING_SHIFT,
    UNORDERED,
    DrawnCuts,
    NetworkCuts,
)
from ...kernels.forest.small_nodes import FURTHER_DRAWS, MOST_LANES, Lanes, grow_small
from ...kernels.forest.state import (
    ENTRY,
    GROUP,
    GROWN,
    JOB,
    MOST_TIMES,
    OPEN,
    PLANE,
    SEARCH,
    SLOT,
    SMALL_ROWS,
    TERM_SHIFT,
    TIMES_SHIFT,
    ForestState,
    Limits,
    Work,
)
from ...kernels.jit import NO_CALL, Array, Call, Threads, frozen, per_thread
from ...kernels.jit.lanes import WIDTH
from ...kernels.jit.steps import BoundStep, Step
from ...kernels.nodes import FIRST_NODE, NO_SHARES, Nodes, Shares
from ..examples import Target
from ..interrupts import halt_flag, run_haltably
from .general import CLASS_BYTES, REMEDY, listed_classes, scaled_weights
from .params import TreeParams
from .workspace import WORK_AT_ONCE

BATCH_ROWS = 60_000  # of a thread's trees in a batch. More spread Python's cost per batch; fewer stay in the cache.
KEPT_BYTES = 1 << 24  # of a thread's histograms of open nodes
JOBS_PER_THREAD = 8  # where threads share trees
MOST_ROUNDS = 12  # of such splits; a tree that sheds few rows at each would need any number
FEWEST_SHARED_ROWS = 4_000  # of a node that is split by itself, so that its children can be two jobs
USUAL_DEPTH = 20  # of a row, for reckoning how long a job takes
MOST_EXPECTED_TIMES = 100  # that a row is drawn; `MOST_TIMES` is then over 15 standard deviations away
MOST_WHOLE_WEIGHT = 2**24  # that float32 counts exactly


def suits_forest_kernel(bins: Bins, target: Target, params: TreeParams) -> bool:
    """Whether the kernel can grow these trees from dense bins."""
    has_further_rules = (
        params.max_leaf_nodes is not None
        or params.min_impurity_decrease > 0
        or params.min_impurity > 0
        or params.missing != "learn"
        or params.n_extras > 0
    )
    return (
        params.criterion in ("gini", "squared_error")
        and not has_further_rules
        and target.values.ndim == 1
        and target.n_classes != 1
        and len(bins.edges) > 0
        and MOST_LANES * len(bins.features) < 1 << FEATURE_BITS
        and params.expected_times(bins.n_rows) <= MOST_EXPECTED_TIMES
    )


class JobWave(NamedTuple):
    """Jobs that ran together."""

    jobs: Array
    parents: Array  # for each, the job that delegated its top, counted through all rounds; -1 for a root
    tops: Array


class Piece(NamedTuple):
    """A finished job, with its top's index among its parent's nodes, and its top's size."""

    tree: int
    n_nodes: int
    n_words: int
    parent: int
    top: int
    size: int


def _list_lanes(features: Array, n_orderings: int) -> tuple[Array, Array]:
    """The rules of all lanes, and each feature's first lane. Two categories need no ordering."""
    is_ordered = features["is_categorical"] & ((features["n_bins"] > 2) | features["has_missing"])
    counts = np.where(is_ordered, n_orderings, 1 + features["has_missing"])
    firsts, owners = as_starts(counts), np.arange(len(features)).repeat(counts)
    turns = np.arange(len(owners)) - firsts[owners]
    first_bins = np.where(~is_ordered[owners] & (turns == 1), features["n_bins"][owners], NO_FIRST_BIN)
    rules = owners | first_bins << FIRST_BIN_SHIFT | np.where(is_ordered[owners], turns, UNORDERED) << ORDERING_SHIFT
    return np.append(rules, np.zeros(WIDTH)).astype(np.int32), firsts


class ForestKernel:
    """Has the interface of `GeneralBuilder`."""

    def __init__(self, threads: Threads, bins: Bins, target: Target, params: TreeParams, n_trees: int) -> None:
        self.threads = threads
        self.params = params
        self.lists_classes = target.n_classes > 2
        self.room = min(bins.n_rows, params.n_draws or bins.n_rows) + 1  # for a tree's samples
        self.batch_size = self._batch_size(n_trees, target)
        weights, self.weight_unit = scaled_weights(target.weights)
        min_rows_leaf = int(params.min_samples_leaf)
        categories = bins.features["n_bins"][bins.features["is_categorical"]]
        self.set_words = (int(categories.max(initial=0)) + 31) // 32
        most_leaves = self.batch_size * max(1, min(self.room // min_rows_leaf, 2 ** min(params.max_depth, 31)))
        most_leaves += 3 * MOST_ROUNDS * JOBS_PER_THREAD * threads.n_threads  # Each job has a copy of its top.
        self.forest = ForestState(
            bins=bins,
            limits=Limits(
                max_depth=int(params.max_depth),
                min_rows_split=max(int(params.min_samples_split), 2 * min_rows_leaf),
                min_rows_leaf=min_rows_leaf,
                max_features=int(min(params.max_features, len(bins.features))),
                n_classes=int(target.n_classes),
                draws_cuts=params.splitter == "random",
            ),
            targets=frozen(np.empty(0) if target.n_classes else np.ascontiguousarray(target.values)),
            weights=weights,
            class_factors=np.empty((self.batch_size, target.n_classes * params.balances)),
            samples=np.empty(2 * self.batch_size * self.room, np.int64),
            nodes=np.empty(2 * most_leaves, GROWN),
            words=np.empty(most_leaves * self.set_words, np.uint32),
            entries=np.empty(self.batch_size * self.room * self.lists_classes, ENTRY),
            work=self._new_work(len(bins.features), target.n_classes),
        )
        self.roots = Roots(
            seeds=np.empty(0, np.uint64),
            n_draws=params.n_draws,
            chances=np.empty(0) if params.chances is None else params.chances,
            labels=frozen(np.ascontiguousarray(target.values if target.n_classes else [], np.uint16)),
            times_drawn=np.empty((threads.n_threads, bins.n_rows), np.uint8),
            samples=self.forest.samples[: self.batch_size * self.room].reshape(self.batch_size, -1),
            sizes=np.empty(self.batch_size, np.int64),
        )
        self.steps: list[BoundStep] = []
        self.stages = self._new_stages()
        most_jobs = self.batch_size + MOST_ROUNDS * JOBS_PER_THREAD * threads.n_threads
        self.jobs = SubtreeJobs(
            np.zeros(most_jobs, JOB), np.zeros(most_jobs, OPEN), np.zeros(1, bool), np.zeros((most_jobs, 2), OPEN)
        )
        self.grow_jobs = grow_jobs.bind(self.forest, threads, self.stages, self.jobs)
        self.rounds: list[JobWave] = []
        self.n_used = 0, 0  # nodes and words
        self.places = np.empty(0, PLACE)

    def _batch_size(self, n_trees: int, target: Target) -> int:
        """The trees that grow at once: equally many for each thread, or fewer if memory is short."""
        n_threads = self.threads.n_threads
        tree_bytes = self.room * (16 + ENTRY.itemsize * self.lists_classes)
        thread_bytes = CLASS_BYTES * target.n_values + len(target.values)
        check_memory(tree_bytes + n_threads * thread_bytes, f"growing a tree on {self.room - 1:,} rows", REMEDY)
        size = min(n_trees, n_threads * max(1, BATCH_ROWS // self.room))
        while size > 1 and is_short_of(4 * size * tree_bytes):
            size //= 2
        return size

    def _array(self, *shape: int, dtype: Any = np.float64) -> Array:
        return per_thread(self.threads.n_threads, shape, dtype)

    def _records(self, count: int, dtype: np.dtype[Any]) -> Array:
        """The spare ones keep threads off each other's cache lines."""
        return np.zeros((self.threads.n_threads, count + 4), dtype)

    def _new_work(self, n_features: int, n_classes: int) -> Work:
        work = Work(
            job=self._records(1, JOB),
            node=self._records(1, OPEN),
            search=self._records(1, SEARCH),
            branches=self._array(SLOT, dtype=np.uint8),
            feature_order=self._array(n_features, dtype=np.int32),
            swaps=self._array(n_features, dtype=np.int32),
            class_weights=self._array(n_classes),
            classes=self._array(n_classes, dtype=np.int64),
            class_places=self._array(n_classes, dtype=np.int64),
            draws=self._array(3, GROUP, dtype=np.int64),
            positions=self._array(PLANE, dtype=np.uint8),
            sums=self._array(2 * (CHANNELS + max(2, n_classes)), SLOT),
        )
        work.feature_order[:, :n_features] = np.arange(n_features)
        return work

    def _bind(self, step: Step, *arguments: Any) -> Call:
        self.steps.append(step.bind(self.forest, *arguments))
        return self.steps[-1].call

    def _small_nodes(self) -> Call:
        features, limits = self.forest.bins.features, self.forest.limits
        rules, firsts = _list_lanes(features, MOST_LANES if self.lists_classes and not limits.draws_cuts else 1)
        n_lanes = min(firsts[-1], MOST_LANES * max(limits.max_features, FURTHER_DRAWS))
        n_groups = -(-n_lanes // WIDTH)
        lanes = Lanes(
            rules=rules,
            firsts=firsts,
            drawn=self._array(n_lanes, dtype=np.int32),
            keys=self._array(n_groups * KEYS, dtype=np.int32),
            notes=self._array(n_groups * N_NOTES, dtype=np.int32),
            scores=self._array(n_lanes, dtype=np.int32),
        )
        lanes.drawn[:, :n_lanes] = rules[:n_lanes]
        if limits.draws_cuts:
            is_apart = features["has_missing"] & ~features["is_categorical"]
            return self._bind(grow_small, lanes, DrawnCuts(np.where(is_apart, features["n_bins"], -1)))
        return self._bind(grow_small, lanes, NetworkCuts(self.lists_classes))

    def _new_stages(self) -> NodeSteps:
        """Bind the steps that this fit can reach, so that no others are compiled."""
        forest, limits = self.forest, self.forest.limits
        n_features, total_weight = len(forest.bins.features), self.params.n_draws or forest.bins.n_rows
        are_whole = not len(forest.weights) and not self.params.balances
        most_weight = integers.MOST_WEIGHT if limits.min_rows_leaf == 1 else integers.MOST_COUNTED_WEIGHT
        most_weight *= are_whole and not self.lists_classes
        needs_planes = total_weight > most_weight
        are_planes_whole = are_whole and limits.n_classes > 0 and total_weight <= MOST_WHOLE_WEIGHT
        needs_cuts = self.set_words or (needs_planes and (limits.draws_cuts or not are_planes_whole))
        examining = self._bind(examine) if needs_cuts else NO_CALL
        stacks, heights = self._records(MOST_OPEN, OPEN), self._array(1, dtype=np.int64)
        stages = NodeSteps(self._small_nodes(), NO_CALL, NO_CALL, NO_CALL, most_weight, stacks, heights, halt_flag())
        if most_weight:
            n_kept = min((self.room // SMALL_ROWS).bit_length() + 1, KEPT_BYTES // (8 * SLOT * n_features))
            n_kept *= limits.max_features == n_features
            group, kept = (
                self._array(GROUP * SLOT, dtype=np.int64),
                self._array(n_kept, n_features * SLOT, dtype=np.int64),
            )
            histograms = integers.IntegerHistograms(group, kept, stacks, heights, examining)
            stages = stages._replace(search_integers=self._bind(integers.search_integers, histograms))
            if n_kept:
                stages = stages._replace(subtract_sibling=self._bind(integers.subtract_sibling, histograms))
        if needs_planes:
            if limits.n_classes:
                sum_type, kind = (np.int32, WholeClasses) if are_planes_whole else (np.float64, WeightedClasses)
                method: Any = kind(self._array((1 + limits.n_classes) * PLANE, dtype=sum_type))
            else:
                method = WeightedValues(self._array(4 * PLANE))
            cells = DrawnBins() if limits.draws_cuts else AllBins()
            stages = stages._replace(search_planes=self._bind(search_planes, method, cells, examining))
        return stages

    def _weigh_root(self, tree: int) -> float:
        """Balance a tree's classes if it should, and return its weight."""
        samples = self.roots.samples[tree, : self.roots.sizes[tree]]
        weights = times = (samples >> TIMES_SHIFT) & MOST_TIMES
        if len(self.forest.weights):
            weights = times * self.forest.weights[samples & 0xFFFFFFFF]
        if self.params.balances:
            labels, factors = samples >> TERM_SHIFT, self.forest.class_factors[tree]
            counts = np.bincount(labels, times, len(factors))
            factors[:] = counts.sum() / (np.count_nonzero(counts) * counts.clip(1))
            weights = weights * factors[labels]
        return weights.sum()

    def _make_room(self, jobs: Array, tops: Array, splits_once: bool) -> None:
        """Give each job room for the most nodes and words that it can need. Unused pages cost nothing."""
        limits = self.forest.limits
        n_levels = np.minimum(limits.max_depth - tops["depth"].astype(np.int64), 1 if splits_once else 31)
        n_splits = np.minimum(tops["size"] // limits.min_rows_leaf, 2**n_levels).clip(1) - 1
        first_node, first_word = self.n_used
        n_nodes, n_words = 2 * n_splits + 1, n_splits * self.set_words
        jobs["first_node"], jobs["n_nodes"] = first_node + n_nodes.cumsum() - n_nodes, 1
        jobs["first_word"], jobs["n_words"] = first_word + n_words.cumsum() - n_words, 0
        self.n_used = first_node + int(n_nodes.sum()), first_word + int(n_words.sum())
        assert self.n_used[0] <= len(self.forest.nodes) and self.n_used[1] <= len(self.forest.words)

    def _run(self, jobs: Array, parents: Array, tops: Array, splits_once: bool) -> Array:
        """Run a round of jobs, and return the two children of each if they split only once."""
        self._make_room(jobs, tops, splits_once)
        room, n_jobs = self.jobs, len(jobs)
        room.jobs[:n_jobs], room.tops[:n_jobs], room.splits_once[0], room.children["size"] = jobs, tops, splits_once, 0
        n_cells = int(tops["size"].sum()) * self.forest.limits.max_features * (1 if splits_once else USUAL_DEPTH)
        is_long = n_cells > 2 * WORK_AT_ONCE * self.threads.n_threads
        run_haltably(self.threads, lambda: self.grow_jobs(n_jobs), is_long, self.stages.halt)
        self.rounds.append(JobWave(room.jobs[:n_jobs].copy(), parents, tops))
        return room.children[:n_jobs]

    def grow(self, seeds: Array) -> Array:
        """Grow a tree per seed, and return the (trees, 2) counts of nodes and of category words."""
        n_trees, n_threads = len(seeds), self.threads.n_threads
        draw_roots(self.threads, self.roots._replace(seeds=seeds))
        jobs, tops, parents = np.zeros(n_trees, JOB), np.zeros(n_trees, OPEN), np.full(n_trees, -1)
        jobs["tree"] = np.arange(n_trees)
        if self.params.balances or self.params.min_weight_fraction_leaf:
            share = self.params.min_weight_fraction_leaf * (1 - 1e-11)
            jobs["min_weight"] = [share * self._weigh_root(tree) for tree in range(n_trees)]
        tops["start"], tops["size"], tops["seed"] = jobs["tree"] * self.room, self.roots.sizes[:n_trees], ~seeds
        self.rounds, self.n_used = [], (0, 0)
        if n_trees % n_threads:
            jobs, parents, tops = self._split_tops(jobs, parents, tops)
        self._run(jobs, parents, tops, False)
        return self._place_jobs(n_trees)

    def _split_tops(self, jobs: Array, parents: Array, tops: Array) -> JobWave:
        """Split large nodes one at a time, until threads can share the rest evenly. Returns that, largest first."""
        largest = max(FEWEST_SHARED_ROWS, tops["size"].sum() / (JOBS_PER_THREAD * self.threads.n_threads))
        while len(self.rounds) < MOST_ROUNDS and (is_large := tops["size"] > largest).any():
            n_before = sum(len(done.jobs) for done in self.rounds)
            children = self._run(jobs[is_large], parents[is_large], tops[is_large], True).reshape(-1)
            owners = np.flatnonzero(children["size"]) // 2
            jobs = np.concatenate([jobs[~is_large], jobs[is_large][owners]], dtype=JOB)
            tops = np.concatenate([tops[~is_large], children[children["size"] > 0]], dtype=OPEN)
            parents = np.concatenate([parents[~is_large], n_before + owners])
        order = np.argsort(-tops["size"], kind="stable")
        return JobWave(jobs[order], parents[order], tops[order])

    def _place_jobs(self, n_trees: int) -> Array:
        """Number each tree's nodes as one job would have, and return the trees' sizes."""
        if n_trees % self.threads.n_threads == 0:
            jobs = self.rounds[0].jobs
            self.places = np.zeros(n_trees, PLACE)
            self.places["second_node"] = 1
            return np.column_stack([jobs["n_nodes"], jobs["n_words"]])
        listed = [
            Piece(*fields)
            for jobs, parents, tops in self.rounds
            for fields in zip(
                *(
                    x.tolist()
                    for x in (jobs["tree"], jobs["n_nodes"], jobs["n_words"], parents, tops["index"], tops["size"])
                ),
                strict=True,
            )
        ]
        children: dict[int, list[int]] = {}
        for number in sorted(range(len(listed)), key=lambda k: (-listed[k].size, -listed[k].top)):
            children.setdefault(listed[number].parent, []).append(number)  # The smaller is last, or else the left.
        places, sizes, stack = [(0, 0, 0, 0, 0)] * len(listed), [(1, 0)] * n_trees, children[-1]
        while stack:
            piece = listed[number := stack.pop()]
            n_nodes, n_words = sizes[piece.tree]
            top = places[piece.parent][1] + piece.top - 1 if piece.parent >= 0 else 0
            places[number] = top, n_nodes, n_words, 0, 0
            sizes[piece.tree] = n_nodes + piece.n_nodes - 1, n_words + piece.n_words
            stack += children.get(number, [])
        self.places = np.array(places, PLACE)
        return np.array(sizes)

    def write(self, starts: Array, out: Nodes) -> Shares:
        """`starts` has a row for each tree of the batch, and one for their end."""
        written = slice(*starts[[0, -1], FIRST_NODE].tolist())
        first_entries = np.empty((written.stop - written.start) * self.lists_classes, np.int64)
        n_entries, forest = np.empty(len(first_entries), np.int32), self.forest
        grown = Grown(
            forest.nodes,
            forest.words,
            forest.limits.n_classes,
            self.weight_unit,
            written.start,
            first_entries,
            n_entries,
        )
        stop = len(self.places)
        for jobs, _, _ in reversed(self.rounds):
            places, stop = self.places[stop - len(jobs) : stop], stop - len(jobs)
            places["tree_node"], places["tree_word"] = starts[jobs["tree"]].T
            places["top"] += places["tree_node"]
            places["second_node"] += places["tree_node"]
            places["first_word"] += places["tree_word"]
            write_jobs(self.threads, grown, jobs, places, out)
        if not self.lists_classes:
            return NO_SHARES
        leaves = forest.entries, first_entries, out.feature[written], n_entries, out.impurity[written]
        return listed_classes(self.threads, forest.limits.n_classes, *leaves)
