"""The course of a gradient booster's fit. `fit`, clusters and `compat` all go through `fit_dataset`."""

from __future__ import annotations

import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...builders.boosting.advice import warn_of_start
from ...builders.boosting.booster import Booster
from ...builders.boosting.callbacks import EarlyStopping, Every, calling, showing
from ...builders.boosting.metrics import Metric
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.objectives.custom import Custom
from ...builders.boosting.objectives.survival import baseline_records
from ...builders.boosting.params import BoostingParams
from ...builders.boosting.training import Callback, Training, train
from ...builders.dataset import Dataset
from ...builders.examples import Examples
from ...builders.progress import Progress
from ...kernels.jit import use_threads
from ...model.fitted import Model
from ..base import adopt
from ..checkpoints import Checkpoint
from ..ensemble import check_continuation, earlier_model
from ..inputs import Rows, read_dataset
from .eval_sets import read_eval_set, read_metrics, with_offsets_and_queries
from .translation import OWN_WAYS, Conventions, objective_for, params_for

USUAL_VALIDATION_FRACTION = 0.1
COLLECTED_ROWS = 2_000_000  # From here on, a collection costs far less than the fit.


def held_out_share(estimator: Any) -> float | None:
    return estimator.validation_fraction or (USUAL_VALIDATION_FRACTION if estimator.early_stopping_rounds else None)


def read_boosting_dataset(estimator: Any, rows: Rows, conventions: Conventions = OWN_WAYS) -> Dataset:
    earlier = earlier_model(estimator)
    dataset = read_dataset(estimator, rows, earlier.schema if earlier else None, learn=conventions.learn)
    target = with_offsets_and_queries(dataset.whole.target, rows, objective_for(estimator, dataset.target))
    return dataclasses.replace(dataset, whole=dataset.whole._replace(target=target))


def translate(
    estimator: Any, dataset: Dataset, conventions: Conventions = OWN_WAYS
) -> tuple[Objective, BoostingParams]:
    """The estimator's parameters as the builders take them, once the dataset is known to suit them."""
    objective = conventions.objective(objective_for(estimator, dataset.target))
    params = params_for(estimator, dataset, objective, conventions)
    dataset.communicator.together(lambda: objective.check_targets(dataset.whole.target.values))
    dataset.check_events()
    if earlier := earlier_model(estimator):
        n_outputs = objective.width if objective.link == "sorted" else dataset.target.n_outputs
        check_continuation(estimator, dataset, earlier.n_rounds, n_outputs)
        if earlier.link != objective.link:
            raise ValueError(
                f"with warm_start, loss={objective.name!r} cannot continue a model with the {earlier.link} link"
            )
        if earlier.width > 1 and (earlier.trees_per_round == 1) != params.has_vector_leaves:
            raise ValueError("with warm_start, multi_strategy cannot change")
    return objective, params


def own_callbacks(estimator: Any, booster: Booster, functions: Any = None) -> tuple[EarlyStopping, list[Callback]]:
    """What finds the best round, and the callbacks that the estimator's parameters ask for."""
    patience, earlier = estimator.early_stopping_rounds, earlier_model(estimator)
    # Early stopping keeps all rounds of a model that is continued, so it chooses from their last on.
    first = earlier.n_rounds - 1 if earlier and patience else 0
    stopping = EarlyStopping(patience or math.inf, booster.metrics[-1].is_maximised, first=first)
    callbacks: list[Callback] = []
    if patience and isinstance(booster.objective, Custom) and booster.metrics[-1].name == "loss":
        callbacks.append(Every(1, functools.partial(_check_watchable, booster.objective)))
    if functions := [*(estimator.callbacks or ()), *(functions or ())]:
        callbacks.append(calling(functions))
    return stopping, [*callbacks, stopping] if booster.eval_sets else callbacks


def _check_watchable(objective: Custom, training: Training) -> None:
    if math.isnan(training.history.watched[-1]):
        raise ValueError(
            f"the loss function fails on the validation rows ({objective.failure}); stop on an eval_metric"
        ) from objective.failure


def fit_rows(
    estimator: Any, rows: Rows, eval_rows: list[Rows], conventions: Conventions = OWN_WAYS, **options: Any
) -> Any:
    """Fit the estimator in this process, and return it. The options are those of `fit_dataset`."""
    dataset = read_boosting_dataset(estimator, rows, conventions)
    objective = objective_for(estimator, dataset.target)
    eval_sets = [read_eval_set(dataset, own, objective) for own in eval_rows]
    checkpoint = Checkpoint(estimator)
    if not eval_sets and (share := held_out_share(estimator)):
        dataset, held = dataset.hold_out(share, checkpoint.seed)
        eval_sets = [held]
    adopt(estimator, fit_dataset(estimator, dataset, eval_sets, checkpoint, conventions, **options))
    if dataset.n_rows >= COLLECTED_ROWS:
        gc.collect()  # A booster's lines refer to their owners, so its arrays would outlive the fit.
    return estimator


def fit_dataset(
    estimator: Any,
    dataset: Dataset,
    eval_sets: list[Examples],
    checkpoint: Checkpoint,
    conventions: Conventions = OWN_WAYS,
    *,
    functions: Any = None,
    callbacks: Sequence[Callback] = (),
    metrics: Sequence[Metric] = (),
) -> Model:
    """`functions` are further callbacks of the user's kind. `metrics` take the place of `eval_metric`."""
    objective, params = translate(estimator, dataset, conventions)
    metrics = metrics or read_metrics(estimator, dataset.classes)
    with use_threads(estimator.n_jobs, dataset.n_cells * estimator.n_estimators, as_team=True) as threads:
        checkpoint.check_data(dataset, dataset.bin(threads), eval_sets)
        if finished := checkpoint.finished_model():
            return finished
        start = checkpoint.saved or earlier_model(estimator)
        booster = Booster(threads, dataset, objective, params, checkpoint.seed, eval_sets, metrics, start)
        if checkpoint.saved:
            booster.learning_rate = checkpoint.saved.records.get("learning_rate", params.learning_rate)
        stopping, own = own_callbacks(estimator, booster, functions)
        if checkpoint.is_on:
            own.append(Every(1, lambda _: checkpoint.offer(_snapshot(booster))))
        is_shown = estimator.verbose * (dataset.communicator.rank == 0)
        with Progress(is_shown, estimator.n_estimators, "round", booster.n_rounds) as progress:
            train([booster], estimator.n_estimators, [showing(progress), *callbacks, *own])
    if conventions is OWN_WAYS:
        warn_of_start(booster, params.base_score)
    model = booster.model(stopping.best_round + 1 if estimator.early_stopping_rounds else None)
    model.records["seed"] = checkpoint.seed
    if dataset.target.is_censored:
        model.records.update(baseline_records(booster.scores, booster.raw_of(model)[:, 0]))
    if eval_sets:
        model.records.update(
            best_iteration=stopping.best_round, best_score=booster.history.watched[stopping.best_round]
        )
    checkpoint.finish(model)
    return model


def _snapshot(booster: Booster) -> Callable[[], Model]:
    n_rounds, learning_rate = booster.n_rounds, booster.learning_rate

    def make() -> Model:
        (model := booster.model(n_rounds)).records["learning_rate"] = learning_rate
        return model

    return make
