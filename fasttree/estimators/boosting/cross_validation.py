"""Cross-validating a booster, with its folds in step."""

from __future__ import annotations

import copy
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
from ...kernels.jit import use_threads
from ..base import Results
from ..inputs import Rows
from ..parameters import check_parameter, draw_seed
from .eval_sets import read_metrics
from .fitting import own_callbacks, read_boosting_dataset, translate
from .gradient_boosting import GradientBoosting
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
            Booster(own_threads, part, objective, params_for(model, part, objective, conventions), seed, sets, metrics)
            for part, test in zip(parts, tests, strict=True)
            for sets in [[part.examples, test] if measures_training else [test]]
        ]
        stopping, callbacks = own_callbacks(model, boosters[0])
        callbacks = [showing(progress), *further, *callbacks]
        names = ["train", "test"] if measures_training else ["test"]
        return train(boosters, model.n_estimators, callbacks, shared_threads, set_names=names), stopping


def cv(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    base_margin: Any = None,
    qid: Any = None,
) -> Results:
    """Grow a booster on each fold, round by round and on one binning. The estimator itself is left as it is.

    Gives arrays by round, named like "test-rmse-mean", "test-rmse-std" and "train-loss-mean". Callbacks and early
    stopping see the folds' means, and with early stopping the arrays end at the best round.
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
    return Results({f"{name}-{kind}": x[k] for k, name in enumerate(names) for kind, x in summaries.items()})
