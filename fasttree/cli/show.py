"""`fasttree show`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..data.archive import replacing
from ..estimators.loading import load
from ..estimators.parameters import defaults_of
from ..export.plots import plot_tree
from ..export.rules import export_rules
from ..export.text import draw_svg, export_graphviz, export_text
from ..lazy import need
from .report import as_text, check_output

FORMATS = {".png": "picture", ".svg": "picture", ".pdf": "picture", ".dot": "dot", ".gv": "dot"}


def summary_of(estimator: Any) -> dict[str, Any]:
    model = estimator._model
    schema, defaults = model.schema, defaults_of(type(estimator))
    columns: Any = [{"column": schema.name_of(j), "kind": schema.kinds[j]} for j in range(schema.n_columns)]
    if not model.trees.is_compact:
        importances = estimator.feature_importances_
        columns = [columns[j] | {"importance": float(importances[j])} for j in (-importances).argsort(kind="stable")]
    return {
        "learner": type(estimator).__name__,
        "parameters": {name: x for name, x in estimator.get_params().items() if repr(x) != repr(defaults[name])},
        "target": model.records.get("command_line", {}).get("target"),
        "classes": model.classes.tolist() if model.classes is not None and model.n_outputs == 1 else None,
        "trees": len(model.trees),
        "leaves": int((model.trees.nodes.feature < 0).sum()),
        "depth": None if model.trees.is_compact else model.trees.depth_of_deepest,
        "columns": columns,
    }


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    details = dict.fromkeys(("impurity", "gain", "counts"), arguments.details)
    return {"tree": arguments.tree, "max_depth": arguments.max_depth} | details


def _text(estimator: Any, form: str, arguments: argparse.Namespace) -> str:
    if form == "summary":
        return as_text(summary_of(estimator), arguments.json)
    if form == "rules":
        if arguments.max_depth is not None:
            raise ValueError("--max-depth does not apply to rules, which end at the leaves")
        rules = export_rules(estimator, tree=arguments.tree)
        lines = [
            {"if": [*map(str, x.conditions)], "then": x.prediction, "support": x.support, "confidence": x.confidence}
            for x in rules
        ]
        return as_text({"rules": lines}, True) if arguments.json else str(rules)
    writers: dict[str, Any] = {"text": export_text, "dot": export_graphviz, "picture": draw_svg}
    text = writers[form](estimator, **_options(arguments))
    return as_text({form: text}, True) if arguments.json else text


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model)
    estimator = load(arguments.model, mmap=True)
    suffix = Path(arguments.output or "").suffix.lower()
    is_of_a_tree = arguments.tree is not None or arguments.max_depth is not None or arguments.details
    form = arguments.format or FORMATS.get(suffix, "text" if is_of_a_tree else "summary")
    if form != "summary" and arguments.tree is None and len(estimator._model.trees) > 1:
        raise ValueError(f"{arguments.model} has {len(estimator._model.trees)} trees; choose one, as with --tree 0")
    if arguments.output is None:
        print(_text(estimator, form, arguments), end="")
        return
    with replacing(arguments.output) as file:
        if form == "picture" and suffix != ".svg":
            need("matplotlib", "plot").use("agg")
            figure = plot_tree(estimator, **_options(arguments)).figure
            figure.savefig(file, format=suffix[1:] or "png", dpi=130)
        else:
            file.write(_text(estimator, form, arguments).encode())
