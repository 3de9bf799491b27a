"""Reading a file the way that a model's training rows were read."""

from __future__ import annotations

import argparse
import contextlib
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..data.schema import Schema
from ..kernels.jit import Array
from ..lazy import need
from .cells import CellParser, kind_of_labels
from .metadata_columns import KINDS, MetadataColumns, check_offset
from .source import Source, arrow, compute, is_text

# SVMlight and LibSVM files, which scikit-learn reads. A feature's number is its column, and it is 0 where absent.


COLUMN_FLAGS = ("target", "weight", "offset", "group", "drop", "categorical", "keep")


class SparseFile(NamedTuple):
    X: Any
    y: Array
    companions: MetadataColumns


def read_svmlight(arguments: argparse.Namespace, estimator: Any = None) -> SparseFile:
    """Read an SVMlight file. X gets a fitted estimator's number of columns, since no tree tests any beyond."""
    for flag in COLUMN_FLAGS:
        if getattr(arguments, flag, None):
            raise ValueError(f"--{flag} names a column, but those of an SVMlight file have no names")
    load = need("sklearn.datasets", "sparse").load_svmlight_file
    try:
        X, y, queries = load(Path(arguments.data), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{arguments.data} is no SVMlight file: {error}") from None
    if not len(y) or len(queries) not in (0, len(y)):
        raise ValueError(f"{arguments.data} has {'a qid in only some rows' if len(y) else 'no rows'}")
    if estimator is not None:
        X.resize(len(y), estimator.n_features_in_)
        if "offset" in estimator._model.records.get("command_line", {}):
            raise ValueError("the model was fitted with --offset, and an SVMlight file has no column for it")
    return SparseFile(X, y, MetadataColumns(group=queries if len(queries) else None))


class Inputs:
    def __init__(self, estimator: Any, arguments: argparse.Namespace) -> None:
        schema = estimator._model.schema
        self.notes = estimator._model.records.get("command_line", {})
        of_text = (j for j in range(schema.n_columns) if _kind_to_read(schema, j) == "text")
        self.source = Source(arguments, {schema.name_of(j): arrow.string() for j in of_text})
        self.cells = CellParser(self.source, arguments, self.notes)
        self.names = [*map(schema.name_of, range(schema.n_columns))]
        if schema.names is None and not set(self.names) <= set(self.source.names):
            if not (schema.keys and set(schema.keys) <= set(self.source.names)):
                raise ValueError(
                    f"the model was fitted without column names, so the header must have x0 to {self.names[-1]}"
                )
            self.names = schema.keys
        self.places = {name: self.source.find(name, "the model needs") for name in self.names}
        self.kinds: dict[str, str | None] = {name: _kind_to_read(schema, j) for j, name in enumerate(self.names)}
        flags = [flag for flag in KINDS if hasattr(arguments, flag)]
        named = {flag: getattr(arguments, flag) or self.notes.get(flag) for flag in flags}
        if estimator._estimator_type != "ranker":
            named.pop("group", None)
        elif not named.get("group", True):
            raise ValueError("pass --group, the column of the queries")
        if estimator._estimator_type == "survival" and not named.get("event", True):
            raise ValueError("pass --event, the column that says where an event was seen")
        self.companions = {}
        for flag, name in named.items():
            if name:
                place = self.source.find(name, f"--{flag} names")
                self.companions[flag] = name = self.source.names[place]
                self.places.setdefault(name, place)
                self.kinds.setdefault(name, KINDS[flag])
        check_offset(estimator, self.companions)
        self.known = {
            self.names[j]: arrow.array(labels, arrow.large_string())
            for j, labels in schema.categories.items()
            if {*map(type, labels)} == {str} and j not in schema.empty and j not in schema.parts
        }
        self.others = {  # labels such as UUIDs, of which a text file has the spellings
            self.names[j]: labels
            for j, labels in schema.without_unknown().categories.items()
            if self.kinds[self.names[j]] == "typed" and j not in schema.empty
        }

    def _match_spellings(self, X: dict[str, Any]) -> None:
        for name, labels in self.others.items():
            if is_text(X[name]):
                texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels]
                with contextlib.suppress(arrow.ArrowException):
                    X[name] = arrow.array(labels).take(compute.index_in(X[name], arrow.array(texts, X[name].type)))

    def _warn_of_unknown(self, X: dict[str, Any]) -> None:
        for name, labels in list(self.known.items()):
            if len(unknown := X[name].filter(compute.invert(compute.is_in(X[name], labels))).drop_null()):
                example = f"{unknown[0].as_py()!r} in column {name!r}"
                warnings.warn(f"{example} is new since fit; unknown categories count as missing", stacklevel=1)
                del self.known[name]

    def batches(
        self, target: tuple[int, str] | None = None, kept: Iterable[int] = ()
    ) -> Iterator[tuple[Any, Any, list[Any]]]:
        """X, the converted columns by name (with the target, given its place and kind), and the `kept` by place."""
        places = dict(self.places)
        kinds = dict(self.kinds)
        first_row = 0
        if target:
            target_name = self.source.names[target[0]]
            places[target_name], kinds[target_name] = target
        with need("tqdm", "cli").tqdm(unit=" rows", unit_scale=True, disable=None, delay=1, leave=False) as bar:
            for columns in self.source.batches([*places.values(), *kept]):
                found = self.cells.read({name: columns[j] for name, j in places.items()}, kinds, first_row)
                self._warn_of_unknown(found)
                self._match_spellings(found)
                X = arrow.table([found[name] for name in self.names], self.names)
                yield X, found, columns
                first_row += len(X)
                bar.update(len(X))
        if self.source.n_blank_rows:
            warnings.warn(f"{self.source.n_blank_rows} rows of nothing but separators were left out", stacklevel=1)


def _kind_to_read(schema: Schema, j: int) -> str:
    if j in schema.empty or schema.kinds[j] == "duration":
        return "typed"
    labels = schema.categories.get(j, schema.levels.get(j))
    return schema.kinds[j] if labels is None else kind_of_labels(labels)
