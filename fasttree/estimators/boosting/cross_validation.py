"""Cross-validating a booster, with its folds in step."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ...builders.dataset import Dataset
from ...builders.examples import Split
from ...builders.reader import Rows
from ...kernels.jit import Array
from ...model.fitted import Model, apply_link
from ...model.outputs import label_outputs
from ..base import Results, adopt
from ..parameters import check_parameter, draw_seed
from .gradient_boosting import GradientBoosting
from .predicting import as_probabilities
from .translation import BoostingJob


def deal_rows(dataset: Dataset, cv: Any, groups: Any, qid: Any, seed: int) -> list[Split]:
    if groups is not None and qid is not None:
        raise ValueError("pass groups or qid, not both")
    folds = dataset.read_folds(cv, seed, qid if groups is None and hasattr(cv, "split") else groups)
    queries = dataset.target.queries
    if queries is not None and any(np.isin(queries[held], queries[kept]).any() for kept, held in folds):
        raise ValueError("a fold of cv divides a query; use an int, or a splitter of groups")
    return folds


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
    booster: GradientBoosting = copy.copy(estimator).set_params(warm_start=False)
    job = BoostingJob(booster, {0: Rows(X, y, sample_weight, base_margin, qid)})
    seed = draw_seed(booster.random_state)
    splits = deal_rows(job.dataset, cv, groups, qid, seed)
    models = job.fit_folds(splits, seed)
    results = Results()
    curves = {"train-loss": [model.records["train_loss"] for model in models]}
    for metric in job.metrics:
        curves[f"test-{metric.name}"] = [model.records["evals_result"]["validation_0"][metric.name] for model in models]
    for name, by_fold in curves.items():
        values = np.array(by_fold)[:, : models[0].n_rounds]
        results[f"{name}-mean"], results[f"{name}-std"] = values.mean(axis=0), values.std(axis=0)
    if return_models:
        results["models"] = [adopt(copy.copy(booster), model) for model in models]
    if return_predictions:
        results["predictions"] = out_of_fold(job.dataset, [held for _, held in splits], models)
    return results


def out_of_fold(dataset: Dataset, held_rows: list[Array], models: list[Model]) -> Array:
    """Each row's mean prediction by the models that hold it out, and NaN where none does."""
    sums, counts = None, np.zeros(dataset.whole.table.shape[0])
    for held, model in zip(held_rows, models, strict=True):
        rows = np.unique(held if dataset.kept is None else dataset.kept[held])
        table, target = dataset.whole.take(rows)
        outputs = apply_link(model.link, model.raw_outputs(table, 1, offsets=target.offsets))
        sums = np.zeros((len(counts), outputs.shape[1])) if sums is None else sums
        sums[rows] += outputs
        counts[rows] += 1
    means = sums / np.where(counts, counts, np.nan)[:, None]
    return label_outputs(means, None) if dataset.classes is None else as_probabilities(means, dataset.classes)
