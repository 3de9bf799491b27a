"""The rounds of gradient boosting: for each tree, the gradients, the tree itself, and the new scores."""

from __future__ import annotations

import numpy as np

from ...data.tables import Table
from ...kernels.binning.layouts import Bins
from ...kernels.boosting.assembly import Scales, write_tree
from ...kernels.boosting.gradients import SUM_BLOCK, RowSample
from ...kernels.boosting.state import SET_WORDS
from ...kernels.jit import SERIAL, Array, Threads
from ...kernels.nodes import empty_nodes
from ...kernels.predict.traversal import SumValues
from ...model.predictor import walk_table
from ...model.trees import Trees
from ..storage import trimmed, with_room
from .grower import TreeGrower
from .leaves import CLIP_LIMITS, SAFE_VALUE, LargeStep, clip_steps, refit_to_quantiles
from .params import BoostingParams
from .sampling import sample_by_gradients
from .scores import Derivatives, Scores, overflow_error
from .vector_leaves import VectorLeaves


class Rounds:
    """A booster under construction. `train_loss` is the loss at the scores so far."""

    def __init__(
        self, threads: Threads, bins: Bins, scores: Scores, params: BoostingParams, seeds: Array, n_done: int
    ) -> None:
        """`seeds` is (rounds + 1, trees per round). The first `n_done` rounds are in the scores already."""
        communicator = scores.communicator
        self.scores = scores
        self.params = params
        self.learning_rate = params.learning_rate  # A callback may change it between rounds.
        self.seeds = seeds
        self.n_done = n_done
        self.grower = TreeGrower(threads, bins, params, scores)
        self.first_row = sum(communicator.gather(bins.n_rows)[: communicator.rank])
        self.out = empty_nodes(0, len(scores.raw) // seeds.shape[1], 0, 0)
        self.starts = np.zeros((seeds[n_done:-1].size + 1, 2), np.int64)
        self.n_trees = 0
        self.vector_leaves = VectorLeaves(scores, params) if self.out.value.shape[1] > 1 else None
        self.train_loss = scores.evaluate(self._sample())

    def _sample(self) -> RowSample:
        share = self.params.subsample if self.params.sampling_method == "uniform" else 1.0
        return RowSample(share, ~self.seeds[self.n_done - self.n_done % self.params.subsample_freq, 0], self.first_row)

    def run_one(self) -> None:
        scores, leaves = self.scores, self.grower.tree.rows.leaves
        sample = self._sample()
        large_steps = []
        for column, seed in enumerate(self.seeds[self.n_done]):
            vectors = self.vector_leaves
            derivatives = vectors.differentiate(sample, seed) if vectors else scores.differentiate(column, sample)
            if self.params.subsample < sample.share:
                derivatives = sample_by_gradients(
                    scores, derivatives, RowSample(self.params.subsample, ~seed, self.first_row)
                )
            nodes = self.grower.grow(derivatives, seed)
            if scores.loss.refits_leaves and not vectors:
                refit_to_quantiles(nodes, leaves, scores, column, derivatives.units)
            if vectors:
                values = self.learning_rate * vectors.steps(nodes, leaves)
            else:
                values = nodes["leaf_value"][:, None] * (
                    self.learning_rate * derivatives.units.gradient / derivatives.units.hessian
                )
            values = np.ascontiguousarray(values)
            written = self._append_tree(nodes, values, derivatives)
            if scores.loss.can_overshoot and np.abs(values).max() > SAFE_VALUE:
                earlier_scores = scores.raw[column : column + values.shape[1]].copy()
                large_steps.append(LargeStep(column, values, written, leaves.copy(), earlier_scores))
            scores.add_tree(column, leaves, values)
        self.n_done += 1
        loss_before = self.train_loss
        self.train_loss = scores.evaluate(self._sample())
        for limit in CLIP_LIMITS:
            if not large_steps or self.train_loss <= loss_before * (1 + 1e-9):
                break
            clip_steps(large_steps, self.out, limit, scores)
            self.train_loss = scores.evaluate(self._sample())

    def _append_tree(self, nodes: Array, values: Array, derivatives: Derivatives) -> slice:
        """Write a tree with its (nodes, k) values into the model's arrays, and return its place there."""
        first, first_word = self.starts[self.n_trees].tolist()
        stop = first + len(nodes)
        most_words = first_word + SET_WORDS * len(nodes) // 2
        if stop > len(self.out.feature) or most_words > len(self.out.categories):
            share_done = (self.n_trees + 1) / len(self.starts)
            self.out = with_room(self.out, self.starts[self.n_trees], np.array([stop, most_words]), share_done)
        units = derivatives.units
        scales = Scales(hessian=units.hessian, score=units.gradient / units.hessian * units.gradient)
        sets, features = self.grower.tree.category_sets, self.grower.bins.features
        order = np.empty(len(nodes), np.int64)
        n_words = write_tree(nodes, sets, features, self.out, (first, first_word), scales, order)
        self.out.value[first:stop] = values[order]
        if derivatives.weight_unit != 1:
            self.out.weight[first:stop] *= derivatives.weight_unit
        self.n_trees += 1
        self.starts[self.n_trees] = stop, first_word + n_words
        return slice(first, stop)

    def add_values(self, first: int, table: Table, out: Array) -> None:
        """Add the values of the trees from `first` on to the (rows, columns) `out`."""
        trees = Trees(self.out, self.starts[first : self.n_trees + 1])
        threads = self.grower.threads if len(out) > SUM_BLOCK else SERIAL
        walk_table(threads, trees, table, lambda rows: SumValues(trees.values, out[rows]))

    def view(self) -> Trees:
        """The trees grown here. They are valid until the next round."""
        return Trees(self.out, self.starts).slice(0, self.n_trees)

    def finish(self) -> Trees:
        starts = self.starts[: self.n_trees + 1]
        trees = Trees(trimmed(self.out, starts), starts)
        if not all(np.isfinite(array).all() for array in (trees.nodes.value, trees.nodes.impurity)):
            raise overflow_error(self.scores.loss)
        return trees
