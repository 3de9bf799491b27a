"""What a model knows of its columns, and how later input is matched to it."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from ..lazy import cached_property
from ..notices import warn
from .archive import from_plain, require, to_plain
from .columns import (
    Column,
    Labels,
    SparseNumbers,
    as_float,
    as_labels,
    as_numbers,
    first_row,
    in_order,
    is_all_missing,
    kind_of,
)
from .dates import PARTS, check_zones, date_parts
from .dialects import LIBRARIES, Dialect
from .frames import Frame, column_title, find_order, is_sparse, spell_key
from .sparse import SparseMatrix
from .tables import ColumnTable, MatrixTable, SparseTable, Table, float_type, sparse_table, with_sparse_columns
from .words import find_words

MAX_CATEGORIES = 65_535  # in exact mode; a binned fit takes any number
FEWEST_SUSPECT_ROWS = 20
FEWEST_IDENTIFIERS = 33  # A column with fewer categories holds no identifiers, whose new values are ordinary.
# As the last category of a column, it stands for every label that the others lack. Else those count as missing.
UNKNOWN = ("fasttree", "unknown")
_WORDS = {"number": "numbers", "date": "dates", "duration": "durations", "boolean": "booleans", "text": "text"}
_WORDS |= {"time": "times of day"}


@dataclass(frozen=True, eq=False)
class Schema:
    """The features that trees test are the user's columns, and after them those that are `derived`."""

    names: list[str] | None  # of the columns
    kinds: list[str]  # per feature, one of `_KINDS`; "text" stands for its number of words
    categories: dict[int, list[Any]]  # per categorical column, its labels in the order of their codes
    pools: bool = False  # labels from the 255th on share the last code
    keys: list[str] | None = None  # names that were not text, such as years
    empty: frozenset[int] = frozenset()  # the columns that were missing in every training row
    omits_missing: bool = False  # What a SciPy matrix omits is a missing value, as in XGBoost, and not 0.
    ordered: frozenset[int] = frozenset()  # the categorical columns whose codes ascend in meaning
    dialect: Dialect | None = None  # of a model that takes tables as another library does
    declared: frozenset[int] = frozenset()  # the columns whose type listed their labels, even if read as numbers
    zones: dict[int, str] = dataclasses.field(default_factory=dict)  # of the dates; older models lack them
    # The labels of each ordered column that has more of them than bins. A label's position is its number.
    levels: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    derived: tuple[tuple[int, str], ...] = ()  # a column with one of `dates.PARTS`; after those, a column with a word

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles lack the fields that have no default in the class."""
        vars(self).update({"zones": {}, "levels": {}} | state)

    def state(self) -> dict[str, Any]:
        """Plain values, for pickles."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"dialect": self.dialect and tuple(self.dialect)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        return dataclasses.replace(cls(**state), dialect=Dialect(*state["dialect"]) if state.get("dialect") else None)

    @property
    def n_features(self) -> int:
        return len(self.kinds)

    @property
    def n_columns(self) -> int:
        return len(self.kinds) - len(self.derived)

    @property
    def n_words(self) -> int:
        return sum(len(features) for j, features in self.parts.items() if self.kinds[j] != "date")

    @cached_property
    def sources(self) -> Array:
        """(features,): the column that each comes from."""
        return np.append(np.arange(self.n_columns), np.array([j for j, _ in self.derived], np.int64))

    def by_column(self, amounts: Array) -> Array:
        """Add up the features, which are the last axis, by their columns."""
        return amounts @ (self.sources[:, None] == np.arange(self.n_columns)) if self.derived else amounts

    @cached_property
    def parts(self) -> dict[int, dict[str, int]]:
        """By column, the feature of each of its words or of its date's parts."""
        found: dict[int, dict[str, int]] = {}
        for k, (j, part) in enumerate(self.derived, self.n_columns):
            found.setdefault(j, {})[part] = k
        return found | {j: {} for j, kind in enumerate(self.kinds) if kind == "text" and j not in found}

    @cached_property
    def is_plain(self) -> bool:
        """Whether a matrix of numbers needs no encoding."""
        return not (self.categories or self.levels or self.parts)

    def as_numbers(self) -> Schema:
        """The schema for the rows of `embed.encode`, if other libraries could not read the user's table."""
        if set(self.kinds) <= {"number", "category"} and not self.derived:
            return self
        kinds = ["category" if j in self.categories else "number" for j in range(self.n_features)]
        names = None
        if self.names:  # The user may have a column of the name that a derived feature would get.
            derived = map(self.name_of, range(self.n_columns, self.n_features))
            names = self.names + [name + "_" * (name in self.names) for name in derived]
        return Schema(names, kinds, self.categories, self.pools, ordered=self.ordered, dialect=self.dialect)

    @cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        return {
            j: {label: min(code, self.n_codes(j) - 1) for code, label in enumerate(labels)}
            for j, labels in self.categories.items()
        } | {j: {label: code for code, label in enumerate(labels)} for j, labels in self.levels.items()}

    def name_of(self, j: int) -> str:
        if j >= self.n_columns:
            source, part = self.derived[j - self.n_columns]
            return f"{self.name_of(source)}__{part}"
        return self.names[j] if self.names else f"x{j}"

    def select(self, features: list[int]) -> Schema:
        """The schema of some columns and of their derived features, all in ascending order."""
        places, columns = {j: k for k, j in enumerate(features)}, [j for j in features if j < self.n_columns]
        changed: dict[str, Any] = {"kinds": [self.kinds[j] for j in features]}
        for name in "names", "keys":
            changed[name] = getattr(self, name) and [getattr(self, name)[j] for j in columns]
        for name in "categories", "zones", "levels":
            changed[name] = {places[j]: x for j, x in getattr(self, name).items() if j in places}
        for name in "empty", "ordered", "declared":
            changed[name] = frozenset(places[j] for j in getattr(self, name) if j in places)
        return dataclasses.replace(
            self, **changed, derived=tuple((places[j], x) for j, x in self.derived if j in places)
        )

    def is_like(self, other: Schema) -> bool:
        mine, theirs = (
            (
                s.names,
                s.kinds,
                s.categories,
                [*map(s.n_codes, s.categories)],
                s.levels,
                s.derived,
                s.derived and s.zones,
            )
            for s in (self.without_unknown(), other.without_unknown())
        )
        return mine == theirs and not find_order(self.keys, other.keys)

    def n_codes(self, j: int) -> int:
        """How many codes a column has; 0 unless it is categorical."""
        n_labels = len(self.categories.get(j, ()))
        return min(n_labels, MAX_BINS) if self.pools else n_labels

    @property
    def wide_columns(self) -> list[int]:
        """The categorical columns that have more codes than bins."""
        return [j for j in self.categories if self.n_codes(j) > MAX_BINS]

    def has_unknown(self, j: int) -> bool:
        labels = self.categories[j]
        return bool(labels) and type(labels[-1]) is tuple and labels[-1] == UNKNOWN

    def without_unknown(self) -> Schema:
        """The schema in which every unknown label counts as missing."""
        categories = {j: labels[:-1] if self.has_unknown(j) else labels for j, labels in self.categories.items()}
        return dataclasses.replace(self, categories=categories)

    def unpooled(self) -> Schema:
        """The schema with a code for every label."""
        loses_labels = any(len(labels) > self.n_codes(j) for j, labels in self.categories.items())
        return dataclasses.replace(self, pools=False) if loses_labels else self

    @cached_property
    def code_counts(self) -> Array:
        """(features,): `n_codes` of each column."""
        counts = np.zeros(self.n_features, np.int64)
        counts[list(self.categories)] = [*map(self.n_codes, self.categories)]
        return counts

    def labels_of(self, j: int, code: int) -> list[Any]:
        return self.categories[j][code : None if code == self.n_codes(j) - 1 else code + 1]

    def encode(self, frame: Frame, owner: str = "the model") -> Table:
        """The frame's columns in this schema's order, with its categories' codes."""
        order = self._match(frame, owner)
        frame = self.dialect.rounded(frame) if self.dialect else frame
        if frame.matrix is not None and order != range(self.n_columns):  # a matrix with names
            frame, order = frame._replace(matrix=frame.matrix[:, order]), range(self.n_columns)
        if isinstance(frame.matrix, np.ndarray) and self.is_plain:
            return MatrixTable(frame.matrix)
        read = self._reader(frame, order)
        if is_sparse(frame.matrix) and not (self.levels or self.parts):
            return self._encode_sparse(frame.matrix, read)
        encoded: list[tuple[Any, Array | None]] = []
        for j in range(self.n_columns):
            try:
                encoded.append(self._encode_column(j, read(j)))
            except (ValueError, TypeError):
                if j not in self.empty:  # No tree tests an empty column, so it may hold anything.
                    raise
                encoded.append((np.full(frame.shape[0], np.nan, np.float32), None))
        words = []
        for j, features in self.parts.items():
            if self.kinds[j] == "date":
                found = date_parts(encoded[j][0], self.zones[j])
                encoded += [(found[part], None) for part in features]
            else:
                sizes, lines = find_words(as_labels(read(j), column_title(self.names, j)), features)
                encoded[j] = (sizes, None) if self.kinds[j] == "text" else encoded[j]
                words.append(lines)
        table: Table
        if any(isinstance(values, SparseNumbers) for values, _ in encoded):
            table = sparse_table([x if lookup is None else lookup.take(x) for x, lookup in encoded], frame.shape[0])
        else:
            table = ColumnTable([values for values, _ in encoded], [lookup for _, lookup in encoded])
        return with_sparse_columns(table, words, self.n_features) if words else table

    def _encode_sparse(self, X: Any, read: Callable[[int], Column]) -> Table:
        """In a categorical column, an omitted cell has the category 0."""
        dtype = np.dtype(np.float64) if self.wide_columns else float_type(X.dtype)
        matrix = SparseMatrix.from_scipy(X, dtype, np.nan if self.omits_missing else 0.0)
        if not self.categories:
            return SparseTable(matrix, X.dtype in (np.uint8, bool) and not self.omits_missing)
        (starts, columns, cells), fills = matrix.rows, matrix.fills.copy()
        cells = cells.copy()
        for j in self.categories:
            codes, lookup = self._encode_column(j, read(j))
            entries = np.flatnonzero(columns == j)
            cells[entries] = np.take(lookup, np.take(codes, starts.searchsorted(entries, "right") - 1))  # type: ignore
            unknown = self.n_codes(j) - 1 if self.has_unknown(j) else np.nan
            fills[j] = np.nan if self.omits_missing else self._codes[j].get(0, unknown)
        return SparseTable(SparseMatrix(matrix.rows._replace(cells=cells), fills))

    def _reader(self, frame: Frame, order: Sequence[int]) -> Callable[[int], Column]:
        return self.dialect.reader(frame, order, self.categories) if self.dialect else lambda j: frame.column(order[j])

    def texts_of(self, frame: Frame) -> dict[int, Labels]:
        """The frame's columns that give their words."""
        read = self._reader(frame, self._match(frame, "the model"))
        return {j: as_labels(read(j), column_title(self.names, j)) for j in self.parts if self.kinds[j] != "date"}

    def warn_of_new_labels(self, frame: Frame) -> None:
        """Warn of categories that a model lacks, if it is to grow further on this frame."""
        read = self._reader(frame, self._match(frame, "the model"))
        for j, codes in ((j, codes) for j, codes in self._codes.items() if j not in self.parts):
            counts = count_labels(as_labels(read(j), title := column_title(self.names, j)), frame.is_counted)
            if new := [label for label, count in counts.items() if count and label not in codes]:
                message = (
                    f"{title} has categories that the model to continue lacks, which count as missing: {_list(new)}"
                )
                warn(f"{message}. A categorical type can list them from the first fit on.")

    def after_training_on(self, table: Table) -> Schema:
        """The schema of a model that grows further on this table, whose values may fill an empty column."""
        still_empty = frozenset(j for j in self.empty if np.isnan(table.column(j)).all())
        return self if still_empty == self.empty else dataclasses.replace(self, empty=still_empty)

    def _match(self, frame: Frame, owner: str) -> list[int] | range:
        if order := find_order(self.names or self.keys, frame.names or frame.keys):
            return order
        if self.names and frame.names and self.names not in (frame.names, _as_in_lightgbm(frame.names)):
            given, known = set(frame.names), set(self.names)
            absent = [name for name in self.names if name not in given]
            unknown = [name for name in frame.names if name not in known]
            lists = {"missing": absent, "unseen in fit": unknown}
            faults = [f"{words}: {_list(names)}" for words, names in lists.items() if names]
            raise ValueError(f"the columns of X differ from those in fit; {'; '.join(faults)}")
        if frame.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {owner} is expecting {self.n_columns} features as input"
            )
        return range(self.n_columns)

    def _encode_column(self, j: int, column: Column) -> tuple[Array | SparseNumbers, Array | None]:
        title = column_title(self.names, j)
        kind = self.kinds[j]
        if kind == "text":
            if not isinstance(column, Labels) and not is_all_missing(column):
                raise ValueError(f"{title} held text in fit but holds {_WORDS[column.kind]} now")
            return np.empty(0), None
        if kind in ("category", "level"):
            codes, has_unknown = self._codes[j], kind == "category" and self.has_unknown(j)
            if not isinstance(column, Labels) and column.kind in ("date", "duration") and not column.exact:
                codes = {as_float(x) if kind_of(x) == column.kind else x: code for x, code in codes.items()}
            column = _as_known_uuids(as_labels(column, title), next(iter(codes), None))
            code_type = np.float32 if len(codes) <= 2**24 else np.float64
            lookup = np.array([codes.get(label, np.nan) for label in column.labels] + [np.nan], code_type)
            is_unknown = np.isnan(lookup[:-1])
            if is_unknown.all():
                _check_same_kinds(title, [*codes][: -1 if has_unknown else None], column)
            if j not in self.parts and len(codes) > has_unknown and is_unknown.any():
                _warn_of_unknown(title, codes, column, is_unknown)
            if has_unknown:
                lookup[:-1][np.isnan(lookup[:-1])] = self.n_codes(j) - 1
            return column.codes, lookup
        if isinstance(column, SparseNumbers) and kind == "number":
            return column, None
        if isinstance(column, Labels) and is_all_missing(column):
            return np.full(len(column.codes), np.nan, np.float32), None
        found = as_numbers(column, title) if isinstance(column, Labels) else column
        if found is None:
            assert isinstance(column, Labels)
            where = first_row(column, "text")
            now = f"text now, first in {where}" if where else "mixed types now"
            raise ValueError(f"{title} was {'numeric' if kind == 'number' else _WORDS[kind]} in fit but holds {now}")
        if found.kind != kind and not np.isnan(found.values).all():
            raise ValueError(f"{title} held {_WORDS[kind]} in fit but holds {_WORDS[found.kind]} now")
        if j in self.zones and found.zone != self.zones[j] and not np.isnan(found.values).all():
            check_zones(title, self.zones[j], found.zone, "in fit")
        return found.values, None


def _as_in_lightgbm(names: list[str]) -> list[str]:
    """An imported model knows its columns only in this spelling."""
    return [name.replace(" ", "_") for name in names]


def _list(names: list[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _as_known_uuids(column: Labels, known: Any) -> Labels:
    """polars reads a UUID as its 16 bytes, where pandas and Arrow keep its type."""
    types = type(known), type(next(iter(column.labels), None))
    if types == (bytes, uuid.UUID):
        return column._replace(labels=[getattr(label, "bytes", label) for label in column.labels])
    if types == (uuid.UUID, bytes) and all(type(label) is bytes and len(label) == 16 for label in column.labels):
        return column._replace(labels=[uuid.UUID(bytes=label) for label in column.labels])
    return column


def _check_same_kinds(title: str, known: list[Any], column: Labels) -> None:
    """Labels of another type would all count as unknown, and give a silently wrong prediction."""
    before, now = ({kind_of(label) for label in labels} for labels in (known, column.labels))
    if before and now and not before & now and (where := first_row(column, min(now))):
        raise ValueError(
            f"{title} had {_WORDS[min(before)]} such as {known[0]!r} for categories in fit but holds "
            f"{_WORDS[min(now)]} now, first in {where}"
        )


def _warn_of_unknown(title: str, known: Collection[Any], column: Labels, is_unknown: Array) -> None:
    """Warn if most values are labels that the fit lacked, unless they are few, or identifiers that do not repeat."""
    counts = np.bincount(column.codes.astype(np.intp) + 1, minlength=len(column.labels) + 1)[1:]
    new = counts * is_unknown
    are_identifiers = len(known) >= FEWEST_IDENTIFIERS and new.sum() < 2 * np.count_nonzero(new)
    if counts.sum() >= FEWEST_SUSPECT_ROWS and 2 * new.sum() > counts.sum() and not are_identifiers:
        commonest = [column.labels[k] for k in np.argsort(-new, kind="stable")[:3] if new[k]]
        warn(
            f"{title} has unknown categories in {new.sum() / counts.sum():.0%} of its values, such as "
            f"{_list(commonest)}, where the fit had {next(iter(known))!r}; they count as missing"
        )


def find_column(names: list[str] | None, n_features: int, item: Any, parameter: str) -> int:
    """The position of a column that a parameter gives by name or by index."""
    if isinstance(item, str) and names and item in names:
        return names.index(item)
    if isinstance(item, numbers.Integral) and -n_features <= int(item) < n_features:
        return int(item) % n_features
    if names and spell_key(item) in names:
        return names.index(spell_key(item))
    raise ValueError(f"{parameter} names {item!r}, which is not among the {n_features} columns of X")


def chosen_columns(frame: Frame, choice: Any) -> set[int]:
    n_features = frame.shape[1]
    if isinstance(choice, str) or choice is None:
        return set(range(n_features)) if choice == "all" else set()
    items = list(choice)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_features:
            raise ValueError(f"categorical_features is a mask of {len(items)} entries, but X has {n_features} columns")
        return {j for j, is_chosen in enumerate(items) if is_chosen}
    return {find_column(frame.names or frame.keys, n_features, item, "categorical_features") for item in items}


def count_labels(column: Labels, is_counted: Array | None = None) -> dict[Any, int]:
    """A label that occurs only in rows that are not counted is left out, unless the column's type lists it."""
    if is_counted is not None:
        before, now = count_labels(column), count_labels(column._replace(codes=column.codes[is_counted]))
        return {label: count for label, count in now.items() if count or column.is_declared or not before[label]}
    counts = np.bincount(column.codes.astype(np.intp) + 1, minlength=len(column.labels) + 1)[1:]
    return dict(zip(column.labels, counts.tolist(), strict=True))


def arrange_categories(labels: list[Any], count: Callable[[], dict[Any, int]], title: str, pools: bool) -> list[Any]:
    """The labels in the order of their codes: as given, but with the rare ones last if those are pooled."""
    if not pools and len(labels) > MAX_CATEGORIES:
        raise ValueError(
            f"{title} has {len(labels):,} categories, and exact splitting takes {MAX_CATEGORIES:,} at most. "
            "Drop the column, or use max_bins=255, which takes any number."
        )
    if pools and len(labels) > MAX_BINS:
        counts = count()
        common = set(sorted(labels, key=lambda label: -counts[label])[: MAX_BINS - 1])
        return sorted(labels, key=lambda label: label not in common)
    return labels


def _learn_categories(column: Labels, is_counted: Array | None, title: str, pools: bool) -> list[Any]:
    count = functools.cache(lambda: count_labels(column, is_counted))
    labels = column.labels if is_counted is None else list(count())
    return arrange_categories(labels if column.is_declared else in_order(labels), count, title, pools)


def _has_order(column: Column) -> bool:
    if not isinstance(column, Labels) or not column.labels:
        return False
    return column.is_ordered or (not column.is_declared and all(isinstance(label, bool) for label in column.labels))


def learn_schema(frame: Frame, categorical_features: Any, pools: bool) -> Schema:
    """Text is always categorical. Other labelled columns are under "auto", and numbers only when chosen.

    Booleans and ordered categoricals keep their order, unless they are chosen by name.
    """
    chosen = chosen_columns(frame, categorical_features)
    is_auto = isinstance(categorical_features, str)
    kinds = ["number"] * frame.shape[1]
    categories, ordered, declared, levels = {}, set(), set(), {}
    zones: dict[int, str] = {}
    for j in range(frame.shape[1]) if frame.matrix is None else sorted(chosen):
        column = frame.column(j)
        title = column_title(frame.names, j)
        declared |= {j} if isinstance(column, Labels) and column.is_declared else set()
        if isinstance(column, Labels) and j not in chosen:
            if not column.is_declared and first_row(column, "number") and (where := first_row(column, "text")):
                raise ValueError(
                    f"{title} mixes numbers with text, first in {where}. Write a missing value as None or NaN, "
                    "or name the column in categorical_features."
                )
            column = column if is_auto else as_numbers(column, title) or column
        if isinstance(column, Labels) and column.is_ordered and len(column.labels) > MAX_BINS and j not in chosen:
            kinds[j], levels[j] = "level", column.labels
        elif isinstance(column, Labels) or j in chosen:
            kinds[j] = "category"
            categories[j] = _learn_categories(as_labels(column, title), frame.is_counted, title, pools)
            is_cut = _has_order(column) and len(categories[j]) <= MAX_BINS and (is_auto or j not in chosen)
            ordered |= {j} if is_cut else set()
        else:
            kinds[j] = column.kind
            zones |= {j: column.zone} if column.kind in ("date", "time") and not is_all_missing(column) else {}
    found: Any = {"ordered": frozenset(ordered), "declared": frozenset(declared), "zones": zones, "levels": levels}
    return Schema(frame.names, kinds, categories, pools, frame.keys, frame.empty_columns(), **found)


_KINDS = ("number", "date", "duration", "time", "category", "level", "text")


def pack_schema(schema: Schema) -> dict[str, Any]:
    categories = [None] * schema.n_features
    for j, labels in (schema.categories | schema.levels).items():
        categories[j] = to_plain(labels)
    header = {"names": schema.names, "kinds": schema.kinds, "categories": categories, "pools": schema.pools}
    return header | {"derived": [*map(list, schema.derived)], "zones": [*map(list, schema.zones.items())]}


def pack_input_rules(schema: Schema) -> dict[str, Any]:
    """What governs only how later input is matched or trained on. Files may lack it."""
    rules: dict[str, Any] = {"keys": schema.keys, "empty": sorted(schema.empty), "omits_missing": schema.omits_missing}
    if dialect := schema.dialect:
        rules["dialect"] = [
            dialect.library,
            sorted(dialect.coded),
            to_plain([*dialect.label_lists]),
            sorted(dialect.garbled),
        ]
    return rules | {"ordered": sorted(schema.ordered), "declared": sorted(schema.declared)}


def _check_derived(kinds: list[str], derived: tuple[tuple[int, str], ...], zones: dict[int, str]) -> None:
    """They must be as `encode` makes them: by column, and the dates' first."""
    n_columns = len(kinds) - len(derived)
    require(all(type(j) is int and 0 <= j < n_columns and type(x) is str for j, x in derived), "a feature is unknown")
    require(all(type(j) is int and type(zone) is str for j, zone in zones.items()), "a time zone is unknown")
    order = [(kinds[j] != "date", j) for j, _ in derived]
    fit = (x in PARTS and j in zones if kinds[j] == "date" else kinds[j] in ("text", "category") for j, x in derived)
    is_sound = all(fit) and order == sorted(order) and len(set(derived)) == len(derived)
    require(is_sound and set(kinds[n_columns:]) <= {"number"}, "the derived features are inconsistent")


def unpack_schema(header: dict[str, Any]) -> Schema:
    names = header["names"]
    kinds = header["kinds"]
    categories = from_plain(header["categories"])
    require(isinstance(kinds, list) and kinds and all(kind in _KINDS for kind in kinds), "a column's kind is unknown")
    require(len(categories) == len(kinds) and isinstance(header["pools"], bool), "the columns are inconsistent")
    keys = header.get("keys")
    empty, zones = frozenset(header.get("empty", ())), dict(header.get("zones", ()))
    derived = tuple((j, part) for j, part in header.get("derived", ()))
    _check_derived(kinds, derived, zones)
    for titles in names, keys:
        if titles is not None:
            is_text = isinstance(titles, list) and all(isinstance(title, str) for title in titles)
            require(
                is_text and len(titles) == len(set(titles)) == len(kinds) - len(derived),
                "the column names are inconsistent",
            )
    require(all(type(j) is int and 0 <= j < len(kinds) for j in empty), "an empty column is out of range")
    for kind, labels in zip(kinds, categories, strict=True):
        is_distinct = isinstance(labels, list) and len(set(labels)) == len(labels)
        require(
            is_distinct if kind in ("category", "level") else labels is None, "a column's categories are inconsistent"
        )
    by_column, levels = ({j: x for j, x in enumerate(categories) if kinds[j] == kind} for kind in ("category", "level"))
    ordered, dialect = frozenset(header.get("ordered", ())), header.get("dialect")
    require(all(type(j) is int and 0 < len(by_column[j]) <= MAX_BINS for j in ordered), "a column cannot be ordered")
    if dialect is not None:
        library, coded, lists, garbled = dialect
        dialect = Dialect(library, frozenset(coded), [[*labels] for labels in from_plain(lists)], frozenset(garbled))
        require(
            dialect.library in LIBRARIES and dialect.coded | dialect.garbled <= by_column.keys(),
            "the dialect is unknown",
        )
    omits_missing = header.get("omits_missing") is True
    declared = frozenset(range(len(kinds))) & frozenset(header.get("declared", ()))
    rules = keys, empty, omits_missing, ordered, dialect, declared
    return Schema(names, kinds, by_column, header["pools"], *rules, zones, levels, derived)
