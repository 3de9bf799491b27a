"""`fasttree evaluate`."""

from __future__ import annotations

import argparse

import numpy as np

from ..data.targets import read_numbers
from ..estimators.loading import load
from .cells import kind_of_labels
from .companions import Companions
from .inputs import Inputs
from .report import as_text, confusion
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
    parts = []
    for X, converted, _ in inputs.batches((place, kind)):
        y = converted[inputs.source.names[place]]
        n_rows += len(X)
        is_known = compute.invert(compute.is_null(y, nan_is_null=True))
        if y := y.filter(is_known).to_pylist():
            known = {name: converted[name].filter(is_known) for name in inputs.companions.values()}
            parts.append(Companions.read(inputs.companions, known))
            outputs.append(parts[-1].outputs(estimator, X.filter(is_known)))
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
    companions = Companions._make(None if x[0] is None else np.concatenate(x) for x in zip(*parts, strict=True))
    findings |= companions.measure(estimator, found, truth, labels)
    print(as_text(findings | (confusion(found, truth, labels) if labels else {}), arguments.json), end="")
