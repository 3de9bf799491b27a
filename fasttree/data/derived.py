"""Which features a schema derives from the user's dates and free text."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .dates import PARTS
from .frames import column_title
from .schema import Schema, find_column
from .words import are_unrepeated, choose_words, is_free_text

MOST_WORDS = 1000  # of a column
FEWEST_WORDS = 100  # A large table gets fewer, for its bins may be dense:
WORD_CELLS = 1 << 30  # rows × words


class Deriving(NamedTuple):
    """The parameters that decide it."""

    derived_features: Any = None
    monotonic_cst: Any = None

    @property
    def is_on(self) -> bool:
        return not (self.derived_features is None or self.derived_features is False)

    def _monotone(self, schema: Schema) -> set[int]:
        given = self.monotonic_cst
        if not isinstance(given, Mapping):
            return set(np.flatnonzero(() if given is None else given).tolist())
        names = schema.names or schema.keys
        return {find_column(names, schema.n_columns, x, "monotonic_cst") for x, sign in given.items() if sign}

    def sources(self, schema: Schema, counts: dict[int, Any], categorical: set[int]) -> list[int]:
        if isinstance(self.derived_features, str | bool):
            labelled = schema.categories.keys() - schema.declared - categorical
            found = {j for j in labelled if is_free_text(counts[j])}
            found |= {j for j, kind in enumerate(schema.kinds) if kind == "date"}
        else:
            names = schema.names or schema.keys
            found = {find_column(names, schema.n_columns, x, "derived_features") for x in self.derived_features}
            for j in sorted(found - schema.empty):
                if schema.kinds[j] != "date" and str not in map(type, schema.categories.get(j, ())):
                    title = column_title(schema.names, j)
                    raise ValueError(f"derived_features names {title}, which holds neither dates nor text")
        return sorted(found - schema.empty - self._monotone(schema))


def with_derived(schema: Schema, sources: list[int], counts: dict[int, Any], timed: set[int]) -> Schema:
    """`counts` has the rows of each label, and `timed` the columns of dates that are not all at midnight.

    Text that repeats stays a category beside its words.
    """
    dates = [j for j in sources if schema.kinds[j] == "date"]
    derived = [(j, part) for j in dates for part in PARTS if part != "time" or j in timed]
    kinds, categories, texts = list(schema.kinds), dict(schema.categories), [j for j in sources if j not in dates]
    for j in texts:
        most = WORD_CELLS // max(1, sum(counts[j].values()) * len(texts))
        derived += [(j, word) for word in choose_words(counts[j], min(MOST_WORDS, max(FEWEST_WORDS, most)))]
        if are_unrepeated(counts[j]):
            kinds[j] = "text"
            del categories[j]
    return dataclasses.replace(
        schema,
        kinds=kinds + ["number"] * len(derived),
        categories=categories,
        ordered=schema.ordered & categories.keys(),
        declared=frozenset(j for j in schema.declared if kinds[j] != "text"),
        derived=tuple(derived),
    )
