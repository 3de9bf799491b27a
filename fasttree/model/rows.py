"""A model for callers that have one number per column: compiled code, other formats, and a single NumPy row."""

from __future__ import annotations

import datetime
import math
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import as_float, kind_of
from ..data.dates import EARLIEST, LATEST, as_seconds, parts_of_date
from ..data.schema import UNKNOWN, Schema
from ..data.sparse import as_starts
from ..data.words import words_of
from ..kernels import rows
from ..kernels.jit import Array, frozen
from ..kernels.nodes import MISSING_BLEND
from ..kernels.predict import single_row
from ..lazy import cached_property
from .predictor import Predictor
from .trees import Trees


class Moment(NamedTuple):
    seconds: float
    has_zone: bool


def _as_moment(cell: Any) -> Moment | None:
    """A date, or its ISO text. None for anything else."""
    if type(cell) is str:
        try:
            cell = datetime.datetime.fromisoformat(cell)
        except ValueError:
            return None
    if isinstance(cell, datetime.date) and cell == cell:
        return Moment(as_float(cell), getattr(cell, "tzinfo", None) is not None)
    return cell if type(cell) is Moment else None


class RowReader:
    """Reads single rows. It remembers the last names and categories, since rows of one table share them.

    If `typed` is given, it reads only rows in which just those columns have a categorical type.
    """

    def __init__(self, names: list[str] | None, typed: frozenset[int] | None = None) -> None:
        self.typed = typed
        self.names = names
        self.known_columns: Any = None
        self.known_labels: dict[int, tuple[Any, list[Any]]] = {}

    def _label(self, j: int, values: Any) -> Any:
        known = self.known_labels.get(j)
        if known is None or known[0] is not values.dtype:
            known = self.known_labels[j] = values.dtype, [*values.categories.tolist(), None]
        return known[1][values.codes[0]]

    def read(self, X: Any) -> list[Any] | None:
        """Read a row of a DataFrame.

        The result is None if its columns differ from those in fit, or if pandas stores them in an unknown way.
        """
        columns, blocks = X.columns, getattr(getattr(X, "_mgr", None), "blocks", None)
        if blocks is None or (columns is not self.known_columns and columns.tolist() != self.names):
            return None
        self.known_columns = columns
        cells: list[Any] = [None] * len(columns)
        typed = set()
        for block in blocks:
            values, places = block.values, block.mgr_locs.as_array.tolist()
            if type(values) is np.ndarray and values.dtype.kind in "fiubO":
                for j, (cell,) in zip(places, values.tolist(), strict=True):
                    cells[j] = cell
            elif values.dtype.name == "category":
                cells[places[0]] = self._label(places[0], values)
                typed.add(places[0])
            elif values.ndim == 1:
                cells[places[0]] = values[0]
            elif values.dtype.kind == "M":
                seconds = as_seconds(values._ndarray[:, 0])
                for j, cell in zip(places, seconds.tolist(), strict=True):
                    cells[j] = Moment(cell, hasattr(values.dtype, "tz"))
            else:
                return None
        return cells if self.typed is None or (typed and typed == self.typed) else None


LINKS = {
    "identity": rows.IDENTITY_LINK,
    "exp": rows.EXP_LINK,
    "logistic": rows.LOGISTIC_LINK,
    "sigmoid": rows.LOGISTIC_LINK,  # a fraction, where "logistic" gives the probabilities of two classes
    "softmax": rows.SOFTMAX_LINK,
    "sorted": rows.SORTED_LINK,  # Quantiles are put in order, so that they never cross.
}
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}


def stand_for_themselves(labels: list[Any]) -> bool:
    return all(
        kind_of(label) in ("number", "boolean") and abs(label) < 2**53 and float(label) == label for label in labels
    )


def category_numbers(schema: Schema, j: int) -> tuple[Array, Array]:
    """The number that stands for each category of a column, and its code.

    Categories that are all numbers stand for themselves; otherwise each one's position stands for it.
    """
    labels = schema.categories[j]
    if schema.has_unknown(j) and stand_for_themselves(labels[:-1]):
        labels = [*labels[:-1], math.floor(max(labels[:-1])) + 1]
    numbers = np.array(labels if stand_for_themselves(labels) else range(len(labels)), np.float64)
    return numbers, np.minimum(np.arange(len(labels)), schema.n_codes(j) - 1)


def gather_arrays(schema: Schema, trees: Trees, base: Array | None, link: str, votes: bool) -> rows.Arrays:
    """The arguments are a `Model`'s."""
    if votes and trees.nodes.gap.max() == MISSING_BLEND:
        raise ValueError("voting='hard' together with missing='fractional' cannot be embedded; use voting='soft'")
    labels = [np.empty((0, 2))]
    for j in sorted(schema.categories):
        pairs = np.column_stack(category_numbers(schema, j))
        labels.append(pairs[pairs[:, rows.NUMBER].argsort()])
    n_labels = np.zeros(schema.n_features, np.int64)
    n_labels[list(schema.categories)] = [*map(len, schema.categories.values())]
    settings = np.zeros(rows.N_SETTINGS, np.int64)
    settings[rows.LINK] = LINKS[link]
    settings[rows.VOTES] = votes
    settings[rows.DIVISOR] = len(trees) if base is None else 1
    base = np.zeros(trees.n_values) if base is None else base
    settings[rows.N_OUTPUTS] = 2 if link == "logistic" and len(base) == 1 else len(base)
    arrays = rows.Arrays(
        **trees.routes._asdict(),
        value=trees.values.table,
        base=base,
        labels=np.concatenate(labels),
        label_starts=as_starts(n_labels),
        settings=settings,
        value_lines=trees.values.lines,
        share_starts=trees.shares.starts,
        classes=trees.shares.classes,
        shares=trees.shares.shares,
    )
    return rows.Arrays._make(frozen(np.ascontiguousarray(array)) for array in arrays)


class PinnedModel:
    """`address` is valid for as long as this object lives."""

    def __init__(
        self, schema: Schema, arrays: rows.Arrays, has_pairs: bool = False, predictor: Predictor | None = None
    ) -> None:
        self.arrays, self.schema = arrays, schema
        self.predictor = predictor
        self.calls_to_pack = predictor.count_calls_to_pack() if predictor else math.inf
        self.dialect = dialect = schema.dialect
        self.pins = single_row.pin(arrays)
        self.address = self.pins.__array_interface__["data"][0]
        self.reader = RowReader(schema.names, dialect.coded if dialect and dialect.label_lists else None)
        self.shape = (1, schema.n_columns)
        self.out_shape = (1, len(arrays.base) * (1 + has_pairs))
        self.is_rich = bool(schema.derived) or not set(schema.kinds) <= {"number", "category"}
        self.dates = [j for j, kind in enumerate(schema.kinds) if kind == "date"]
        self.is_readable = set(schema.kinds) <= {"number", "category", "date", "text"}
        self.takes_numbers = not self.is_rich and all(map(stand_for_themselves, schema.categories.values()))
        self.lookups = [
            (j, dict(zip(labels, category_numbers(schema, j)[0].tolist(), strict=True)))
            for j, labels in schema.categories.items()
        ]
        self.by_label = dict(self.lookups)
        # An unknown label of its column's own type needs no further check.
        self.label_types = {j: {str, int} & {*map(type, labels)} for j, labels in schema.categories.items()}
        takes_records = not (dialect and (dialect.garbled or (dialect.label_lists and not dialect.coded)))
        self.record_keys = schema.names if takes_records else None
        self.numbers = {j: category_numbers(schema, j)[0].tolist() for j in (dialect.coded if dialect else ())}

    def predict(self, X: Any) -> tuple[Array, int] | None:
        """The outputs of one row of an array or a DataFrame, and the place of the largest.

        None if the row needs the full checks.
        """
        if X.shape != self.shape:
            return None
        if type(X) is not np.ndarray and self.dialect and self.dialect.garbled:
            return None
        if type(X) is not np.ndarray:
            cells = self._encode(self.reader.read(X))
        elif self.dialect and (self.lookups or X.dtype.kind != "f"):
            cells = self._decode(X.tolist()[0]) if X.dtype.kind == "f" and not self.is_rich else None
        elif X.dtype.kind in "fiu" and self.takes_numbers:
            cells = X.astype(np.float64, "C")
        else:
            cells = self._encode(X.tolist()[0] if X.dtype.kind == "O" else None)
        return self._predict(cells)

    def predict_record(self, record: dict[Any, Any]) -> tuple[Array, int] | None:
        """As `predict`, for a dict."""
        if self.record_keys is None:
            return None
        try:
            cells = [record[name] for name in self.record_keys]
        except KeyError:
            return None
        return self._predict(self._encode(cells))

    def _predict(self, cells: Array | None) -> tuple[Array, int] | None:
        if cells is None:
            return None
        out = np.empty(self.out_shape)
        self.calls_to_pack -= 1
        if self.calls_to_pack >= 0 or self._add_packed is None:
            return out, single_row.predict_pinned(self.address, cells, False, out)
        row, sums = cells[0], self.arrays.base[None].copy()
        for j, codes in self._codes:
            row[j] = codes.get(row.item(j), math.nan)
        self._add_packed(cells, sums)
        return out, single_row.predict_pinned(self.address, sums, True, out)

    @cached_property
    def _add_packed(self) -> Any:
        return self.predictor and self.predictor.row_adder()

    @cached_property
    def _codes(self) -> list[tuple[int, dict[float, float]]]:
        """For each categorical column, the code of each number that stands for a category."""
        pairs = ((j, *category_numbers(self.schema, j)) for j in self.schema.categories)
        return [(j, dict(zip(numbers.tolist(), (1.0 * codes).tolist(), strict=True))) for j, numbers, codes in pairs]

    def _decode(self, cells: list[float]) -> Array | None:
        """Translate a row of another library's codes into ours."""
        for j, lookup in self.lookups:
            code = int(cells[j]) if math.isfinite(cells[j]) else -1
            if j in self.numbers:
                cells[j] = self.numbers[j][code] if 0 <= code < len(lookup) else math.nan
            elif code in lookup or math.isnan(cells[j]):
                cells[j] = lookup.get(code, math.nan)
            else:
                return None
        return np.array([cells])

    def _derive(self, cells: list[Any], row: Array) -> bool:
        """Write the derived features, and turn dates and free text into numbers. False if they have other types."""
        schema = self.schema
        for j in self.dates:
            if cells[j] is not None:
                moment = _as_moment(cells[j])
                if moment is None or moment.has_zone != bool(schema.zones.get(j)):
                    return False
                cells[j] = moment.seconds
        for j, features in schema.parts.items():
            if schema.kinds[j] == "date":
                is_missing = cells[j] is None or math.isnan(cells[j])
                if not (is_missing or EARLIEST < cells[j] < LATEST):
                    return False
                found = {} if is_missing else parts_of_date(cells[j], schema.zones[j])
                for part, k in features.items():
                    row[k] = found.get(part, math.nan)
            elif type(cells[j]) is str:
                words = words_of(cells[j])
                for word in features.keys() & words:
                    row[features[word]] = 1
                is_label = schema.kinds[j] == "category"
                cells[j] = len(words) if not is_label else cells[j] if cells[j] in self.by_label[j] else None
            elif cells[j] is not None:
                return False
        return True

    def _encode(self, cells: list[Any] | None) -> Array | None:
        row = np.zeros((1, self.schema.n_features))
        if cells is None or (self.is_rich and not (self.is_readable and self._derive(cells, row[0]))):
            return None
        try:
            for j, lookup in self.lookups:
                cell = cells[j]
                if cell is None or cell != cell:
                    cells[j] = math.nan
                elif cell in lookup or type(cell) not in self.label_types[j]:
                    cells[j] = lookup[cell]
                else:
                    cells[j] = lookup.get(UNKNOWN, math.nan)
        except (KeyError, TypeError, ValueError):
            return None
        if not _PLAIN_NUMBERS.issuperset(map(type, cells)):
            return None
        try:
            row[0, : len(cells)] = cells
        except OverflowError:
            return None
        return row
