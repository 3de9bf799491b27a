"""Reading a file the way that a model's training rows were read."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

from ..optional import need
from .cells import Cells, kind_of_labels
from .source import Source, arrow, compute


class Inputs:
    def __init__(self, estimator: Any, arguments: argparse.Namespace) -> None:
        schema, self.notes = estimator._model.schema, estimator._model.records.get("command_line", {})
        self.source, self.has_names = Source(arguments), schema.names is not None
        self.cells, self.names = (
            Cells(self.source, arguments, self.notes.get("gaps")),
            [*map(schema.name_of, range(schema.n_features))],
        )
        self.kinds = [
            kind_of_labels(schema.categories[j]) if j in schema.categories else kind
            for j, kind in enumerate(schema.kinds)
        ]
        self.kinds = [kind.replace("duration", "typed") for kind in self.kinds]
        if not self.has_names and not set(self.names) <= set(self.source.names):
            raise ValueError(
                f"the model was fitted without column names, so the header must have x0 to {self.names[-1]}"
            )
        self.places = [self.source.find(name, "the model needs") for name in self.names]
        self.known = {
            j: arrow.array(x, arrow.string()) for j, x in schema.categories.items() if {*map(type, x)} == {str}
        }

    def _warn_of_unknown(self, X: list[Any]) -> None:
        for j, labels in list(self.known.items()):
            if len(unknown := X[j].filter(compute.invert(compute.is_in(X[j], labels))).drop_null()):
                example = f"{unknown[0].as_py()!r} in column {self.names[j]!r}"
                warnings.warn(f"{example} is new since fit; unknown categories count as gaps", stacklevel=1)
                del self.known[j]

    def batches(self, also_numeric: int | None = None) -> Iterator[tuple[Any, list[Any], int]]:
        """X, all of the file's columns as they stand, and the rows before them."""
        numeric, first_row = [j for j, kind in zip(self.places, self.kinds, strict=True) if kind == "number"], 0
        numeric += [] if also_numeric is None else [also_numeric]
        with need("tqdm", "cli").tqdm(unit=" rows", unit_scale=True, disable=None, delay=1, leave=False) as bar:
            for columns in self.source.batches():
                self.cells.settle_decimal({self.source.names[j]: columns[j] for j in numeric})
                parts = zip(self.names, self.places, self.kinds, strict=True)
                X = [self.cells.convert(name, columns[j], kind, first_row) for name, j, kind in parts]
                self._warn_of_unknown(X)
                yield arrow.table(X, self.names), columns, first_row
                first_row += len(columns[0])
                bar.update(len(columns[0]))
