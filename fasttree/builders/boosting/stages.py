"""The stages of one boosted tree, in the order in which `Booster.grow_round` calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.communicator import Communicator
from ...kernels.binning.layouts import Bins
from ...kernels.boosting.assembly import GrownTree, write_tree
from ...kernels.boosting.gradients import PEAKS, SUMS, TOTALS, Derivatives, Schedule, differentiate
from ...kernels.boosting.sampling import (
    FACTOR,
    LIMIT,
    N_SIZE_CLASSES,
    SIZE_SHIFT,
    SMALL_CHANCE,
    Sizes,
    count_sizes,
    draw_by_size,
)
from ...kernels.boosting.scoring import to_ten_bits
from ...kernels.jit import Array, BoundStep, Threads, in_order
from ...kernels.matrix import Matrix
from ..storage import Store
from .grower import TreeGrower
from .leaves import VectorLeaves, refit_values
from .objectives.base import Gradients, Objective
from .params import RoundParams
from .scores import Scores, Updates

HESSIAN_SHARE = 0.2  # of a row's size, on average. It keeps a row that fits well from a huge weight.


def join_totals(totals: Array, communicator: Communicator) -> None:
    """Make one TOTALS record that of all processes."""
    parts = communicator.allgather({name: float(totals[name]) for name in (*SUMS, *PEAKS)})
    for name in parts[0]:
        totals[name] = (max if name in PEAKS else sum)(part[name] for part in parts)


def _sizes_at(places: Array) -> Array:
    """The sizes at whole or fractional numbers of their classes."""
    return (places * 2**SIZE_SHIFT).astype(np.int32).view(np.float32).astype(np.float64)


def _limit_for_share(counts: Array, share: float) -> float:
    classes = np.flatnonzero(counts)
    # If the classes up to k are drawn by chance and the rest for certain, this limit gives the wanted rows.
    n_by_chance = share * counts.sum() - (counts.sum() - counts[classes].cumsum())
    return ((_sizes_at(classes + 0.5) * counts[classes]).cumsum() / n_by_chance.clip(1e-100)).min()


def _limit_of_top(counts: Array, share: float) -> float:
    """The size that about that share of the rows reach."""
    up_to, n_below = counts.cumsum(), (1 - share) * counts.sum()
    k = np.searchsorted(up_to, n_below)
    return _sizes_at(np.array([k + 1 - (up_to[k] - n_below) / counts[k]]))[0]


class GradientSampler:
    """Leaves a sample of the rows in the derivatives, drawn by the sizes of their gradients."""

    def __init__(self, scores: Scores, derivatives: Derivatives, schedule: Schedule, params: RoundParams) -> None:
        self.communicator = scores.communicator
        self.totals = derivatives.totals
        self.now = schedule.now
        self.params = params
        counts = np.zeros((scores.threads.n_threads, N_SIZE_CLASSES), np.int64)
        self.sizes = Sizes(scores.rows.n_rows, params.sampling_method == "goss", np.zeros(3), counts)
        self.sizes.settings[SMALL_CHANCE] = (params.subsample - params.top_rate) / (1 - params.top_rate)
        self.counting = count_sizes.bind(scores.threads, self.sizes, derivatives)
        self.drawing = draw_by_size.bind(scores.threads, self.sizes, schedule, derivatives)

    def draw(self, column: int) -> None:
        """GOSS keeps all rows until the learning rates add up to 1."""
        params, sizes, totals = self.params, self.sizes, self.totals[column]
        is_goss = params.sampling_method == "goss"
        if is_goss and self.now["number"][0] + 1 <= 1 / params.learning_rate:
            return
        sizes.settings[FACTOR] = to_ten_bits(HESSIAN_SHARE * totals["gradients"] / max(totals["hessians"], 1e-100))
        sizes.counts[:] = 0
        self.counting(column)
        counts = self.communicator.allreduce_sum(sizes.counts.sum(axis=0).astype(np.float64))
        limit = _limit_of_top(counts, params.top_rate) if is_goss else _limit_for_share(counts, params.subsample)
        sizes.settings[LIMIT] = limit
        self.drawing(column)
        join_totals(totals, self.communicator)


class RoundState(NamedTuple):
    """What all trees of a round read and write."""

    bins: Bins
    objective: Objective
    gradients: Gradients
    params: RoundParams
    schedule: Schedule
    totals: Array  # (trees of a round,) TOTALS
    store: Store
    updates: Updates  # of the training rows
    eval_updates: Sequence[tuple[Matrix, Updates]]  # of the evaluation sets that have bins

    def check_overflow(self) -> None:
        if np.count_nonzero(self.totals["has_overflowed"]):
            raise self.objective.overflow_error()


class TreeStages:
    """Each stage takes the column of scores that the tree is for. Threads that take whole trees have one each."""

    def __init__(self, threads: Threads, state: RoundState, may_pause: bool) -> None:
        self.state = state
        self.scores = scores = state.updates.scores
        params, objective, gradients, schedule = state.params, state.objective, state.gradients, state.schedule
        derivatives = Derivatives(
            grad_hess=np.empty(2 * scores.n_padded, np.float32),
            by_block=np.zeros(scores.n_blocks, TOTALS),
            totals=state.totals,
            is_distributed=scores.communicator.size > 1,
        )
        self.sampler = None
        if params.subsample < 1 and params.sampling_method != "uniform":
            self.sampler = GradientSampler(scores, derivatives, schedule, params)
        are_hessians_one = objective.are_hessians_one and not (params.has_vector_leaves or self.sampler)
        self.grower = TreeGrower(
            threads, state.bins, params, scores, derivatives, schedule, are_hessians_one, may_pause
        )
        self.vectors = None
        if params.has_vector_leaves:
            self.vectors = VectorLeaves(self.grower, scores, objective, gradients, schedule, state.updates.values[0])
        loss = self.vectors.projection.along if self.vectors else gradients.loss
        self.mean_loss = np.empty(1)
        row_threads = min(threads, scores.threads)
        self.differentiating = differentiate.bind(row_threads, loss, scores.rows, schedule, derivatives, self.mean_loss)
        self.writing = self._bind_writing()
        self.updating = in_order([self.writing, *self._bind_updates(threads)])

    def _bind_writing(self) -> BoundStep:
        state, tree = self.state, self.grower.tree
        order = np.empty(len(tree.nodes), np.int64)
        grown = GrownTree(
            tree.counts, tree.nodes, tree.category_sets, state.bins.features, order, self.scores.weight_unit
        )
        return write_tree.bind(grown, state.totals, state.schedule.now, state.updates.values, state.store.arrays)

    def _bind_updates(self, threads: Threads) -> list[BoundStep]:
        tree = self.grower.tree
        steps = [self.state.updates.bind(min(threads, self.scores.threads), tree.counts, tree.rows.leaves)]
        for bins, updates in self.state.eval_updates:
            own_threads = min(threads, updates.scores.threads)
            leaves = np.empty(bins.column_step, tree.rows.leaves.dtype)
            steps.append(self.grower.bind_routing(own_threads, bins, leaves))
            steps.append(updates.bind(own_threads, tree.counts, leaves))
        return steps

    def follow_store(self) -> None:
        """Write to the store's new arrays from now on."""
        self.writing.rebind(*self.writing.arguments[:-1], self.state.store.arrays)

    def differentiate(self, column: int) -> float:
        """Write each row's gradient and hessian, and return the mean loss."""
        while self.differentiating(column):
            self.state.check_overflow()
            join_totals(self.state.totals[column], self.scores.communicator)
            self.state.totals["are_joined"][column] = 1
        return self.mean_loss.item()

    def find_gradients(self, column: int) -> None:
        if self.vectors:
            self.vectors.project()
        if self.state.gradients.refresh:  # Else the pass that found the training loss has written them.
            self.differentiate(column)

    def draw_sample(self, column: int) -> None:
        if self.sampler:
            self.sampler.draw(column)
        for step in self.grower.drawing:
            step(column)

    def grow(self, column: int) -> None:
        self.grower.grow(column)

    def refit_leaves(self, column: int) -> None:
        """Replace Newton's step on the histograms' sums, where those are too coarse or the loss needs another."""
        if self.vectors:
            self.vectors.set_values()
        elif self.state.objective.leaf_values:
            values = refit_values(self.state.objective, self.grower, self.scores, slice(column, column + 1))[:, 0]
            units = self.state.totals[column]
            self.grower.nodes["leaf_value"] = values * (units["hessian_unit"] / units["gradient_unit"])
        else:
            self.grower.refine_leaves(column)

    def update_scores(self, column: int) -> None:
        """Store the tree, and add it to the scores of the training rows and of the binned evaluation sets."""
        self.updating(column)

    @property
    def is_compiled(self) -> bool:
        """Whether no stage needs Python."""
        return not (self.sampler or self.vectors or self.state.objective.leaf_values or self.grower.is_distributed)

    def as_one_step(self) -> BoundStep:
        """Join compiled stages into a step that a thread can run by itself. It pauses only after an overflow."""
        grower = self.grower
        return in_order(
            [self.differentiating, *grower.drawing, grower.growing, *grower.routing, grower.refining, self.updating]
        )
