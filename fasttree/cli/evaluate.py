"""`fasttree evaluate`."""

from __future__ import annotations

import argparse

import numpy as np

from ..data.targets import read_numbers
from ..estimators.loading import load
from .cells import kind_of_labels
from .inputs import Inputs
from .report import as_text, confusion, measure
from .source import compute


def run(arguments: argparse.Namespace) -> None:
    estimator = load(arguments.model, mmap=True)
    inputs = Inputs(estimator, arguments)
    classes = estimator._model.classes
    target = arguments.target or inputs.notes.get("target")
    if target is None or estimator.n_outputs_ > 1:
        raise ValueError("pass --target, the one column that this model predicts")
    place = inputs.source.find(target, "is the target")
    kind = "number" if classes is None else kind_of_labels(classes.tolist())
    places = {} if classes is None else {label: k for k, label in enumerate(classes.tolist())}
    outputs = []
    truths = []
    n_rows = 0
    for X, y, _ in inputs.batches((place, kind)):
        n_rows += len(X)
        is_known = compute.invert(compute.is_null(y, nan_is_null=True))
        if y := y.filter(is_known).to_pylist():
            outputs.append(estimator._outputs(X.filter(is_known)))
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
    findings = {"rows": len(truth), "rows_without_target": n_rows - len(truth) or None} | measure(found, truth, labels)
    print(as_text(findings | (confusion(found, truth, labels) if labels else {}), arguments.json), end="")
