"""The rows that `fasttree fit` learns from: a table in memory, or for large Parquet or Arrow data its bins on disk."""

from __future__ import annotations

import argparse
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.bins_file import scratch_folder
from ..data.dataset import BinnedDataset
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .cells import Cells
from .companions import KINDS, Companions
from .source import Source, arrow, compute, is_text, plain

FEWEST_SUMMED_ROWS = 10
MOST_HELD_CELLS = 10_000_000  # A larger table is streamed, if its format and the learner allow.
STREAMED_MODELS = ("forest", "extra-trees", "boosting", "auto")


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
    """Those that have a target. `times` is the column of `--holdout-by`, as numbers."""

    def __init__(self, arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
        self.source = source = Source(arguments)
        self.cells = Cells(source, arguments)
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
        self.companions = Companions.read(self.named, known)
        self.times = self._as_times(time, known[time]) if time else None
        self.y = known[self.target].to_numpy() if self.target else np.zeros(len(known))
        if self.target and arrow.types.is_decimal(known[self.target].type):
            self.y = np.array([*map(int, self.y)], object)
        if streams:
            del known
            self.X = self._stream(arguments.output, max_bins, settings)
        else:
            _warn_of_totals(known)
            self.X = known.select(self.features)

    def _choose_kinds(self, arguments: argparse.Namespace) -> dict[str, str | None]:
        """Of the columns that are used. A column without a name is a row index or a trailing separator."""
        source, target = self.source, self.source.names.index(self.target) if self.target else None
        dropped, forced = (_find_all(source, getattr(arguments, flag), f"--{flag}") for flag in ("drop", "categorical"))
        if target in dropped:
            raise ValueError(f"--drop names the target {self.target!r}")
        dropped |= {source.find(name, "is its index") for name in source.index} - forced - {target}
        kinds = {
            name: "text" if j in forced else None for j, name in enumerate(source.names) if name and j not in dropped
        }
        return kinds | {name: KINDS[flag] for flag, name in self.named.items()}

    def _tables(self, names: list[str], streams: Any) -> Iterator[Any]:
        """The converted columns. Text is converted in one piece, since all of it decides what a column holds."""
        source, self.n_read, self.n_missing = self.source, 0, Counter()
        batches = (
            (dict(zip(names, table.columns, strict=True)) for table in source.folder.batches(names))
            if streams and source.folder
            else [{name: x for name, x in zip(source.names, source.whole(), strict=True) if name in names}]
        )
        for columns in batches:
            if source.folder and self.target:
                columns[self.target] = plain(columns[self.target])
            table = arrow.table(self.cells.read(columns, {name: self.kinds.get(name) for name in names}, self.n_read))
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
                **{name: settings[name] for name in ("categorical_features", "n_jobs") if name in settings},
            )

    def _as_times(self, name: str, column: Any) -> Array:
        if is_text(column := plain(column)):
            column = self.cells.read({name: column}, {name: "date"})[name]
        times = column.to_numpy()
        if times.dtype.kind not in "iufMm" or column.null_count or (times != times).any():
            raise ValueError(f"--holdout-by needs a date or a number in every row, unlike column {name!r}")
        return times
