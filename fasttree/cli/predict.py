"""`fasttree predict`."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..data.archive import replacing
from ..data.folder import ARROW_SUFFIXES, PARQUET_SUFFIXES
from ..data.frames import decoded
from ..estimators.base import predict_outputs
from ..estimators.isolation import label_scores
from ..estimators.loading import load
from ..lazy import need
from ..model.outputs import label_outputs
from .arguments import is_svmlight
from .inputs import Inputs, read_svmlight
from .metadata_columns import MetadataColumns
from .report import as_json, check_output
from .source import arrow, compute, is_text

UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".ods", ".orc", ".avro", ".zip", ".bz2", ".xz", ".zst", ".pkl", ".npy", ".h5")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]?[\d.,]+([eE][+-]?\d+)?$"


def _as_text_in_spreadsheets(column: Any) -> Any:
    """An apostrophe in front keeps a cell from running as a formula."""
    column = decoded(column)
    if "binary" in str(column.type):
        texts = [None if x is None else x.decode(errors="backslashreplace") for x in column.to_pylist()]
        column = arrow.array(texts, arrow.string())
    elif isinstance(column.type, arrow.BaseExtensionType):
        column = arrow.array([None if x is None else str(x) for x in column.to_pylist()], arrow.string())
    if not is_text(column):
        return column
    is_formula, is_number = (compute.match_substring_regex(column, pattern) for pattern in (_FORMULA, _SIGNED_NUMBER))
    return compute.if_else(
        compute.and_not(is_formula, is_number), compute.utf8_replace_slice(column, 0, 0, "'"), column
    )


@contextlib.contextmanager
def _writer(arguments: argparse.Namespace) -> Iterator[Callable[[Any], None]]:
    name = (arguments.output or "").lower()
    writers: list[Any] = []
    with contextlib.ExitStack() as files:
        file: Any = files.enter_context(replacing(arguments.output)) if name else sys.stdout.buffer
        file = files.enter_context(gzip.GzipFile("", "wb", 6, file)) if name.endswith(".gz") else file
        separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        n_written = 0

        def write(table: Any) -> None:
            nonlocal n_written
            if name.endswith(PARQUET_SUFFIXES):
                if not writers:
                    writers.append(
                        files.enter_context(need("pyarrow.parquet", "cli").ParquetWriter(file, table.schema))
                    )
                writers[0].write_table(table)
            elif name.endswith(ARROW_SUFFIXES):  # That format allows a column only one dictionary.
                table = arrow.table([*map(decoded, table.columns)], table.column_names)
                if not writers:
                    writers.append(files.enter_context(arrow.ipc.new_file(file, table.schema)))
                writers[0].write_table(table)
            elif arguments.json or name.removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson")):
                file.writelines(as_json(row).encode() + b"\n" for row in table.to_pylist())
            else:
                csv = need("pyarrow.csv", "cli")
                names = _as_text_in_spreadsheets(arrow.array(table.column_names))
                table = arrow.table([*map(_as_text_in_spreadsheets, table.columns)], names.to_pylist())
                csv.write_csv(table, file, csv.WriteOptions(include_header=not n_written, delimiter=separator))
            n_written += 1

        yield write


def _predictions(estimator: Any, outputs: Any, with_probabilities: bool) -> dict[str, Any]:
    if estimator._estimator_type == "outlier_detector":
        return {"prediction": label_scores(-outputs[:, 0] - estimator.offset_), "anomaly_score": outputs[:, 0]}
    classes = estimator._model.classes
    try:
        kind = None if classes is None else arrow.array(classes).type
    except (arrow.ArrowException, OverflowError):  # Labels of mixed types, or of one that Arrow lacks.
        classes = np.array([*map(str, classes)])
        kind = arrow.string()
    found = {"prediction": arrow.array(label_outputs(outputs, classes), kind)}
    if with_probabilities:
        found |= {f"proba_{label}": column for label, column in zip(classes, outputs.T, strict=True)}
    return found


def _bounds(estimator: Any, X: Any, offsets: Any, coverage: float | None) -> dict[str, Any]:
    if coverage is None:
        return {}
    bounds = np.empty((0, 2)) if X is None else estimator.predict_interval(X, coverage, base_margin=offsets)
    return {"lower": bounds[:, 0], "upper": bounds[:, 1]}


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.data, arguments.model)
    zipped = tuple(f"{suffix}.gz" for suffix in (*ARROW_SUFFIXES, *PARQUET_SUFFIXES, *UNWRITTEN_SUFFIXES))
    if (arguments.output or "").lower().endswith(UNWRITTEN_SUFFIXES + zipped):
        raise ValueError(f"cannot write {arguments.output}; choose .csv, .tsv, .gz, .jsonl, .parquet or .feather")
    estimator = load(arguments.model, mmap=True)
    if estimator.n_outputs_ > 1:
        raise ValueError("the command line does not support models with several outputs")
    if arguments.proba and estimator._model.classes is None:
        raise ValueError(f"--proba needs a classifier, but {arguments.model} is a {type(estimator).__name__}")
    if arguments.interval is not None and "error_ratios" not in estimator._model.records:
        raise ValueError("--interval needs a model from --model auto --set intervals=True")
    if is_svmlight(arguments.data):
        X = read_svmlight(arguments, estimator).X
        found = _predictions(estimator, predict_outputs(estimator, X), arguments.proba)
        with _writer(arguments) as write:
            write(arrow.table(found | _bounds(estimator, X, None, arguments.interval)))
        return
    inputs = Inputs(estimator, arguments)
    is_empty = True
    kept = {name: inputs.source.find(name, "--keep names") for name in arguments.keep}
    blank = _predictions(estimator, np.empty((0, len(getattr(estimator, "classes_", "1")))), arguments.proba)
    blank |= _bounds(estimator, None, None, arguments.interval)
    if clash := kept.keys() & blank.keys():
        raise ValueError(f"--keep {clash.pop()!r} has the name of an output column")
    with _writer(arguments) as write:
        for X, converted, columns in inputs.batches(kept=kept.values()):
            companions = MetadataColumns.read(inputs.companions, converted)
            found = _predictions(estimator, companions.outputs(estimator, X), arguments.proba)
            found |= _bounds(estimator, X, companions.offset, arguments.interval)
            is_empty = False
            write(arrow.table({name: columns[j] for name, j in kept.items()} | found))
        if is_empty:
            write(arrow.table(dict.fromkeys(kept, arrow.array([], arrow.string())) | blank))
