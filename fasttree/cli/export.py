"""`fasttree export`."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

from ..data.archive import replacing
from ..estimators.loading import load
from ..export.lightgbm import lightgbm_text
from ..export.onnx import to_onnx
from ..export.treelite import to_treelite
from ..export.xgboost import as_json, xgboost_document
from ..lazy import need
from .report import as_text, check_output

FORMATS = {".onnx": "onnx", ".treelite": "treelite", ".zip": "c", ".txt": "lightgbm", ".json": "xgboost"}


def _zipped_source(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        need("tl2cgen", "treelite").export_srcpkg(model, "gcc", Path(folder) / "model.zip", "model", {})
        return (Path(folder) / "model.zip").read_bytes()


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.model)
    form = arguments.format or FORMATS.get(Path(arguments.output).suffix.lower())
    if form is None:
        raise ValueError(f"pass --format, or end the output's name in one of {', '.join(FORMATS)}")
    estimator = load(arguments.model, mmap=True)
    if form == "onnx":
        options = {"target_opset": arguments.opset, "named_inputs": arguments.named_inputs}
        content = to_onnx(estimator, gaps=arguments.gaps, **options).SerializeToString()
    elif form in ("lightgbm", "xgboost"):
        content = lightgbm_text(estimator).encode() if form == "lightgbm" else as_json(xgboost_document(estimator))
    else:
        model = to_treelite(estimator, gaps=arguments.gaps)
        content = _zipped_source(model) if form == "c" else model.serialize_bytes()
    with replacing(arguments.output) as file:
        file.write(content)
    schema = estimator._model.schema
    findings: dict[str, Any] = {
        "saved": arguments.output,
        "format": form,
        "inputs": [*map(schema.name_of, range(schema.n_features))],
    }
    if arguments.json:
        findings["categories"] = {schema.name_of(j): labels for j, labels in schema.categories.items()}
    print(as_text(findings, arguments.json), end="")
