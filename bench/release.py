"""This checkout against another one, such as the last release. The two take turns, each in a process of its own.

git worktree add ../release main
python -m bench release ../release                       # every group
python -m bench release ../release codes --tables wine

Ensembles have 100 trees or rounds, and a fit includes binning. A gain is the other checkout's time over ours.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import report, tables

OTHER_SETTINGS: list[tuple[str, dict[str, Any]]] = [
    ("RandomForest", {"sample_weight": True}),
    ("RandomForest", {"min_samples_leaf": 5}),
    ("RandomForest", {"max_depth": 6}),
    ("RandomForest", {"max_features": 0.5}),
    ("RandomForest", {"max_leaf_nodes": 200}),
    ("RandomForest", {"max_bins": None}),
    ("RandomForest", {"min_impurity_decrease": 1e-7}),
    ("ExtraTrees", {"sample_weight": True}),
    ("DecisionTree", {}),
    ("DecisionTree", {"max_bins": 255}),
    ("GradientBoosting", {}),
]
OTHER_TABLES = ("adult", "storms", "deliveries", "hotel_rates")
EVERYDAY = {"learning_rate": 0.03, "subsample": 0.8, "colsample_bytree": 0.7}
BOOSTING_GROUPS: dict[str, tuple[str, dict[str, Any]]] = {
    "boosting": ("GradientBoosting", EVERYDAY | {"eval_set": True}),
    "cv": ("GradientBoosting", EVERYDAY | {"cv": True}),
    "auto": ("AutoBoost", {"effort": "low"}),
}
GROUPS = ("codes", "frames", "extra-trees", "large", "others", *BOOSTING_GROUPS)


class Case(NamedTuple):
    table: str
    family: str
    settings: dict[str, Any]
    as_codes: bool = False


@cache
def _table(name: str, as_codes: bool) -> Any:
    from . import libraries

    table = tables.load(name) if name in tables.WORKLOADS else next(tables.open_suite().splits(name))
    if as_codes:
        return table._replace(X=libraries.as_codes(table.X), X_test=libraries.as_codes(table.X_test))
    return table


def _measure(case: Case, n_trees: int, n_threads: int, seed: int) -> tuple[float, float, float, float]:
    """The seconds of a fit and of its first prediction, the fit's peak in MB, and the root of the squared error."""
    import fasttree

    from .repeat import memory_mb, reset_peak, timed

    warnings.simplefilter("ignore")
    table, settings = _table(case.table, case.as_codes), dict(case.settings)
    has_classes = table.task == "classification"
    weights = np.random.default_rng(0).uniform(0.1, 2, len(table.y)) if settings.pop("sample_weight", 0) else None
    arguments = {"eval_set": [(table.X_test, table.y_test)]} if settings.pop("eval_set", 0) else {}
    has_folds = settings.pop("cv", 0)
    model = getattr(fasttree, case.family + ("Classifier" if has_classes else "Regressor"))(**settings)
    model.set_params(
        n_jobs=n_threads, random_state=seed, **{"n_estimators": n_trees} if hasattr(model, "n_estimators") else {}
    )
    before = reset_peak()
    fit = timed(partial(model.fit, table.X, table.y, weights, **arguments))
    fit = timed(partial(fasttree.cv, model, table.X, table.y)) if has_folds else fit
    peak = memory_mb("VmHWM") - before
    predict = partial(model.predict_proba if has_classes else model.predict, table.X_test)
    first_prediction = timed(predict)
    errors = predict() - (table.y_test[:, None] == model.classes_ if has_classes else table.y_test)
    return fit, first_prediction, peak, float(np.sqrt(np.mean(errors**2)))


def _cases(group: str, chosen: list[str]) -> Iterator[Case]:
    usual = {"large": tables.WORKLOADS, "others": OTHER_TABLES}.get(group) or tables.open_suite().names()
    for table in chosen or usual:
        if group == "others":
            yield from (Case(table, *setting) for setting in OTHER_SETTINGS)
        elif group in BOOSTING_GROUPS:
            yield Case(table, *BOOSTING_GROUPS[group])
        else:
            yield Case(table, "ExtraTrees" if group == "extra-trees" else "RandomForest", {}, group == "codes")


def _use_checkout(folder: str) -> None:
    assert "fasttree" not in sys.modules
    sys.path.insert(0, folder)


def _race(case: Case, sides: list[ProcessPoolExecutor], arguments: argparse.Namespace) -> list[float]:
    """Their seconds and ours, our gains in fit and prediction, and our peak and error over theirs."""
    for side in sides:  # This compiles what the case needs.
        side.submit(_measure, case, 4, arguments.threads, 0).result()
    turns = [
        [side.submit(_measure, case, arguments.trees, arguments.threads, seed).result() for side in sides]
        for seed in range(arguments.repeats)
    ]
    (theirs, ours), errors = np.min(turns, axis=0), np.mean(turns, axis=0)[:, 3]
    return [theirs[0], ours[0], *(theirs[:2] / ours[:2]), max(ours[2], 1) / max(theirs[2], 1), errors[1] / errors[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the folder that holds the other fasttree package")
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--tables", nargs="+", default=[])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="turns, each with another seed; the best time counts")
    arguments = parser.parse_args()
    folders, context = (arguments.other.resolve(), Path(__file__).parents[1]), multiprocessing.get_context("spawn")
    sides = [ProcessPoolExecutor(1, context, _use_checkout, (str(folder),)) for folder in folders]
    for group in arguments.groups:
        rows, by_task = [], {}
        for case in _cases(group, arguments.tables):
            figures = _race(case, sides, arguments)
            for task in "all", _table(case.table, False).task:
                by_task.setdefault(task, []).append(figures)
            setting = f", {case.family} {case.settings or ''}" * (group == "others")
            rows.append([case.table + setting, *(f"{x:.3f}" for x in figures)])
        for task, figures in by_task.items():
            rows.append([f"**geometric mean, {task}**", *(f"{x:.3f}" for x in np.exp(np.log(figures).mean(axis=0)))])
        titles = [group, "theirs, s", "ours, s", "gain", "in first predict", "peak ÷ theirs", "error ÷ theirs"]
        print(f"{report.markdown(titles, rows)}\n", flush=True)
    for side in sides:
        side.shutdown()
