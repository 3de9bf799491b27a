"""A schema as part of a file's header, and back."""

from __future__ import annotations

from typing import Any

from ..kernels.binning.edges import MAX_BINS
from .archive import require
from .dialects import LIBRARIES, Dialect
from .plain import from_plain, to_plain
from .schema import Schema

_KINDS = ("number", "date", "duration", "category")


def pack_schema(schema: Schema) -> dict[str, Any]:
    categories = [None] * schema.n_features
    for j, labels in schema.categories.items():
        categories[j] = to_plain(labels)
    return {"names": schema.names, "kinds": schema.kinds, "categories": categories, "pools": schema.pools}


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


def unpack_schema(header: dict[str, Any]) -> Schema:
    names = header["names"]
    kinds = header["kinds"]
    categories = from_plain(header["categories"])
    require(isinstance(kinds, list) and kinds and all(kind in _KINDS for kind in kinds), "a column's kind is unknown")
    require(len(categories) == len(kinds) and isinstance(header["pools"], bool), "the columns are inconsistent")
    keys = header.get("keys")
    empty = frozenset(header.get("empty", ()))
    for titles in names, keys:
        if titles is not None:
            is_text = isinstance(titles, list) and all(isinstance(title, str) for title in titles)
            require(is_text and len(titles) == len(set(titles)) == len(kinds), "the column names are inconsistent")
    require(all(type(j) is int and 0 <= j < len(kinds) for j in empty), "an empty column is out of range")
    for kind, labels in zip(kinds, categories, strict=True):
        is_distinct = isinstance(labels, list) and len(set(labels)) == len(labels)
        require(is_distinct if kind == "category" else labels is None, "a column's categories are inconsistent")
    by_column = {j: labels for j, labels in enumerate(categories) if labels is not None}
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
    declared = frozenset(by_column.keys() & header.get("declared", ()))
    return Schema(names, kinds, by_column, header["pools"], keys, empty, omits_missing, ordered, dialect, declared)
