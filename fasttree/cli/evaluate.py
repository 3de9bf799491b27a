"""`fasttree evaluate`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..data.targets import read_numbers
from ..estimators.loading import load
from .arguments import is_svmlight
from .cells import kind_of_labels
from .inputs import Inputs, read_svmlight
from .metadata_columns import MetadataColumns
from .report import as_text, confusion
from .source import compute

Batch: TypeAlias = tuple[
    int, Any, list[Any], MetadataColumns
]  # all its rows; then X, y and the rest for those with a target


def _table_batches(estimator: Any, arguments: argparse.Namespace, target: str) -> Iterator[Batch]:
    inputs, classes = Inputs(estimator, arguments), estimator._model.classes
    place = inputs.source.find(target, "is the target")
    for X, converted, _ in inputs.batches((place, "number" if classes is None else kind_of_labels(classes.tolist()))):
        y = converted[inputs.source.names[place]]
        is_known = compute.invert(compute.is_null(y, nan_is_null=True))
        known = {name: converted[name].filter(is_known) for name in inputs.companions.values()}
        y = y.filter(is_known).to_pylist()
        yield len(X), X.filter(is_known), y, MetadataColumns.read(inputs.companions, known) if y else MetadataColumns()


def _svmlight_batches(estimator: Any, arguments: argparse.Namespace) -> Iterator[Batch]:
    X, y, companions = read_svmlight(arguments, estimator)
    if estimator._estimator_type == "ranker" and companions.group is None:
        raise ValueError(f"ranking needs a qid in each row of {arguments.data}")
    is_text = getattr(estimator, "classes_", y).dtype.kind in "UO"  # as `fit` makes of labels that are not whole
    yield len(y), X, (y.astype(str) if is_text else y).tolist(), companions


def run(arguments: argparse.Namespace) -> None:
    estimator = load(arguments.model, mmap=True)
    classes, is_sparse = estimator._model.classes, is_svmlight(arguments.data)
    target = (
        "label" if is_sparse else arguments.target or estimator._model.records.get("command_line", {}).get("target")
    )
    if target is None or estimator.n_outputs_ > 1:
        raise ValueError("pass --target, the one column that this model predicts")
    places = {} if classes is None else {label: k for k, label in enumerate(classes.tolist())}
    outputs = []
    truths = []
    parts = []
    n_rows = 0
    for size, X, y, companions in (
        _svmlight_batches(estimator, arguments) if is_sparse else _table_batches(estimator, arguments, target)
    ):
        n_rows += size
        if y:
            parts.append(companions)
            outputs.append(companions.outputs(estimator, X))
            truths.append(
                read_numbers(y, None, target) if classes is None else [places.setdefault(x, len(places)) for x in y]
            )
    if not outputs:
        raise ValueError(f"{arguments.data} has no rows with a target {target!r}")
    found = np.concatenate(outputs)
    truth = np.concatenate(truths)
    labels = None if classes is None else list(places)
    if labels and truth.min() >= len(classes):
        raise ValueError(f"column {target!r} holds none of the model's classes, which are {classes.tolist()[:20]}")
    findings = {"rows": len(truth), "rows_without_target": n_rows - len(truth) or None}
    companions = MetadataColumns._make(None if x[0] is None else np.concatenate(x) for x in zip(*parts, strict=True))
    findings |= companions.measure(estimator, found, truth, labels)
    print(as_text(findings | (confusion(found, truth, labels) if labels else {}), arguments.json), end="")
