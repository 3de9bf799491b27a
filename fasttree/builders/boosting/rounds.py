"""One round of boosting as a list of lines, most of them compiled steps. docs/architecture.md follows it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...kernels.binning.layouts import Bins
from ...kernels.boosting.assembly import GrownTree, write_tree
from ...kernels.boosting.gradients import TOTALS, Derivatives, differentiate
from ...kernels.boosting.schedule import Schedule
from ...kernels.boosting.updates import check_overshoot
from ...kernels.jit import SERIAL, Array, Threads
from ...kernels.jit.programs import Line, Program, for_each_index, run_once
from ...kernels.jit.steps import BoundStep
from .eval_set import EvalSet
from .grower import TreeGrower, count_most_nodes, leaf_type
from .leaves import refit_values
from .objectives.base import Objective
from .params import BoostingParams
from .sampling import join_totals, sampling_by_gradients
from .scores import Scores
from .store import Store
from .updates import CLIP_LIMITS, Updates
from .vector_leaves import VectorLeaves

# The fewest cells for which threads share one tree: if it is a round's only one, and if they could take one each.
SHARED_TREE_CELLS = 50_000
SHARED_ROUND_CELLS = 2_000_000


class Rounds:
    """`lines` grow a round's trees, and add them to all scores. They end by writing `train_loss[0]`.

    `evaluation` is that last part, which must also run once before the first round.
    """

    def __init__(
        self,
        threads: Threads,
        bins: Bins,
        scores: Scores,
        objective: Objective,
        params: BoostingParams,
        schedule: Schedule,
        eval_sets: Sequence[EvalSet],
        train_loss: Array,
    ) -> None:
        self.bins = bins
        self.scores = scores
        self.objective = objective
        self.params = params
        self.train_loss = train_loss
        self.binned_sets = [eval_set for eval_set in eval_sets if eval_set.bins is not None]
        self.walked_sets = [eval_set for eval_set in eval_sets if eval_set.bins is None]
        self.gradients = objective.gradients(scores, schedule._replace(lookahead=1), train_loss)
        self.schedule = schedule._replace(share=1.0) if self.gradients.is_sampled else schedule
        self.vectors = VectorLeaves(scores, objective, self.gradients, schedule) if params.has_vector_leaves else None
        self.evaluation = self.gradients.lines

        n_values = objective.width if params.has_vector_leaves else 1
        n_trees = objective.width // n_values
        most_nodes = count_most_nodes(params, sum(scores.communicator.gather(bins.n_rows)))
        self.values = np.empty((n_trees, most_nodes, n_values))
        self.totals = np.zeros(n_trees, TOTALS)
        self.totals["gradient_unit"] = self.totals["hessian_unit"] = 1.0
        self.store = Store(n_trees, n_values, most_nodes, bool(bins.features["is_categorical"].any()))
        self.writers: list[BoundStep] = []
        all_scores = [scores, *(eval_set.scores for eval_set in self.binned_sets)]
        self.updates = [Updates(own, self.values, leaf_type(most_nodes), objective.safe_value) for own in all_scores]

        self.lines = self._all_tree_lines(threads)
        self.lines += self.evaluation
        if objective.safe_value < np.inf:
            check = check_overshoot.bind(schedule.now, train_loss, self.updates[0].undo.is_saved, len(CLIP_LIMITS))
            self.lines.append(Line(check, on_pause=self._clip))
        if self.walked_sets:
            self.lines.append(Line(self._walk))

    def make_room(self, n_rounds: int) -> None:
        if self.store.make_room(n_rounds):
            for writer in self.writers:
                writer.rebind(*writer.arguments[:-1], self.store.arrays)

    def _all_tree_lines(self, threads: Threads) -> list[Line]:
        """Threads share each tree of a large table. In a small one they take whole trees, if a round has several."""
        n_trees, n_cells = len(self.values), self.bins.n_rows * len(self.bins.features)
        is_small = threads.n_threads > 1 and n_cells < (SHARED_TREE_CELLS if n_trees == 1 else SHARED_ROUND_CELLS)
        lines = self._tree_lines(SERIAL if is_small else threads, may_pause=not is_small)
        if is_small and n_trees > 1 and Program(lines).is_compiled:
            programs = [
                Program(x) for x in (lines, *(self._tree_lines(SERIAL, False) for _ in range(1, threads.n_threads)))
            ]
            return [for_each_index(threads, programs, n_trees, self._check_overflow)]
        return [line._replace(argument=column) for column in range(n_trees) for line in lines]

    def _tree_lines(self, threads: Threads, may_pause: bool) -> list[Line]:
        """The lines of one tree, with a grower of their own. Their index is the tree's column."""
        scores, params = self.scores, self.params
        grad_hess, by_block = np.empty(2 * scores.n_padded, np.float32), np.zeros(scores.n_blocks, TOTALS)
        derivatives = Derivatives(grad_hess, by_block, self.totals, scores.communicator.size > 1)
        is_reweighted = params.subsample < 1 and params.sampling_method != "uniform"
        are_hessians_one = self.objective.are_hessians_one and not (self.vectors or is_reweighted)
        grower = TreeGrower(threads, self.bins, params, scores, derivatives, are_hessians_one, may_pause)
        tree, row_threads = grower.tree, min(threads, scores.threads)

        lines = self._differentiating(row_threads, derivatives)
        if is_reweighted:
            lines.append(sampling_by_gradients(scores, derivatives, self.schedule, params))
        lines += grower.lines(self.schedule)
        lines += self._valuing(grower)

        order = np.empty(len(tree.nodes), np.int64)
        grown = GrownTree(tree.counts, tree.nodes, tree.category_sets, self.bins.features, order, scores.weight_unit)
        self.writers.append(write_tree.bind(grown, self.totals, self.schedule.now, self.values, self.store.arrays))
        lines += [Line(self.writers[-1]), self.updates[0].line(row_threads, tree.counts, tree.rows.leaves)]
        for eval_set, updates in zip(self.binned_sets, self.updates[1:], strict=True):
            assert eval_set.bins is not None
            own_threads = min(threads, eval_set.scores.threads)
            leaves = np.empty(eval_set.bins.column_step, tree.rows.leaves.dtype)
            lines += [
                grower.routing(own_threads, eval_set.bins, leaves),
                updates.line(own_threads, tree.counts, leaves),
            ]
        return lines

    def _differentiating(self, threads: Threads, derivatives: Derivatives) -> list[Line]:
        """Without lines of the objective's own, the pass that ends a round also serves the next one's tree."""
        loss = self.vectors.projection.along if self.vectors else self.gradients.loss
        ends_round = not self.gradients.lines
        schedule = self.schedule._replace(lookahead=int(ends_round))
        mean_loss = self.train_loss if ends_round else np.empty(1)
        line = Line(
            differentiate.bind(threads, loss, self.scores.rows, schedule, derivatives, mean_loss), 0, self._join
        )
        if ends_round:
            self.evaluation = [line]
            return []
        return [self.vectors.projecting(), line] if self.vectors else [line]

    def _valuing(self, grower: TreeGrower) -> list[Line]:
        """The lines that replace Newton's step on the histograms' sums, if any do."""

        def refit(column: int) -> None:
            values = refit_values(self.objective, grower, self.scores, slice(column, column + 1))[:, 0]
            units = self.totals[column]
            grower.nodes["leaf_value"] = values * (units["hessian_unit"] / units["gradient_unit"])

        if self.vectors:
            return self.vectors.valuing(grower, self.values[0])
        return [Line(refit)] if self.objective.leaf_values else []

    def _check_overflow(self) -> None:
        if self.totals["has_overflowed"].any():
            raise self.objective.overflow_error()

    def _join(self, column: int) -> None:
        self._check_overflow()
        join_totals(self.totals[column], self.scores.communicator)
        self.totals["are_joined"][column] = 1

    def _clip(self, _: int) -> None:
        limit = CLIP_LIMITS[self.schedule.now["n_clips"][0]]
        self.schedule.now["n_clips"] += 1
        for tree in np.flatnonzero(self.updates[0].undo.is_saved).tolist():
            written = self.store.last_values(tree)
            written.clip(-limit, limit, out=written)
            for updates in self.updates:
                updates.add_clipped(tree, limit)
        run_once(self.evaluation)

    def _walk(self, _: int) -> None:
        n_rounds = len(self.store) // self.store.trees_per_round
        trees = self.store.trees(n_rounds - 1, n_rounds)
        for eval_set in self.walked_sets:
            eval_set.walk(trees)
