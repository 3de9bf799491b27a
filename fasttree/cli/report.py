"""Scores, and printing a command's findings for people or for scripts."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..builders.boosting.metrics import measure_areas
from ..export.conditions import printable
from ..export.splits import as_table
from ..kernels.jit import Array
from ..model.fitted import pick_classes

MOST_PRINTED_ROWS = 60
MOST_CONFUSED_CLASSES = 2000


def measure(outputs: Array, truth: Array, labels: list[Any] | None, weights: Array | None = None) -> dict[str, Any]:
    """Score the outputs. For classes, `truth` holds places in `labels`, whose last ones the model may not know."""
    weights = np.ones(len(truth)) if weights is None else weights
    if not weights.any():
        raise ValueError("--weight is zero in every row that is scored")

    def mean(terms: Array) -> float:
        return float(np.average(terms, weights=weights))

    if labels is None:
        errors = outputs[:, 0] - truth
        variance = mean((truth - mean(truth)) ** 2)
        r2 = 1 - mean(errors**2) / variance if variance > 0 else math.nan
        return {"r2": r2, "rmse": math.sqrt(mean(errors**2)), "mae": mean(np.abs(errors))}
    is_right = pick_classes(outputs) == truth
    is_known = truth < outputs.shape[1]
    own = outputs[np.arange(len(truth)), np.where(is_known, truth, 0)] * is_known
    sizes = np.bincount(truth, weights)
    recalls = np.bincount(truth, weights * is_right)[sizes > 0] / sizes[sizes > 0]
    has_both = len(recalls) > 1 and is_known.any()
    return {
        "accuracy": mean(is_right),
        "balanced_accuracy": float(recalls.mean()),
        "log_loss": 0.0 - mean(np.log(np.maximum(own, 1e-15))),
        "auc": float(measure_areas(outputs, truth, weights)[0]) if has_both else math.nan,
    }


def confusion(outputs: Array, truth: Array, labels: list[Any]) -> dict[str, Any]:
    if len(labels) > MOST_CONFUSED_CLASSES:
        raise ValueError(f"the target has {len(labels):,} classes; a confusion matrix takes {MOST_CONFUSED_CLASSES:,}")
    matrix = np.bincount(truth * len(labels) + pick_classes(outputs), minlength=len(labels) ** 2).reshape(
        len(labels), -1
    )
    hits = matrix.diagonal()
    rows = matrix.sum(axis=1)
    picked = matrix.sum(axis=0)
    with np.errstate(invalid="ignore"):
        figures = {"rows": rows, "precision": hits / picked, "recall": hits / rows, "f1": 2 * hits / (rows + picked)}
    lines = [{"class": label} | {name: x[k].item() for name, x in figures.items()} for k, label in enumerate(labels)]
    return {"classes": lines, "confusion_matrix": matrix.tolist()}


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity, and only text for keys."""
    if isinstance(value, dict):
        return {str(key): _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_for_json, value)]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    return json.dumps(_for_json(value), default=str, allow_nan=False)


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{printable(key)} {_spell(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_spell, value[:MOST_PRINTED_ROWS])) + ", ..." * (len(value) > MOST_PRINTED_ROWS)
    return f"{value:.4g}" if isinstance(value, float) else printable(value)


def as_text(findings: dict[str, Any], is_json: bool) -> str:
    if is_json:
        return as_json(findings) + "\n"
    lines = []
    for name, value in findings.items():
        if name == "confusion_matrix":
            labels = [printable(line["class"]) for line in findings["classes"]]
            rows = [
                ["true \\ predicted", *labels],
                *([label, *map(str, row)] for label, row in zip(labels, value, strict=True)),
            ]
            lines += ["", as_table(rows)]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            rows = [list(value[0]), *([*map(_spell, line.values())] for line in value[:MOST_PRINTED_ROWS])]
            lines += [
                "",
                as_table(rows),
                *[f"and {len(value) - MOST_PRINTED_ROWS} more"] * (len(value) > MOST_PRINTED_ROWS),
                "",
            ]
        elif value not in (None, [], {}):
            value = {key.replace("_", " "): x for key, x in value.items()} if name == "score" else value
            lines.append(f"{name.replace('_', ' ')}: {_spell(value)}")
    return "\n".join(lines).replace("\n\n\n", "\n\n").strip("\n") + "\n"


def check_output(path: str | None, *inputs: str) -> None:
    """Before the work, not after it."""
    if path is None:
        return
    if os.path.isdir(path) or not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        raise OSError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")
    if any(os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
        raise ValueError(f"the output {path} would replace an input")
    for folder in (x for x in inputs if Path(x).resolve() in Path(path).resolve().parents):
        if not os.path.basename(path).startswith((".", "_")):
            raise ValueError(f"the output {path} would become a part of the table in {folder}")
