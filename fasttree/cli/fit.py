"""`fasttree fit`."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import math
import sys
import time
import warnings
from typing import Any

import numpy as np

from ..builders.examples import Target
from ..builders.folds import deal_folds, hold_out
from ..data.frames import is_sparse
from ..data.targets import read_classes, read_ids, read_numbers
from ..estimators.base import adopt
from ..estimators.loading import LEARNERS
from ..estimators.parameters import check_parameters
from ..kernels.jit import Array
from .arguments import MODELS, is_svmlight
from .cells import Cells, warn_of_twins
from .companions import KINDS, Companions
from .report import as_text, check_output
from .source import Source, arrow, compute, plain
from .svmlight import read_svmlight

ENDINGS = {"classification": "Classifier", "regression": "Regressor", "ranking": "Ranker"}
FEWEST_SUMMED_ROWS = 10
MOST_INFERRED_CLASSES = 20  # whole numbers with more values than this are a regression target


def _read_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, but got {text!r}")
    try:
        return name.strip(), ast.literal_eval(value.title() if value.lower() in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return name.strip(), value


def _find_all(source: Source, names: list[str], flag: str) -> set[int]:
    parted = (part for name in names for part in ([name] if name in source.names else name.split(",")))
    return {source.find(name, f"{flag} names") for name in parted}


def _read_columns(
    source: Source, cells: Cells, arguments: argparse.Namespace, target: int, companions: dict[str, str]
) -> dict[str, Any]:
    """The features and the target, converted. A column without a name is a row index or a trailing separator."""
    dropped, forced = (_find_all(source, getattr(arguments, flag), f"--{flag}") for flag in ("drop", "categorical"))
    if target in dropped:
        raise ValueError(f"--drop names the target {source.names[target]!r}")
    dropped |= {source.find(name, "is its index") for name in source.index} - forced - {target}
    names = source.names
    columns = source.whole()
    kept = [j for j, name in enumerate(names) if name and j not in dropped]
    if not source.dialect:
        columns[target] = plain(columns[target])
    kinds = {names[j]: "text" if j in forced else None for j in kept} | {
        x: KINDS[flag] for flag, x in companions.items()
    }
    return cells.read({name: x for name, x in zip(names, columns, strict=True) if name in kinds}, kinds)


def _infer_task(y: Array, arguments: argparse.Namespace, has_groups: bool) -> str:
    if arguments.model in ("c45", "id3") and arguments.task == "regression":
        raise ValueError(
            f"--model {arguments.model} predicts classes; for regression use cart, forest, boosting or auto"
        )
    if arguments.task == "ranking" and not (arguments.model == "boosting" and has_groups):
        raise ValueError("--task ranking needs --model boosting, and the queries in --group")
    if arguments.model == "boosting" and has_groups:
        return arguments.task or "ranking"
    loss = dict(map(_read_setting, arguments.set)).get("loss")
    if arguments.model == "boosting" and loss not in (None, "log_loss", "logistic", "softmax"):
        return arguments.task or "regression"  # Counts would otherwise pass for classes.
    is_continuous = y.dtype.kind in "fiu" and ((y % 1).any() or len(np.unique(y)) > MOST_INFERRED_CLASSES)
    return arguments.task or (
        "regression" if is_continuous and arguments.model not in ("c45", "id3") else "classification"
    )


def _make_estimator(arguments: argparse.Namespace, task: str) -> Any:
    estimator = LEARNERS[MODELS[arguments.model] + ENDINGS[task]](random_state=0)
    if hasattr(estimator, "verbose"):
        estimator.verbose = sys.stderr.isatty()
    check_parameters(estimator.set_params(**dict(map(_read_setting, arguments.set))))
    if np.size(getattr(estimator, "quantile_alpha", 0)) > 1:
        raise ValueError("the command line does not support several outputs, as from a list in quantile_alpha")
    if arguments.offset and arguments.model != "boosting":
        raise ValueError("--offset needs --model boosting")
    return estimator


def _take(X: Any, rows: Array) -> Any:
    return X[rows] if is_sparse(X) else X.take(rows)


def _score(
    estimator: Any, X: Any, y: Array, companions: Companions, arguments: argparse.Namespace
) -> dict[str, Any] | None:
    is_regressor = estimator._estimator_type != "classifier"
    classes, truth = (
        (None, read_numbers(y, None, "the target")) if is_regressor else read_classes(y, None, "the target")
    )
    groups = None if companions.group is None else read_ids(companions.group, len(y), "--group")[1]
    target = Target(truth, None, 0 if classes is None else len(classes), queries=groups)
    if not 0 <= arguments.holdout < 1 or (arguments.cv is not None and not 2 <= arguments.cv <= len(y)):
        raise ValueError(f"--holdout must be from 0 to below 1, and --cv from 2 to the {len(y)} rows")
    if arguments.cv:
        folds = deal_folds(target, arguments.cv, 0)
    elif 0.5 <= arguments.holdout * len(y) < len(y) - 0.5:
        folds = [hold_out(target, arguments.holdout, 0)]
    else:
        return None
    trial = type(estimator)(**estimator.get_params())
    outputs = np.zeros((len(y), target.n_values))
    trial.set_params(**{"checkpoint": None, "warm_start": False} if hasattr(trial, "checkpoint") else {})
    for kept, held in folds:
        trial.fit(_take(X, kept), y[kept], **companions.take(kept).fit_arguments(trial))
        columns = np.arange(1) if is_regressor else np.unique(truth[kept])
        outputs[np.ix_(held, columns)] = companions.take(held).outputs(trial, _take(X, held))
    rows = np.concatenate([held for _, held in folds])
    method = f"{arguments.cv}-fold cross-validation" if arguments.cv else f"{len(rows)} held-out rows"
    labels = None if classes is None else classes.tolist()
    truth = truth[rows] if is_regressor else truth[rows].astype(np.intp)
    return companions.take(rows).measure(estimator, outputs[rows], truth, labels) | {"on": method}


def _describe_columns(estimator: Any, X: Any, is_json: bool) -> list[dict[str, Any]]:
    schema = estimator._model.schema
    n_missing = [compute.sum(compute.is_null(x, nan_is_null=True)).as_py() for x in X.columns]
    counts = [len(schema.categories[j]) if j in schema.categories else "" for j in range(schema.n_features)]
    lines = zip(X.column_names, schema.kinds, counts, n_missing, strict=True)
    described = [dict(zip(("column", "kind", "categories", "missing"), line, strict=True)) for line in lines]
    # Scripts written for the first release read the count under its earlier name.
    return [line | {"gaps": line["missing"]} for line in described] if is_json else described


def _fit(
    X: Any, y: Array, companions: Companions, notes: dict[str, Any], arguments: argparse.Namespace
) -> tuple[Any, dict[str, Any]]:
    """Score, fit and save. `notes` go into the model's file. Returns the estimator, and what to report of it."""
    task = _infer_task(y, arguments, companions.group is not None)
    if task == "classification" and y.dtype.kind == "f":
        y = y.astype(np.int64) if np.abs(y).max() < 2**53 and not (y % 1).any() else y.astype(str)
    estimator = _make_estimator(arguments, task)
    score = _score(estimator, X, y, companions, arguments)
    started = time.perf_counter()
    model = estimator.fit(X, y, **companions.fit_arguments(estimator))._model
    seconds = time.perf_counter() - started
    for j, labels in model.schema.categories.items():
        warn_of_twins(model.schema.name_of(j), labels)
    warn_of_twins(notes.get("target", "the target"), [] if model.classes is None else model.classes.tolist())
    adopt(estimator, dataclasses.replace(model, records=model.records | {"command_line": notes})).save(arguments.output)
    return estimator, {
        "task": task,
        "classes": None if model.classes is None else model.classes.tolist(),
        "learner": type(estimator).__name__,
        "chosen": model.records.get("best_params"),
        "validation_loss": model.records.get("best_score") if arguments.model == "auto" else None,
        "score": score,
        "fit_seconds": round(seconds, 2),
        "saved": arguments.output,
    }


def _run_on_svmlight(arguments: argparse.Namespace) -> dict[str, Any]:
    X, y, companions = read_svmlight(arguments)
    return {"rows": len(y), "columns": X.shape[1], "stored_cells": X.nnz} | _fit(X, y, companions, {}, arguments)[1]


def _warn_of_totals(table: Any) -> None:
    """A first or last row that holds a column's sum, and is far from the column's other values."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if len(table) >= FEWEST_SUMMED_ROWS and (
            arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type)
        ):
            values = np.nan_to_num(column.to_numpy().astype(np.float64), posinf=0, neginf=0)
            for place, total, others in ("first", values[0], values[1:]), ("last", values[-1], values[:-1]):
                if abs(total) > 2 * np.abs(others).max() and math.isclose(total, others.sum(), rel_tol=1e-4):
                    message = f"the {place} row holds the sum of {name!r}; if it is a row of totals, remove it"
                    return warnings.warn(message, stacklevel=1)


def _run_on_table(arguments: argparse.Namespace) -> dict[str, Any]:
    source = Source(arguments)
    cells = Cells(source, arguments)
    place = source.find(arguments.target, "--target names")
    target = source.names[place]
    flags = {flag: name for flag in KINDS if (name := getattr(arguments, flag))}
    named = {flag: source.names[source.find(name, f"--{flag} names")] for flag, name in flags.items()}
    if len({target, *named.values()}) <= len(named):
        raise ValueError("--target, --weight, --offset and --group must name different columns")
    table = arrow.table(_read_columns(source, cells, arguments, place, named))
    known = table.filter(compute.invert(compute.is_null(table[target], nan_is_null=True)))
    if not len(known) or table.num_columns == 1 + len(named):
        raise ValueError(
            f"{source.path} has no {'rows with a' if not len(known) else 'column beside the'} target {target!r}"
        )
    _warn_of_totals(known)
    X = known.drop_columns([target, *named.values()])
    companions = Companions.read(named, known)
    y = known[target].to_numpy()
    if arrow.types.is_decimal(known[target].type):
        y = np.array([*map(int, y)], object)
    estimator, outcome = _fit(X, y, companions, {"target": target} | named | cells.notes(), arguments)
    return {
        "rows": len(known),
        "rows_without_target": len(table) - len(known) or None,
        "lines_above_header": (source.dialect and source.dialect.n_skipped) or None,
        "blank_rows_left_out": source.n_blank_rows or None,
        "index_left_out": [name for name in source.index if name not in table.column_names] or None,
        "unnamed_columns_left_out": source.names.count("") or None,
        "columns": _describe_columns(estimator, X, arguments.json),
        "target": target,
        **named,
        **outcome,
    }


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.data)
    findings = _run_on_svmlight(arguments) if is_svmlight(arguments.data) else _run_on_table(arguments)
    print(as_text(findings, arguments.json), end="")
