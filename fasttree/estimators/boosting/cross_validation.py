"""Cross-validating a booster, with its folds in step."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...builders.boosting.booster import Booster, check_room
from ...builders.boosting.callbacks import EarlyStopping, showing
from ...builders.boosting.metrics import Metric
from ...builders.boosting.training import Callback, Training, divide_threads, train
from ...builders.dataset import Dataset
from ...builders.folds import Split
from ...builders.progress import Progress
from ...kernels.jit import Array, use_threads
from ...model.fitted import Model, apply_link
from ..base import Results, adopt
from ..ensemble import earlier_model
from ..inputs import Rows
from ..parameters import check_parameter, draw_seed
from ..tasks import label_outputs
from .eval_sets import read_metrics
from .fitting import own_callbacks, read_boosting_dataset, translate
from .gradient_boosting import GradientBoosting
from .predicting import as_probabilities
from .translation import OWN_WAYS, Conventions, params_for


def _deal(dataset: Dataset, cv: Any, groups: Any, qid: Any, seed: int) -> list[Split]:
    if groups is not None and qid is not None:
        raise ValueError("pass groups or qid, not both")
    folds = dataset.read_folds(cv, seed, qid if groups is None and hasattr(cv, "split") else groups)
    queries = dataset.target.queries
    if queries is not None and any(np.isin(queries[held], queries[kept]).any() for kept, held in folds):
        raise ValueError("a fold of cv divides a query; use an int, or a splitter of groups")
    return folds


def train_folds(
    model: Any,
    dataset: Dataset,
    folds: list[Split],
    seed: int,
    metrics: Sequence[Metric],
    conventions: Conventions = OWN_WAYS,
    further: Sequence[Callback] = (),
    measures_training: bool = False,
) -> tuple[Training, EarlyStopping]:
    objective, params = translate(model, dataset, conventions)
    metrics, start = metrics or read_metrics(model, dataset.classes), earlier_model(model)
    with (
        use_threads(model.n_jobs, dataset.n_cells * model.n_estimators * len(folds), as_team=True) as threads,
        Progress(model.verbose, model.n_estimators, "round") as progress,
    ):
        dataset.bin(threads)
        parts = [dataset.take(kept) for kept, _ in folds]
        tests = [dataset.examples.take(held) for _, held in folds]
        check_room(parts, tests, objective.width, params)
        own_threads, shared_threads = divide_threads(threads, parts)
        boosters = [
            Booster(own_threads, part, objective, own_params, seed, sets, metrics, start)
            for part, test in zip(parts, tests, strict=True)
            for own_params in [params_for(model, part, objective, conventions)]
            for sets in [[part.examples, test] if measures_training else [test]]
        ]
        stopping, callbacks = own_callbacks(model, boosters[0])
        callbacks = [showing(progress), *further, *callbacks]
        names = ["train", "test"] if measures_training else ["test"]
        return train(boosters, model.n_estimators, callbacks, shared_threads, set_names=names), stopping


def cv(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    return_models: bool = False,
    return_predictions: bool = False,
) -> Results:
    """Grow a booster on each fold, round by round and on one binning. The estimator itself is left as it is.

    Gives arrays by round, named like "test-rmse-mean", "test-rmse-std" and "train-loss-mean". Callbacks and early
    stopping see the folds' means, and with early stopping the arrays end at the best round.

    `return_models` adds "models", the folds' fitted estimators. `return_predictions` adds "predictions": each row's
    probabilities or values from the folds that test on it, and NaN where none does.
    """
    if not isinstance(estimator, GradientBoosting):
        raise TypeError(f"cv takes a gradient booster, but not {type(estimator).__name__}")
    check_parameter("cv", cv)
    model: GradientBoosting = copy.copy(estimator).set_params(warm_start=False)
    dataset = read_boosting_dataset(model, Rows(X, y, sample_weight, base_margin, qid))
    metrics, seed = read_metrics(model, dataset.classes), draw_seed(model.random_state)
    folds = _deal(dataset, cv, groups, qid, seed)
    training, stopping = train_folds(model, dataset, folds, seed, metrics)
    n_rounds = stopping.best_round + 1 if model.early_stopping_rounds else training.n_rounds
    names = ["train-loss", *(f"test-{metric.name}" for metric in metrics)]
    values = np.array([booster.history.columns for booster in training.boosters])[:, :, :n_rounds]
    summaries = {"mean": values.mean(axis=0), "std": values.std(axis=0)}
    results = Results({f"{name}-{kind}": x[k] for k, name in enumerate(names) for kind, x in summaries.items()})
    if return_models:
        results["models"] = fold_estimators(model, training, seed, n_rounds)
    if return_predictions:
        results["predictions"] = _out_of_fold(dataset, folds, [x.model(n_rounds) for x in training.boosters])
    return results


def fold_estimators(estimator: Any, training: Training, seed: int, n_rounds: int | None = None) -> list[Any]:
    models = [booster.model(n_rounds) for booster in training.boosters]
    return [adopt(copy.copy(estimator), dataclasses.replace(x, records=x.records | {"seed": seed})) for x in models]


def _out_of_fold(dataset: Dataset, folds: list[Split], models: list[Model]) -> Array:
    sums, counts = None, np.zeros(dataset.whole.table.shape[0])
    for (_, held), model in zip(folds, models, strict=True):
        rows = np.unique(held if dataset.kept is None else dataset.kept[held])
        table, target = dataset.whole.take(rows)
        outputs = apply_link(model.link, model.raw_outputs(table, 1, offsets=target.offsets))
        sums = np.zeros((len(counts), outputs.shape[1])) if sums is None else sums
        sums[rows] += outputs
        counts[rows] += 1
    means = sums / np.where(counts, counts, np.nan)[:, None]
    return label_outputs(means, None) if dataset.classes is None else as_probabilities(means, dataset.classes)
