"""One booster while it grows: its scores, its trees so far, and the round that adds to them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.communicator import Communicator
from ...host import check_memory
from ...kernels.binning.layouts import Bins
from ...kernels.boosting.gradients import TOTALS, Schedule
from ...kernels.jit import SERIAL, Array, BoundStep, Threads, in_parallel
from ...model.fitted import Model, empty_booster
from ...model.trees import Trees
from ..dataset import Dataset
from ..examples import Examples, Target
from ..storage import Store, shifted
from .dropout import Dropout
from .grower import count_most_nodes, leaf_type
from .metrics import Metric
from .objectives.base import Objective, find_intercept, mean_by_column
from .params import BoostingParams, RoundParams
from .scores import EvalSet, Measure, Scores, Updates, new_schedule
from .stages import RoundState, TreeStages

SCORE_BYTES = 16  # for each row and column of scores, with one working copy
# The fewest cells for which threads share one tree: if it is a round's only one, and if they could take one each.
SHARED_TREE_CELLS = 50_000
SHARED_ROUND_CELLS = 2_000_000
# If a round raises the training loss, its values are clipped at each of these in turn, until it no longer does.
CLIP_LIMITS = (16.0, 4.0, 1.0, 0.25, 0.05, 0.01)
FAR_SCORE = 3.0  # from the target's level: in raw scores, or under the identity link in standard deviations


class History(NamedTuple):
    """The values after each round, from the first of a model that is continued."""

    train_loss: list[float]
    metrics: dict[str, dict[str, list[float]]]  # by evaluation set and metric

    @property
    def columns(self) -> list[list[float]]:
        return [self.train_loss, *(column for columns in self.metrics.values() for column in columns.values())]

    @property
    def watched(self) -> list[float]:
        """The last metric of the last set."""
        return self.columns[-1]

    def extend(self, rounds: Array) -> None:
        """Append a (rounds, columns) array."""
        for column, values in zip(self.columns, rounds.T.tolist(), strict=True):
            column += values


def new_history(set_names: Sequence[str], metrics: Sequence[Metric]) -> History:
    return History([], {name: {metric.name: [] for metric in metrics} for name in set_names})


def start_model(
    dataset: Dataset, objective: Objective, params: BoostingParams, has_vector_leaves: bool = False
) -> Model:
    """A model without trees."""
    base = objective.start(objective.weigh(dataset.target), params.base_score, dataset.communicator)
    return empty_booster(dataset.schema, dataset.classes, base, objective.link, has_vector_leaves)


def check_room(datasets: Sequence[Dataset], eval_sets: Sequence[Examples], width: int, params: RoundParams) -> None:
    """Refuse boosters, one on each dataset, that would not fit in memory together."""
    n_rows, n_held = sum(dataset.n_rows for dataset in datasets), sum(x.table.shape[0] for x in eval_sets)
    n_nodes = sum(count_most_nodes(params, dataset.n_rows) for dataset in datasets)
    n_bytes = SCORE_BYTES * width * (n_rows * (1 + params.has_vector_leaves) + n_held + 2 * n_nodes)
    n_bytes += 2 * sum(x.table.n_stored for x in eval_sets)
    job = f"boosting {width:,} score(s) for each of {n_rows + n_held:,} rows and {n_nodes:,} nodes"
    check_memory(n_bytes, job, "use fewer rows, folds, classes or leaves, or a forest")


def _needed_intercept(objective: Objective, target: Target, start: Model, communicator: Communicator) -> Any:
    """What to add to offsets that are so far from the target's level that the rounds would go to reaching it."""
    if target.offsets is None or not objective.fits_mean:
        return None
    if start.n_rounds:
        return start.records.get("intercept")
    intercept = find_intercept(objective, target, target.offsets, communicator)
    far = np.full(objective.width, FAR_SCORE)
    if objective.link == "identity":
        residuals = target.values.reshape(target.offsets.shape) - target.offsets - intercept
        far *= np.sqrt(mean_by_column(residuals**2, np.ones(len(residuals)), communicator))
    return intercept if (np.abs(intercept) > far).any() else None


class Booster:
    """A booster that grows a round at a time, from the model `start` on if that is given.

    In a cluster every process holds its own training rows, and all rows of the evaluation sets.
    """

    def __init__(
        self,
        threads: Threads,
        dataset: Dataset,
        objective: Objective,
        params: RoundParams,
        seed: int,
        eval_sets: Sequence[Examples] = (),
        metrics: Sequence[Metric] = (),
        start: Model | None = None,
    ) -> None:
        self.dataset = dataset
        self.objective = objective
        self.metrics = metrics
        self.communicator = communicator = dataset.communicator
        start = start or start_model(dataset, objective, params, params.has_vector_leaves)
        self.start = dataclasses.replace(start, schema=dataset.schema)
        target = objective.weigh(dataset.target)
        self.intercept = (
            _needed_intercept(objective, target, self.start, communicator) if params.variant.is_native else None
        )
        if self.intercept is not None:
            target = target._replace(offsets=target.offsets + self.intercept)
            eval_sets = [Examples(table, x._replace(offsets=x.offsets + self.intercept)) for table, x in eval_sets]
        if self.intercept is not None and self.start.n_rounds:
            self.start = dataclasses.replace(self.start, trees=shifted(self.start.trees, -self.intercept))
        self.encoding, bins = dataset.boosting_features(threads, params.cat_encoding)
        self.params = params.for_features(self.encoding.sources, self.encoding.leaders)

        self.scores = Scores(threads, target, self.raw_of(self.start, target.offsets), communicator)
        self.eval_sets = communicator.run_or_fail_all(
            lambda: [EvalSet(threads, x, self.start, self.encoding) for x in eval_sets]
        )
        self.walked_sets = [eval_set for eval_set in self.eval_sets if eval_set.bins is None]
        self.history = new_history([f"validation_{k}" for k in range(len(eval_sets))], metrics)
        self.columns = self.history.columns
        self.measures = communicator.run_or_fail_all(self._measure_earlier_rounds)

        share = params.subsample if params.sampling_method == "uniform" else 1.0
        numbers = target.placement(communicator).numbers() if communicator.size > 1 and params.subsample < 1 else None
        schedule = new_schedule(seed, share, params.subsample_freq, numbers)
        self.now = schedule.now
        self.now["number"] = self.start.n_rounds
        self.learning_rate = params.learning_rate
        self.rates: list[float] = []  # of the new rounds
        self.state = self._new_state(bins, schedule)
        self.all_stages, self.trees_in_parallel = self._divide_trees(threads)
        self.dropout = Dropout(self.start, dataset.table, self.encoding, self.state, self.eval_sets, threads)
        self.update_loss()

    def grow_round(self) -> None:
        """Grow a tree for each column of scores, or one tree with vector leaves, and measure the result."""
        if self.dropout.drop_rounds():
            self.update_loss()
        if self.state.gradients.prepare:
            self.state.gradients.prepare()
        loss_before = self.train_loss
        self.rates.append(self.learning_rate)
        self._reserve_round()

        n_trees, stages = self.state.store.trees_per_round, self.all_stages[0]
        if self.trees_in_parallel:
            self.trees_in_parallel(n_trees)
            self.state.check_overflow()
        else:
            for column in range(n_trees):
                stages.find_gradients(column)
                stages.draw_sample(column)
                stages.grow(column)
                stages.refit_leaves(column)
                stages.update_scores(column)

        self.now["number"] = self.n_rounds + 1
        self.update_loss()
        self._clip_overshoot(loss_before)
        for eval_set in self.walked_sets:
            eval_set.walk(self.state.store.last_round())
        if self.dropout.restore_rounds():
            self.update_loss()
        self._record(self.communicator.run_or_fail_all(self._measure))

    def update_loss(self) -> None:
        """Find the training loss of the present scores. With one column, that pass also writes the next gradients."""
        refresh = self.state.gradients.refresh
        self.train_loss = refresh() if refresh else self.all_stages[0].differentiate(0)

    def _reserve_round(self) -> None:
        if self.state.store.reserve_round():
            for stages in self.all_stages:
                stages.follow_store()

    def _clip_overshoot(self, loss_before: float) -> None:
        """Where the hessians are tiny and nothing penalises the leaves, Newton's step can overshoot without bound."""
        state = self.state
        for limit in CLIP_LIMITS:
            if not (self.train_loss > loss_before * (1 + 1e-9) and state.updates.undo.is_saved.any()):
                return
            for tree in np.flatnonzero(state.updates.undo.is_saved).tolist():
                written = state.store.last_values(tree)
                written.clip(-limit, limit, out=written)
                for _, updates in (None, state.updates), *state.eval_updates:
                    updates.add_clipped(tree, limit)
            self.update_loss()

    def _measure(self) -> list[float]:
        return [measure() for measure in self.measures]

    def _record(self, metrics: Iterable[float]) -> None:
        for column, value in zip(self.columns, (self.train_loss, *metrics), strict=True):
            column.append(value)

    def _measure_earlier_rounds(self) -> list[Measure]:
        """Bind the metrics, and fill the history of `start` anew, since the rows or the metrics may have changed."""
        columns = [np.array(self.start.records.get("train_loss", ()))[: self.start.n_rounds]]
        measures = []
        for eval_set in self.eval_sets:
            own = [metric.bind(eval_set.scores, self.objective) for metric in self.metrics]
            columns.append(eval_set.replay(own))
            measures += own
        self.history.extend(np.column_stack(columns))
        return measures

    def resume_history(self, records: dict[str, Any]) -> None:
        """Take the metrics from a checkpoint. Under DART, its trees no longer have the weights that they had then."""
        for name, saved in records.get("evals_result", {}).items():
            for metric, values in saved.items():
                self.history.metrics[name][metric][:] = values.tolist()

    def _new_state(self, bins: Bins, schedule: Schedule) -> RoundState:
        objective = self.objective
        n_values = objective.width if self.params.has_vector_leaves else 1
        n_trees = objective.width // n_values
        most_nodes = count_most_nodes(self.params, self.dataset.count_all_rows())
        values = np.empty((n_trees, most_nodes, n_values))
        totals = np.zeros(n_trees, TOTALS)
        totals["gradient_unit"] = totals["hessian_unit"] = 1.0
        gradients = objective.gradients(self.scores, schedule)

        def updates_of(scores: Scores) -> Updates:
            return Updates(scores, values, leaf_type(most_nodes), objective.overshoot_threshold)

        return RoundState(
            bins=bins,
            objective=objective,
            gradients=gradients,
            params=self.params,
            schedule=schedule._replace(share=1.0) if gradients.is_sampled else schedule,
            totals=totals,
            store=Store(n_trees, n_values, most_nodes, bool(bins.features["is_categorical"].any())),
            updates=updates_of(self.scores),
            eval_updates=[(x.bins, updates_of(x.scores)) for x in self.eval_sets if x.bins is not None],
        )

    def _divide_trees(self, threads: Threads) -> tuple[list[TreeStages], BoundStep | None]:
        """Threads share each tree of a large table. In a small one they take whole trees, if a round has several."""
        state = self.state
        n_trees, n_cells = state.store.trees_per_round, state.bins.n_rows * len(state.bins.features)
        if threads.n_threads == 1 or n_cells >= (SHARED_TREE_CELLS if n_trees == 1 else SHARED_ROUND_CELLS):
            return [TreeStages(threads, state, may_pause=True)], None
        all_stages = [TreeStages(SERIAL, state, may_pause=False)]
        if n_trees == 1 or not all_stages[0].is_compiled:
            return all_stages, None
        all_stages += [TreeStages(SERIAL, state, may_pause=False) for _ in range(1, threads.n_threads)]
        return all_stages, in_parallel(threads, [stages.as_one_step() for stages in all_stages])

    @property
    def n_rounds(self) -> int:
        return len(self.history.train_loss)

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next round."""
        return float(self.now["learning_rate"][0])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.now["learning_rate"] = rate

    def trees(self, n_rounds: int) -> Trees:
        """A copy of the first rounds, on the user's columns."""
        own = self.state.store.trees(0, max(0, n_rounds - self.start.n_rounds))
        if not (np.isfinite(own.nodes.value).all() and np.isfinite(own.nodes.impurity).all()):
            raise self.objective.overflow_error()
        earlier = self.start.trees.slice(0, min(n_rounds, self.start.n_rounds) * self.start.trees_per_round)
        trees = self.dropout.weighted(Trees.join([earlier, self.encoding.decode(own)]))
        return trees if self.intercept is None else shifted(trees, self.intercept)

    def shrinkages(self) -> Array:
        """The factor on each tree's Newton steps, which `refit` needs."""
        per_round, n_earlier = self.start.trees_per_round, len(self.start.trees)
        if self.dropout.is_on:
            return self.dropout.weights.repeat(per_round)
        earlier = self.start.records.get("shrinkages", np.full(n_earlier, self.params.learning_rate))
        return np.append(earlier[:n_earlier], np.repeat(self.rates, per_round))

    def raw_of(self, model: Model, offsets: Array | None) -> Array:
        """The training rows' scores by some of the rounds."""
        as_trained, table = self.encoding.as_trained(model, self.dataset.table)
        return as_trained.raw_outputs(table, 1, offsets=offsets)

    def model(self, n_rounds: int | None = None) -> Model:
        """The first rounds, by default all, with the whole history."""
        records: dict[str, Any] = {
            "train_loss": np.array(self.history.train_loss),
            "shrinkages": self.shrinkages()[: (n_rounds or self.n_rounds) * self.start.trees_per_round],
        } | self.dataset.column_records()
        if self.objective.are_hessians_one and self.scores.weights is not None and self.params.variant.is_native:
            records["hessians_are_weights"] = True
        if self.intercept is not None:
            records["intercept"] = self.intercept
        if self.dropout.is_on:
            records["learning_rates"] = np.array(self.dropout.rates[: n_rounds or self.n_rounds])
        if self.eval_sets:
            records["validation_loss"] = np.array(self.history.watched)
            records["evals_result"] = {
                name: {metric: np.array(x) for metric, x in columns.items()}
                for name, columns in self.history.metrics.items()
            }
        return dataclasses.replace(self.start, trees=self.trees(n_rounds or self.n_rounds), records=records)
