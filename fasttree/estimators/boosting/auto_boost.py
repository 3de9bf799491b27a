"""Boosting that chooses its own settings."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.auto.recipes import EFFORTS, Effort, Problem, count_bins_for, pose
from ...builders.auto.rows import are_reloaded, find_copies, without_outliers
from ...builders.auto.search import RecipeSearch, SearchResult, time_at, usual_splits
from ...builders.auto.targets import dataset_of_target, one_target, side_by_side
from ...builders.auto.widths import fit_widths
from ...builders.boosting.params import BoostingParams
from ...builders.dataset import Dataset
from ...builders.examples import Examples, Split, deal_groups
from ...builders.params import LARGEST, copy_fields, is_whole, read_directions
from ...builders.reader import Rows, read_eval_sets
from ...data.communicator import LOCAL
from ...data.targets import read_ids, read_offsets
from ...kernels.jit import Array, use_threads
from ...model import intervals
from ...model.fitted import Model, apply_link
from ...notices import Progress
from ..base import adopt, encode_rows, n_jobs_of, read_input, recorded, with_parameters
from ..parameters import ALLOWED, AUTO, NONE, Allowed, check_parameter, defaults_of, documented, draw_seed, real
from .cross_validation import out_of_fold
from .gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .predicting import Boosted, BoostedClassifier, BoostedRegressor
from .translation import list_eval_sets, objective_for, read_metrics, refit_booster

WIDTHS_SHARE = 0.2  # of a time limit, with intervals
DOMINANT_SHARE = 0.9


def _shrinkage(chosen: dict[str, Any]) -> float:
    """The factor on each tree's Newton steps in the averaged model."""
    return chosen["learning_rate"] * chosen["scale"] / chosen["n_boosters"]


def _records(problem: Problem, result: SearchResult) -> dict[str, Any]:
    objective, (train_loss, by_set) = problem.objective, result.history
    is_rooted = (objective.name, problem.metric.name) == ("squared_error", "loss")

    def as_score(value: float) -> float:
        return math.sqrt(2 * value) if is_rooted else value

    evals_result = {name: {metric: np.array(x) for metric, x in own.items()} for name, own in by_set.items()}
    records = {
        "best_params": result.chosen,
        "best_score": as_score(result.score),
        "trials": [trial | {"loss": as_score(trial["loss"])} for trial in result.trials],
        "settings": result.settings,
        "shrinkages": np.full(len(result.trees), _shrinkage(result.chosen)),
        "curves": {
            "train_loss": np.array(train_loss),
            "evals_result": evals_result,
            "best_iteration": result.chosen["n_rounds"] - 1,
        },
    }
    if objective.are_hessians_one and problem.dataset.target.weights is not None:
        records["hessians_are_weights"] = True
    return records | problem.dataset.column_records() | objective.records()


def _kept_predictions(dataset: Dataset, model: Model, result: SearchResult, n_jobs: int | None) -> Array:
    """Rows of weight 0 are in no fold, and the whole model has not seen them."""
    held = [rows for rows, _ in result.members]
    predictions = out_of_fold(dataset, held, [dataclasses.replace(model, trees=x) for _, x in result.members])
    if dataset.kept is not None:
        table, target = dataset.whole.take(rows := np.setdiff1d(np.arange(len(predictions)), dataset.kept))
        outputs = apply_link(model.link, model.raw_outputs(table, n_jobs, offsets=target.offsets))
        predictions[rows] = outputs.reshape(predictions[rows].shape)
    return predictions


@with_parameters
class AutoBoost(Boosted):
    _takes_outputs = True
    _booster: ClassVar[Any]
    _own_rules: ClassVar[dict[str, Allowed]] = {"cv": ALLOWED["cv"] | NONE}

    effort: str = "medium"
    time_limit: float | None = None
    cv: Any = None
    eval_metric: Any = "loss"
    keep_predictions: bool = False
    monotonic_cst: Any = None
    interaction_cst: Any = None
    categorical_features: Any = "auto"
    derived_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    best_params_ = recorded("best_params", "any parameters")
    best_score_ = recorded("best_score", "any parameters")
    trials_ = recorded("trials", "any parameters")
    oof_predictions_ = recorded("oof_predictions", "keep_predictions=True")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Rows with the same entry in `groups` stay in one fold. A splitter in `cv` is given them too.

        `base_margin` gives rows their first scores, such as the logarithm of an exposure. An intercept is added to it.
        The last (X, y) pair of `eval_set` chooses the settings and the rounds, in place of the folds' held-out rows.
        """
        started = time.monotonic()
        eval_rows = list_eval_sets(Rows(None, None), eval_set, sample_weight_eval_set, base_margin_eval_set)
        dataset = self._read(Rows(X, y, sample_weight, base_margin))
        eval_sets = read_eval_sets([{0: x} for x in eval_rows], dataset, objective_for(self, dataset.target))
        deadline = started + (self.time_limit or math.inf)
        search = self._search if dataset.target.n_outputs == 1 else self._search_by_target
        return adopt(self, search(dataset, eval_sets, groups, draw_seed(self.random_state), deadline))

    def _read(self, rows: Rows) -> Dataset:
        dataset = read_input(self, {0: rows}, max_bins=count_bins_for, objective_for=lambda y: objective_for(self, y))
        if dataset.is_exact:
            raise ValueError(f"{type(self).__name__} needs bins, but this BinnedDataset has max_bins=None")
        if dataset.n_rows < 2:
            raise ValueError(f"{type(self).__name__} needs rows to validate on, but X has 1 sample of positive weight")
        has_intervals, is_sorted = (
            getattr(self, "intervals", False),
            objective_for(self, dataset.target).link == "sorted",
        )
        if is_sorted and (has_intervals or read_directions(self.monotonic_cst, dataset.schema) is not None):
            raise ValueError("a list in quantile_alpha goes with neither monotonic_cst nor intervals=True")
        if has_intervals and dataset.target.n_outputs > 1:
            raise ValueError("intervals=True is not supported with several targets; fit a model for each")
        return dataset

    def _search(self, dataset: Dataset, eval_sets: list[Examples], groups: Any, seed: int, deadline: float) -> Model:
        """Fit one target."""
        has_intervals, effort = getattr(self, "intervals", False), EFFORTS[self.effort]
        objective = objective_for(self, dataset.target).adapted_to(dataset.target, LOCAL)
        ids = self._groups(dataset, groups)
        splits = self._splits(dataset, groups, ids, effort, seed)
        is_given = self.cv is not None and not is_whole(self.cv)
        if eval_sets and len(splits) == 1 and not (is_given or self.keep_predictions):
            splits = [(np.arange(dataset.n_rows), splits[0][1])]  # No row needs to be held out.
        refits = is_given and len(np.unique(np.concatenate([kept for kept, _ in splits]))) < dataset.n_rows
        with Progress(self.verbose, effort.most_trials if len(effort.depths) > 1 else 1, "trial") as progress:
            metric, params = read_metrics(self, dataset, objective)[-1], copy_fields(self, BoostingParams, verbose=0)
            problem = pose(without_outliers(dataset, objective), objective, metric, params, eval_sets)
            search_deadline = time_at(1 - WIDTHS_SHARE * has_intervals, deadline)
            search = RecipeSearch(problem, effort, seed, search_deadline, progress.advance)
            result = search.run(splits, refits, needs_all_folds=self.keep_predictions)
            model = dataclasses.replace(problem.start, trees=result.trees, records=_records(problem, result))
            if self.keep_predictions:
                model.records["oof_predictions"] = _kept_predictions(dataset, model, result, self.n_jobs)
            if has_intervals:
                if groups is None and ids is not None and not (are_reloaded(ids) or eval_sets):
                    result = result.on_rows(np.bincount(ids)[ids] == 1)  # Their errors are those of new rows.
                model.records.update(fit_widths(problem, result, ids, seed, deadline))
            progress.finish(f"chose {result.chosen}, validation score {model.records['best_score']:.5g}")
        return model

    def _search_by_target(
        self, dataset: Dataset, eval_sets: list[Examples], groups: Any, seed: int, deadline: float
    ) -> Model:
        """The records of the search are those of the target that took the most boosting."""
        with use_threads(self.n_jobs, dataset.n_cells) as threads:
            dataset.bin(threads)
        models, n_targets = [], dataset.target.n_outputs
        for k in range(n_targets):
            own_sets = [one_target(x, k, dataset.classes is not None) for x in eval_sets]
            own_deadline = time_at(1 / (n_targets - k), deadline)
            models.append(self._search(dataset_of_target(dataset, k), own_sets, groups, seed, own_deadline))
        trees, shrinkages, base = side_by_side(models)
        every = [model.records for model in models]
        records: dict[str, Any] = max(
            every, key=lambda x: x["best_params"]["n_rounds"] * x["best_params"]["learning_rate"]
        ) | {
            "best_score": float(np.mean([x["best_score"] for x in every])),
            "trials": [trial | {"target": k} for k, x in enumerate(every) for trial in x["trials"]],
            "shrinkages": shrinkages,
        }
        penalties = {name: min(x["settings"][name] for x in every) for name in ("reg_lambda", "min_child_weight")}
        records["settings"] = records["settings"] | penalties
        if "huber_slope" in records:
            records["huber_slope"] = np.concatenate([x["huber_slope"] for x in every])
        if self.keep_predictions:
            columns = (x["oof_predictions"] for x in every)
            records["oof_predictions"] = np.column_stack([x if x.ndim == 1 else x[:, 1] for x in columns])
        return Model(dataset.schema, trees, dataset.classes, records, base, models[0].link)

    def to_booster(self) -> Any:
        """An unfitted gradient booster with the chosen settings, and with this estimator's loss and constraints."""
        records, chosen = self._model.records, self.best_params_
        shared = {name: x for name, x in self.get_params().items() if name in defaults_of(self._booster)}
        recipe = {name: chosen[name] for name in ("max_depth", "learning_rate", "cat_encoding") if name in chosen}
        if self._model.trees.n_values > 1:
            recipe["multi_strategy"] = "multi_output_tree"
        return self._booster(chosen["n_rounds"], **shared | recipe | records.get("settings", {}))

    def refit(
        self, X: Any, y: Any = None, decay_rate: float = 0.9, *, sample_weight: Any = None, base_margin: Any = None
    ) -> Self:
        """A new model with the same splits and constraints, and with leaves that are boosted again on these rows.

        Each leaf keeps `decay_rate` of its old value. The new model has no intervals and no `oof_predictions_`.
        """
        settings = self.to_booster().set_params(learning_rate=_shrinkage(self.best_params_) or 1.0)
        return refit_booster(self, settings, self._model, Rows(X, y, sample_weight, base_margin), decay_rate)

    def _groups(self, dataset: Dataset, groups: Any) -> Array | None:
        """Number the rows of positive weight by the user's groups, or else so that copies share a number."""
        if groups is None:
            return find_copies(dataset)
        ids = read_ids(groups, dataset.whole.table.shape[0], "groups")[1]
        return ids if dataset.kept is None else ids[dataset.kept]

    def _splits(self, dataset: Dataset, groups: Any, ids: Array | None, effort: Effort, seed: int) -> list[Split]:
        if self.cv is None or is_whole(self.cv):
            if self.cv is not None:
                effort = effort._replace(n_folds=int(self.cv), n_members=int(self.cv), most_rows_in_folds=LARGEST)
            if self.keep_predictions:
                effort = effort._replace(n_members=effort.n_folds, most_rows_in_folds=LARGEST)
            if groups is None:
                copies = ids if ids is not None and are_reloaded(ids) else None
                return usual_splits(dataset.target, effort, seed, copies, is_given=self.cv is not None)
            assert ids is not None
            splits = deal_groups(ids, effort.n_folds, seed)
            # A fold that holds out a dominant group would have little to train on.
            return [x for x in splits if len(x[1]) <= DOMINANT_SHARE * dataset.n_rows][: effort.n_members]
        splits = dataset.read_folds(self.cv, seed, groups)
        if any(np.isin(held, kept).any() for kept, held in splits):
            raise ValueError("a fold of cv tests on a row that it trains on")
        return splits


@documented(AUTO)
@with_parameters
class AutoBoostClassifier(BoostedClassifier, AutoBoost):
    """Boosted trees for classes, with settings chosen by validation."""

    _booster = GradientBoostingClassifier
    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoostingClassifier._own_rules | AutoBoost._own_rules

    loss: Any = "log_loss"


@documented(AUTO)
@with_parameters
class AutoBoostRegressor(BoostedRegressor, AutoBoost):
    """Boosted trees for numbers or quantiles, with settings chosen by validation."""

    _booster = GradientBoostingRegressor
    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoostingRegressor._own_rules | AutoBoost._own_rules

    loss: Any = "squared_error"
    quantile_alpha: Any = 0.5
    huber_slope: float | None = None
    tweedie_variance_power: float = 1.5
    intervals: bool = False

    def predict_interval(self, X: Any, coverage: float = 0.9, *, base_margin: Any = None) -> Array:
        """(rows, 2): bounds that hold y in that share of the rows. The fit needs `intervals=True`.

        The share is an average over new rows that are like the held-out ones. It is no promise for a single row, for a
        subgroup, or after the data has drifted.
        """
        check_parameter("coverage", coverage, real("(0, 1)"))
        model, table = self._model, encode_rows(self, X)
        offsets = read_offsets(base_margin, table.shape[0], model.width, model.link, "base_margin")
        return intervals.predict_interval(model, table, coverage, offsets, n_jobs_of(self))

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "error_ratios" in model.records:
            intervals.widths_of(model)
