"""The one way into a booster's fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...kernels.jit import SERIAL, use_threads
from ...model.fitted import Model
from ...notices import Progress, warn
from ..checkpoints import Checkpoint
from ..dataset import Dataset
from ..examples import Examples
from ..params import check_continuation
from .booster import Booster, check_room
from .metrics import Metric
from .objectives.base import Custom, Objective
from .objectives.survival import SurvivalObjective
from .params import NATIVE_VARIANT, BoostingParams, RoundParams, Variant, held_out_share, resolve
from .training import Callback, EarlyStopping, Every, Training, showing, train

SMALL_CELLS = 2_000_000  # In a smaller table, threads take whole folds.
JUDGED_ROWS = 10_000


class Fold(NamedTuple):
    """What one booster learns from. An ordinary fit has one fold, and `cv` and AutoBoost have several."""

    dataset: Dataset
    params: BoostingParams
    seed: int
    eval_sets: Sequence[Examples] = ()


def fit_boosting(
    folds: Sequence[Fold],
    objective: Objective,
    metrics: Sequence[Metric],
    callbacks: Sequence[Callback] = (),
    *,
    start: Model | None = None,
    checkpoint: Checkpoint | None = None,
    stopping: EarlyStopping | None = None,
    variant: Variant = NATIVE_VARIANT,
    set_names: Sequence[str] = (),
    weighs_folds: bool = False,
) -> list[Model]:
    """Grow a booster on each fold, all in step, and return their models.

    They go on from `start` if that is given. `stopping` takes the place of `early_stopping_rounds`. A `checkpoint`
    serves a single fold. The callbacks see the folds' mean metrics, as `Training` describes.
    """
    folds = [_with_eval_sets(fold) for fold in folds]
    datasets, communicator = [fold.dataset for fold in folds], folds[0].dataset.communicator
    all_params = [resolve(fold.params, fold.dataset, objective, variant) for fold in folds]
    params = all_params[0]
    for dataset in datasets:
        dataset.check_events(is_part=len(datasets) > 1)
    if start and start.n_rounds:
        _check_continuation(start, datasets[0], objective, params)
    eval_sets = [examples for fold in folds for examples in fold.eval_sets]
    communicator.run_or_fail_all(lambda: check_room(datasets, eval_sets, objective.width, params))

    keeps_best = bool(stopping or params.early_stopping_rounds)
    stopping = stopping or _stopping_rule(params, metrics[-1], start)
    callbacks = [*callbacks, stopping] if eval_sets else [*callbacks]
    if params.early_stopping_rounds and isinstance(objective, Custom) and metrics[-1].name == "loss":
        callbacks.insert(0, Every(1, functools.partial(_check_watchable, objective)))

    takes_folds = len(folds) > 1 and max(dataset.n_cells for dataset in datasets) < SMALL_CELLS
    work = sum(dataset.n_cells for dataset in datasets) * params.n_estimators
    with use_threads(params.n_jobs, work, as_team=not takes_folds) as threads:
        for dataset in datasets:
            dataset.bin(threads)
        if checkpoint:
            checkpoint.check_data(datasets[0], eval_sets)
            checkpoint.check_functions(
                objective.fingerprint(datasets[0].target, communicator), [x.name for x in metrics]
            )
            if finished := checkpoint.finished_model():
                return [finished]
            start = checkpoint.saved or start
        boosters = [
            Booster(SERIAL if takes_folds else threads, x.dataset, objective, own, x.seed, x.eval_sets, metrics, start)
            for x, own in zip(folds, all_params, strict=True)
        ]
        if checkpoint and checkpoint.saved:
            boosters[0].resume_history(checkpoint.saved.records)
            boosters[0].learning_rate = checkpoint.saved.records.get("learning_rate", params.learning_rate)
        training = Training(boosters, weighs_folds, set_names)
        if checkpoint:
            callbacks.append(Every(1, lambda _: checkpoint.offer(_snapshot(boosters[0]))))
        is_shown = params.verbose * (communicator.rank == 0)
        with Progress(is_shown, params.n_estimators, "round", training.n_rounds) as progress:
            n_threads = threads.n_threads if takes_folds else 1
            train(training, params.n_estimators, [showing(progress), *callbacks], n_threads)

    if variant.is_native:
        _warn_of_start(datasets[0], objective, boosters[0].start.base, params.base_score)
    best_round = stopping.best_round if eval_sets else None
    models = [_finished(x, fold.seed, best_round, keeps_best) for x, fold in zip(boosters, folds, strict=True)]
    if checkpoint:
        checkpoint.finish(models[0])
    return models


def _with_eval_sets(fold: Fold) -> Fold:
    share = held_out_share(fold.params)
    if fold.eval_sets or not share:
        return fold
    dataset, held_out = fold.dataset.hold_out(share, fold.seed)
    return fold._replace(dataset=dataset, eval_sets=[held_out])


def _check_continuation(start: Model, dataset: Dataset, objective: Objective, params: RoundParams) -> None:
    n_outputs = objective.width if objective.link == "sorted" else dataset.target.n_outputs
    check_continuation(start, params.n_estimators, dataset.classes, n_outputs)
    if start.link != objective.link:
        raise ValueError(f"with warm_start, loss={objective.name!r} cannot continue a model with the {start.link} link")
    if start.width > 1 and (start.trees_per_round == 1) != params.has_vector_leaves:
        raise ValueError("with warm_start, multi_strategy cannot change")


def _stopping_rule(params: BoostingParams, metric: Metric, start: Model | None) -> EarlyStopping:
    """Without `early_stopping_rounds`, the rule never stops, and only finds the best round."""
    patience = params.early_stopping_rounds
    # Early stopping keeps all rounds of a model that is continued, so it chooses from their last on.
    first = start.n_rounds - 1 if start and patience else 0
    return EarlyStopping(patience or math.inf, metric.is_maximised, first=first, min_delta=params.min_delta)


def _check_watchable(objective: Custom, training: Training) -> None:
    if math.isnan(training.history.watched[-1]):
        raise ValueError(
            f"the loss function fails on the validation rows ({objective.failure}); stop on an eval_metric"
        ) from objective.failure


def _snapshot(booster: Booster) -> Callable[[], Model]:
    n_rounds, learning_rate = booster.n_rounds, booster.learning_rate

    def make() -> Model:
        (model := booster.model(n_rounds)).records["learning_rate"] = learning_rate
        return model

    return make


def _finished(booster: Booster, seed: int, best_round: int | None, keeps_best: bool) -> Model:
    """The booster's model with all its records. With `keeps_best` it ends at the best round."""
    model = booster.model(best_round + 1 if keeps_best and best_round is not None else None)
    model.records.update(booster.objective.records(), seed=seed)
    if isinstance(booster.objective, SurvivalObjective):
        model.records.update(
            booster.objective.curve_records(booster.scores, booster.raw_of(model, booster.dataset.target.offsets)[:, 0])
        )
    if best_round is not None:
        model.records.update(best_iteration=best_round, best_score=booster.history.watched[best_round])
    return model


def _warn_of_start(dataset: Dataset, objective: Objective, base: Any, base_score: float | None) -> None:
    """Warn of given parameters that do not suit the first scores."""
    y, offsets = dataset.target.values, dataset.target.offsets
    rows = slice(None, None, 1 + len(y) // JUDGED_ROWS)
    if len(y) and not dataset.target.is_censored:
        residuals = y[rows].reshape(len(y[rows]), -1) - (base if offsets is None else offsets[rows])
        if message := objective.scale_warning(residuals):
            warn(message)
    if offsets is not None and base_score is not None:
        warn("base_margin takes the place of base_score, which serves only in predictions without it")
