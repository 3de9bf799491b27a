"""A whole model as one struct of arrays, for callers that predict row by row. Pickles of it name this module."""

from __future__ import annotations

from typing import NamedTuple

from .jit import Array
from .nodes import NO_LINES, NO_SHARES

IDENTITY_LINK, EXP_LINK, LOGISTIC_LINK, SOFTMAX_LINK, SORTED_LINK = range(5)
LINK, DIVISOR, VOTES, N_OUTPUTS = range(4)  # cells of `Arrays.settings`
N_SETTINGS = 4
NUMBER, CODE = range(2)  # columns of `Arrays.labels`


class Arrays(NamedTuple):
    """A whole model. The fields up to `starts` are those of `Routes`."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    weight: Array
    kind: Array
    gap: Array
    terms: Array
    coefficients: Array
    categories: Array
    starts: Array
    value: Array
    base: Array  # what the trees' values are added to
    labels: Array  # (categories, 2): the number that stands for each, ascending within a feature, and its code
    label_starts: Array  # per feature and then the end
    settings: Array
    # With `value`, these make up `LeafValues`.
    value_lines: Array = NO_LINES
    share_starts: Array = NO_SHARES.starts
    classes: Array = NO_SHARES.classes
    shares: Array = NO_SHARES.shares
