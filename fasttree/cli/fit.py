"""`fasttree fit`: its training rows, its estimator, and its held-out scores."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import math
import os
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..builders.examples import Split, Target, deal_folds, hold_out
from ..data.bins_file import scratch_folder
from ..data.dataset import BinnedDataset
from ..data.derived import Deriving
from ..data.frames import decoded
from ..data.targets import read_censored, read_classes, read_ids, read_numbers
from ..estimators.base import adopt
from ..estimators.loading import LEARNERS
from ..estimators.parameters import check_parameters
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .arguments import MODELS, is_svmlight
from .cells import CellParser, warn_of_twins
from .inputs import read_svmlight
from .metadata_columns import KINDS, MetadataColumns
from .report import as_text, check_output
from .source import Source, arrow, compute, is_text, plain

FEWEST_SUMMED_ROWS = 10
MOST_HELD_CELLS = 10_000_000  # A larger table is streamed, if its format and the learner allow.
STREAMED_MODELS = ("forest", "extra-trees", "boosting", "auto")
DERIVED = {"auto": {"derived_features": "auto"}}  # what those models derive by default


def _find_all(source: Source, names: list[str], flag: str) -> set[int]:
    parted = (part for name in names for part in ([name] if name in source.names else name.split(",")))
    return {source.find(name, f"{flag} names") for name in parted}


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


class TrainingRows:
    """The rows of a file that have a target. `times` is the column of `--holdout-by`, as numbers."""

    def __init__(self, arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
        self.source = source = Source(arguments)
        self.cells = CellParser(source, arguments)
        self.target = (
            None if arguments.target is None else source.names[source.find(arguments.target, "--target names")]
        )
        flags = {flag: name for flag in KINDS if (name := getattr(arguments, flag))}
        self.named = {flag: source.names[source.find(name, f"--{flag} names")] for flag, name in flags.items()}
        beside = [*filter(None, [self.target]), *self.named.values()]
        if len(set(beside)) < len(beside):
            raise ValueError("--target, --weight, --offset, --group and --event must name different columns")
        self.kinds = self._choose_kinds(arguments)
        self.features = [name for name in self.kinds if name not in beside]
        if not self.features:
            raise ValueError(f"{source.path} has no column beside the target {self.target!r}")
        time = arguments.holdout_by and source.names[source.find(arguments.holdout_by, "--holdout-by names")]
        max_bins = settings.get("max_bins", MAX_BINS)
        takes_bins = type(max_bins) is int and max_bins <= MAX_BINS and settings.get("split_axis") != "oblique"
        may_stream = takes_bins and arguments.model in STREAMED_MODELS
        streams = may_stream and source.folder and source.folder.has_more_rows(MOST_HELD_CELLS // len(self.kinds))

        self.n_read, self.n_missing = 0, Counter[str]()
        names = [*dict.fromkeys([*([] if streams else self.kinds), *beside, *filter(None, [time])])]
        known = arrow.concat_tables(self._tables(names, streams))
        if not len(known):
            raise ValueError(f"{source.path} has no rows with a target {self.target!r}")
        self.n_without_target = self.n_read - len(known)
        self.companions = MetadataColumns.read(self.named, known)
        self.times = self._as_times(time, known[time]) if time else None
        self.y = known[self.target].to_numpy() if self.target else np.zeros(len(known))
        if self.target and arrow.types.is_decimal(known[self.target].type):
            self.y = np.array([*map(int, self.y)], object)
        if streams:
            del known
            self.X = self._stream(arguments.output, max_bins, DERIVED.get(arguments.model, {}) | settings)
        else:
            _warn_of_totals(known)
            self.X = known.select(self.features)

    def _choose_kinds(self, arguments: argparse.Namespace) -> dict[str, str | None]:
        """Choose the kind of each column that is used. One without a name is a row index or a trailing separator."""
        source, target = self.source, self.source.names.index(self.target) if self.target else None
        dropped, forced = (_find_all(source, getattr(arguments, flag), f"--{flag}") for flag in ("drop", "categorical"))
        if target in dropped:
            raise ValueError(f"--drop names the target {self.target!r}")
        dropped |= {source.find(name, "is its index") for name in source.index} - forced - {target}
        kinds = {
            name: "category" if j in forced else None
            for j, name in enumerate(source.names)
            if name and j not in dropped
        }
        return kinds | {name: KINDS[flag] for flag, name in self.named.items()}

    def _tables(self, names: list[str], streams: Any) -> Iterator[Any]:
        """The converted columns. Text is converted in one piece, since all of it decides what a column holds."""
        source, self.n_read, self.n_missing = self.source, 0, Counter()
        batches = (
            (dict(zip(names, table.columns, strict=True)) for table in source.folder.batches(names))
            if streams and source.folder
            else [source.whole(names)]
        )
        for columns in batches:
            if source.folder and self.target:
                columns[self.target] = plain(columns[self.target])
            found = self.cells.read(columns, {name: self.kinds.get(name) for name in names}, self.n_read)
            table = arrow.table(found | ({self.target: decoded(found[self.target])} if self.target in found else {}))
            self.n_read += len(table)
            if self.target and compute.any(is_missing := compute.is_null(table[self.target], nan_is_null=True)).as_py():
                table = table.filter(compute.invert(is_missing))
            self.n_missing.update(
                {x: compute.sum(compute.is_null(table[x], nan_is_null=True)).as_py() or 0 for x in names}
            )
            yield table

    def _stream(self, output: str, max_bins: int, settings: dict[str, Any]) -> BinnedDataset:
        weight = self.named.get("weight")
        names, unused = [*self.features, *filter(None, [self.target, weight])], [self.target]
        with scratch_folder(output) as folder:
            return BinnedDataset.from_chunks(
                lambda: (table.drop_columns(unused) for table in self._tables(names, True)),
                path=os.path.join(folder, "bins"),
                max_bins=max_bins,
                weight=weight,
                derived_features=Deriving(settings.get("derived_features"), settings.get("monotonic_cst")),
                **{name: settings[name] for name in ("categorical_features", "n_jobs") if name in settings},
            )

    def _as_times(self, name: str, column: Any) -> Array:
        if is_text(column := plain(column)):
            column = self.cells.read({name: column}, {name: "date"})[name]
        times = column.to_numpy()
        if times.dtype.kind not in "iufMm" or column.null_count or (times != times).any():
            raise ValueError(f"--holdout-by needs a date or a number in every row, unlike column {name!r}")
        return times


ENDINGS = {"classification": "Classifier", "regression": "Regressor", "ranking": "Ranker"}
SURVIVAL_MODELS = {"forest": "RandomSurvivalForest", "boosting": "GradientBoostingSurvival"}
MOST_INFERRED_CLASSES = 20  # whole numbers with more values than this are a regression target


def _read_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, but got {text!r}")
    try:
        return name.strip(), ast.literal_eval(value.title() if value.lower() in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return name.strip(), value


def _infer_task(y: Array, arguments: argparse.Namespace, has_groups: bool) -> str:
    if arguments.event and (arguments.model not in SURVIVAL_MODELS or arguments.task):
        raise ValueError("--event needs --model forest or boosting, and no --task")
    if arguments.event or arguments.model == "isolation":
        return "survival" if arguments.event else "anomalies"
    if arguments.model in ("c45", "id3") and arguments.task == "regression":
        raise ValueError(
            f"--model {arguments.model} predicts classes; for regression use cart, forest, boosting or auto"
        )
    if arguments.task == "ranking" and not (arguments.model == "boosting" and has_groups):
        raise ValueError("--task ranking needs --model boosting, and the queries in --group")
    if arguments.model == "boosting" and has_groups:
        return arguments.task or "ranking"
    loss = dict(map(_read_setting, arguments.set)).get("loss")
    if arguments.model in ("boosting", "auto") and loss not in (None, "log_loss", "logistic", "softmax"):
        return arguments.task or "regression"  # Counts would otherwise pass for classes.
    is_continuous = y.dtype.kind in "fiu" and ((y % 1).any() or len(np.unique(y)) > MOST_INFERRED_CLASSES)
    return arguments.task or (
        "regression" if is_continuous and arguments.model not in ("c45", "id3") else "classification"
    )


def _make_estimator(arguments: argparse.Namespace, task: str) -> Any:
    name = SURVIVAL_MODELS[arguments.model] if task == "survival" else MODELS[arguments.model] + ENDINGS.get(task, "")
    estimator = LEARNERS[name](random_state=0)
    if hasattr(estimator, "verbose"):
        estimator.verbose = sys.stderr.isatty()
    check_parameters(estimator.set_params(**dict(map(_read_setting, arguments.set))))
    if np.size(getattr(estimator, "quantile_alpha", 0)) > 1:
        raise ValueError("the command line does not support several outputs, as from a list in quantile_alpha")
    if arguments.offset and not estimator._is_boosted:
        raise ValueError("--offset needs --model boosting or auto")
    return estimator


def _take(X: Any, rows: Array, output: str) -> Any:
    """Bins that are on disk stay there."""
    if not isinstance(X, BinnedDataset):
        return X.take(rows) if isinstance(X, arrow.Table) else X[rows]
    with scratch_folder(output) as folder:
        X[rows].save(path := os.path.join(folder, "bins"))
        return BinnedDataset.load(path)


def _train(estimator: Any, X: Any, y: Array, companions: MetadataColumns) -> Any:
    return estimator.fit(X, companions.with_events(y), **companions.fit_arguments(estimator))


def _hold_out_latest(times: Array, groups: Array | None, share: float) -> Split:
    """Rows of one time stay together, and so do those of a group, which has the time of its latest."""
    ranks = np.unique(times, return_inverse=True)[1]
    if groups is not None:
        np.maximum.at(latest := np.zeros(groups.max() + 1, np.int64), groups, ranks)
        ranks = latest[groups]
    n_before = np.unique(np.bincount(ranks).cumsum())[:-1]
    if not len(n_before := n_before[n_before > 0]):
        raise ValueError("--holdout-by leaves nothing to train on, since all rows or groups have one time")
    order, n_kept = ranks.argsort(kind="stable"), n_before[np.abs(n_before - (1 - share) * len(ranks)).argmin()]
    return np.sort(order[:n_kept]), np.sort(order[n_kept:])


def _folds(target: Target, times: Array | None, arguments: argparse.Namespace) -> list[Split]:
    n_rows = len(target.values)
    if not 0 <= arguments.holdout < 1 or (arguments.cv is not None and not 2 <= arguments.cv <= n_rows):
        raise ValueError(f"--holdout must be from 0 to below 1, and --cv from 2 to the {n_rows} rows")
    if arguments.cv:
        return deal_folds(target, arguments.cv, 0)
    if not 0.5 <= arguments.holdout * n_rows < n_rows - 0.5:
        return []
    share = arguments.holdout
    return [hold_out(target, share, 0) if times is None else _hold_out_latest(times, target.queries, share)]


def _score(
    estimator: Any, X: Any, y: Array, companions: MetadataColumns, times: Array | None, arguments: argparse.Namespace
) -> dict[str, Any] | None:
    is_regressor = estimator._estimator_type != "classifier"
    classes, truth = (
        (None, read_numbers(y, None, "the target")) if is_regressor else read_classes(y, None, "the target")
    )
    groups = None if companions.group is None else read_ids(companions.group, len(y), "--group")[1]
    target = Target(truth, None, 0 if classes is None else len(classes), queries=groups)
    if companions.event is not None:
        target = target._replace(values=read_censored(companions.with_events(y), len(y)))
    if not (folds := [[x.astype(np.int32) for x in fold] for fold in _folds(target, times, arguments)]):
        return None
    trial = type(estimator)(**estimator.get_params())
    trial.set_params(**{"checkpoint": None, "warm_start": False} if hasattr(trial, "checkpoint") else {})
    outputs = []
    for kept, held in folds:
        _train(trial, _take(X, kept, arguments.output), y[kept], companions.take(kept))
        columns = np.arange(1) if is_regressor else np.unique(truth[kept])
        outputs.append(np.zeros((len(held), max(1, target.n_classes))))
        outputs[-1][:, columns] = companions.take(held).outputs(trial, _take(X, held, arguments.output))
    rows = np.concatenate([held for _, held in folds])
    method = f"{len(rows)} held-out rows" if times is None else f"the {len(rows)} latest rows by {arguments.holdout_by}"
    method = f"{arguments.cv}-fold cross-validation" if arguments.cv else method
    labels = None if classes is None else classes.tolist()
    truth = truth[rows] if is_regressor else truth[rows].astype(np.intp)
    return companions.take(rows).measure(estimator, np.concatenate(outputs), truth, labels) | {"on": method}


def _describe_columns(estimator: Any, rows: TrainingRows) -> list[dict[str, Any]]:
    schema = estimator._model.schema
    counts = [len(schema.categories[j]) if j in schema.categories else "" for j in range(schema.n_columns)]
    lines = zip(rows.features, schema.kinds[: len(counts)], counts, map(rows.n_missing.get, rows.features), strict=True)
    return [dict(zip(("column", "kind", "categories", "missing"), line, strict=True)) for line in lines]


def _fit(
    X: Any,
    y: Array,
    companions: MetadataColumns,
    notes: dict[str, Any],
    arguments: argparse.Namespace,
    times: Any = None,
) -> tuple[Any, dict[str, Any]]:
    """Score, fit and save. `notes` go into the model's file. Returns the estimator, and what to report of it."""
    task = _infer_task(y, arguments, companions.group is not None)
    if task == "classification" and y.dtype.kind == "f":
        y = y.astype(np.int64) if np.abs(y).max() < 2**53 and not (y % 1).any() else y.astype(str)
    estimator = _make_estimator(arguments, task)
    score = None if task == "anomalies" else _score(estimator, X, y, companions, times, arguments)
    started = time.perf_counter()
    model = _train(estimator, X, y, companions)._model
    seconds = time.perf_counter() - started
    for j, labels in model.schema.categories.items():
        warn_of_twins(model.schema.name_of(j), [] if j in model.schema.parts else labels)
    warn_of_twins(notes.get("target") or "the target", [] if model.classes is None else model.classes.tolist())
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


def _run_on_table(arguments: argparse.Namespace) -> dict[str, Any]:
    rows = TrainingRows(arguments, dict(map(_read_setting, arguments.set)))
    source, notes = rows.source, {"target": rows.target} | rows.named | rows.cells.notes()
    estimator, outcome = _fit(rows.X, rows.y, rows.companions, notes, arguments, rows.times)
    return {
        "rows": len(rows.y),
        "read_with": rows.cells.findings() or None,
        "rows_without_target": rows.n_without_target or None,
        "lines_above_header": (source.dialect and source.dialect.n_skipped) or None,
        "blank_rows_left_out": source.n_blank_rows or None,
        "index_left_out": [name for name in source.index if name not in rows.kinds] or None,
        "unnamed_columns_left_out": source.names.count("") or None,
        "columns": _describe_columns(estimator, rows),
        "derived_from": [*map(rows.features.__getitem__, sorted(estimator._model.schema.parts))] or None,
        "target": rows.target,
        **rows.named,
        **outcome,
    }


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.data)
    if arguments.model == "isolation" and arguments.target:
        raise ValueError("--model isolation learns without a target; leave out a column of labels with --drop")
    if arguments.event and is_svmlight(arguments.data):
        raise ValueError("an SVMlight file has no column for --event")
    if arguments.holdout_by and (arguments.cv or is_svmlight(arguments.data)):
        raise ValueError("--holdout-by goes with neither --cv nor an SVMlight file")
    findings = _run_on_svmlight(arguments) if is_svmlight(arguments.data) else _run_on_table(arguments)
    print(as_text(findings, arguments.json), end="")
