"""LightGBM's `train` and `cv`. They read its `Dataset`, and give its `Booster`."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.examples import Target
from ...builders.reader import Rows
from ...data.targets import known_classes, read_numbers
from ...estimators.boosting.predicting import with_rounds
from ...export.lightgbm import lightgbm_text
from ...kernels.jit import Array
from ...lazy import need
from ..plans import Plan, deal_evenly
from ..rounds import Labelled
from ..settings import Settings, as_list
from .estimators import columns_by_place, read_rows
from .names import OBJECTIVES
from .translation import plan_fit, read_settings


def _take(X: Any, rows: Array) -> Any:
    if X is None:
        return None
    return X.iloc[rows] if hasattr(X, "iloc") else X.tocsr()[rows] if hasattr(X, "tocsr") else np.asarray(X)[rows]


def _read(dataset: Any, title: str = "") -> Rows:
    if not isinstance(dataset, need("lightgbm", "lightgbm").Dataset):
        raise TypeError(f"{title or 'train_set'} must be a lightgbm.Dataset, but is a {type(dataset).__name__}")
    if dataset.position is not None:
        raise ValueError("a Dataset's position cannot be honoured")
    if dataset.used_indices is not None:
        rows = np.asarray(dataset.used_indices)
        X, y, weights, offsets, qid = (_take(part, rows) for part in _read(dataset.reference, title)[:5])
        own = (dataset.label, y), (dataset.weight, weights), (dataset.init_score, offsets)
        return Rows(X, *(theirs if mine is None else mine for mine, theirs in own), qid, title)  # type: ignore[call-arg]
    if dataset.data is None or isinstance(dataset.data, str | os.PathLike):
        raise ValueError("the Dataset must hold its rows: make it from a table, and with free_raw_data=False")
    y = read_numbers(np.ravel(dataset.label) if np.ndim(dataset.label) == 2 else dataset.label, None, "label")
    return read_rows(dataset.data, y, dataset.weight, dataset.init_score, dataset.group, title)


def _task(settings: Settings) -> tuple[str, int]:
    """The task that the objective names, and its number of classes."""
    objective, n_classes = settings.values.get("objective", "regression"), settings.values.get("num_class", 1)
    if callable(objective):
        settings.values.setdefault("metric", [])
        return ("classifier", n_classes) if n_classes > 1 else ("regressor", 0)
    task = settings.look_up("objective", objective, {x: task for task, names in OBJECTIVES.items() for x in names})
    if task == "classifier" and (objective == "binary") != (n_classes == 1):
        settings.refuse("num_class", n_classes, "it must be 1 for 'binary', and else the number of classes")
    if objective in ("poisson", "gamma", "tweedie"):
        settings.values.setdefault("metric", objective)
    return task, max(2, n_classes) * (task == "classifier")


def _plan(
    owner: str, params: dict[str, Any], datasets: list[Any], n_rounds: int, metrics: Any = None, **options: Any
) -> tuple[Plan, list[Rows]]:
    """The first dataset is trained on. Returns the rows of the others too."""
    sets = [_read(x, f"valid_sets[{k - 1}]" if k else "") for k, x in enumerate(datasets)]
    first = datasets[0]
    settings = read_settings(owner, (first.params or {}) | params)
    settings.values.setdefault("n_estimators", n_rounds)
    settings.values.update({} if metrics is None else {"metric": metrics})
    task, n_classes = _task(settings)
    is_binary = settings.values.get("objective") == "binary"
    sets = [x._replace(y=known_classes(x.y > 0 if is_binary else x.y, n_classes)) if n_classes else x for x in sets]
    sets = sets if task == "ranker" else [x._replace(qid=None) for x in sets]
    view = functools.partial(Labelled, [*zip(datasets, sets, strict=True)], None)

    def adapt(function: Any) -> Callable[[Array, Target], Any]:
        return lambda predictions, target: function(predictions, view(target))

    categorical = columns_by_place(first.categorical_feature, first.feature_name)
    options |= {"categorical": categorical, "metrics": options.pop("feval"), "adapt": adapt}
    return plan_fit(settings, task, sets[0], **options)[0], sets[1:]


def _export(booster: Any, plan: Plan, dataset: Any) -> Any:
    watcher: Any = plan.watcher
    names = None if isinstance(dataset.feature_name, str) else [*dataset.feature_name]
    text = lightgbm_text(booster, is_raw=any(map(callable, watcher.params.values())), names=names)
    exported = need("lightgbm", "lightgbm").Booster(model_str=text)
    exported.params = {name: "none" if callable(x) else x for name, x in watcher.params.items()}
    exported.best_iteration = watcher.best_iteration
    return exported


def train(
    params: dict[str, Any],
    train_set: Any,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Any = None,
) -> Any:
    """`lightgbm.train` on our booster. It returns a `lightgbm.Booster`."""
    given, names = as_list(valid_sets), as_list(valid_names)
    names += ["training" if x is train_set else f"valid_{k}" for k, x in enumerate(given)][len(names) :]
    options = {"feval": feval, "earlier": init_model, "callbacks": callbacks}
    plan, sets = _plan("train", params, [train_set, *given], num_boost_round, **options)
    order = sorted(range(len(given)), key=lambda k: given[k] is not train_set)
    watcher: Any = plan.watcher
    watcher.training_name = next((names[k] for k in order if given[k] is train_set), None)
    booster = plan.fit([(names[k], sets[k]) for k in order])
    kept = booster if keep_training_booster else with_rounds(booster, (0, watcher.best_iteration))
    exported = _export(kept, plan, train_set)
    exported.best_score = collections.defaultdict(collections.OrderedDict, watcher.best_score)
    return exported


def _folds(rows: Rows, qid: Any, folds: Any, n_folds: int, stratified: bool, shuffle: bool, seed: int) -> Any:
    """The very folds that LightGBM deals."""
    y = np.asarray(getattr(rows.y, "codes", rows.y))
    if folds is None and rows.qid is not None:
        return need("sklearn.model_selection", "sparse").GroupKFold(n_folds).split(y, groups=qid)
    if folds is None and stratified:
        kind = need("sklearn.model_selection", "sparse").StratifiedKFold
        return kind(n_folds, shuffle=shuffle, random_state=seed if shuffle else None).split(y, y)
    if folds is None:
        return deal_evenly(np.arange(len(y)), n_folds, shuffle, seed)
    return folds.split(y, y, np.zeros(len(y)) if qid is None else qid) if hasattr(folds, "split") else folds


def cv(
    params: dict[str, Any],
    train_set: Any,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Any = None,
    init_model: Any = None,
    fpreproc: Any = None,
    seed: int = 0,
    callbacks: Any = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """`lightgbm.cv` on our booster: lists by round, named like "valid l2-mean" and "valid l2-stdv"."""
    options = {"feval": feval, "earlier": init_model, "callbacks": callbacks}
    plan, _ = _plan("cv", params, [train_set], num_boost_round, metrics, **options)
    watcher: Any = plan.watcher
    if fpreproc is not None:
        watcher.settings.refuse("fpreproc", fpreproc, "all folds share one binning")
    watcher.training_name = "train"
    splits = _folds(plan.rows, _read(train_set).qid, folds, nfold, stratified, shuffle, seed)
    boosters = plan.cross_validate(splits, ["train", "valid"] if eval_train_metric else ["valid"])
    n_rounds = None if watcher.best_round is None else watcher.best_round + 1
    results: dict[str, Any] = {
        f"{curve.set_name} {curve.title}-{kind}": values[:n_rounds]
        for curve in watcher.history
        for kind, values in (("mean", curve.values), ("stdv", curve.deviations))
    }
    if return_cvbooster:
        results["cvbooster"] = together = need("lightgbm", "lightgbm").CVBooster()
        together.boosters = [_export(booster, plan, train_set) for booster in boosters]
        together.best_iteration = watcher.best_iteration or -1
    return results
