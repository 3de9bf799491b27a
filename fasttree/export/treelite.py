"""Models for Treelite, which tl2cgen turns into C."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..kernels.nodes import GROUP_SET, MISSING_BLEND
from ..lazy import need
from ..model.fitted import Model
from .binary import MOST_LISTED, UNANSWERED, Binariser, exportable

LARGEST_CATEGORY = 2**24
POSTPROCESSORS = {"exp": "exponential", "logistic": "sigmoid"}  # The other links have the same names there.


def _check_expressible(model: Model, binariser: Binariser, gaps: str) -> None:
    nodes = model.trees.nodes
    schema = model.schema
    if model.link == "sorted":
        raise ValueError("Treelite cannot sort the outputs of a list in quantile_alpha; use to_onnx")
    for j in set(np.unique(nodes.feature).tolist()) & set(schema.categories):
        numbers = binariser.numbers[j][0]
        if numbers.min() < 0 or numbers.max() > LARGEST_CATEGORY or (numbers % 1).any():
            raise ValueError(f"Treelite cannot express the categories of {schema.name_of(j)!r}: it takes 0 to 2**24")
    n_codes = np.array([*map(schema.n_codes, range(schema.n_features))])
    if (listed := n_codes[nodes.feature[nodes.kind == GROUP_SET]]).sum() > MOST_LISTED:
        raise ValueError(
            f"Treelite lists the categories in each test, and {schema.name_of(int(n_codes.argmax()))!r} has "
            f"{n_codes.max():,}: {listed.sum():,} in all, above the limit of {MOST_LISTED:,}; use to_onnx"
        )
    blended = np.unique(nodes.feature[nodes.gap == MISSING_BLEND])
    if len(blended) and gaps == "exact":
        fault = "Treelite cannot express fractional missing values, which go down every branch"
        if model.has_missing[blended].any():
            name = schema.name_of(int(blended[model.has_missing[blended]][0]))
            raise ValueError(
                f"{fault}, and {name!r} has missing values; with gaps='nan', rows that meet one are predicted as NaN"
            )
        warnings.warn(
            f"{fault}; a row whose missing value or unknown category meets a test is predicted as NaN", stacklevel=3
        )


def _start(building: Any, model: Model) -> Any:
    n_trees = len(model.trees)
    width = model.width
    n_values = model.trees.n_values
    has_classes = model.classes is not None
    task = "kBinaryClf" if model.link == "logistic" else "kMultiClf" if has_classes and width > 1 else "kRegressor"
    n_targets, n_classes = (1, width) if has_classes else (width, 1)
    columns = [-1] * n_trees if n_values > 1 else [t % width for t in range(n_trees)]
    targets, classes = ([0] * n_trees, columns) if has_classes else (columns, [0] * n_trees)
    leaf_shape = (n_targets, n_classes) if n_values > 1 else (1, 1)
    shape = model.schema.n_features, task, model.base is None, n_targets, [n_classes] * n_targets, leaf_shape
    return building.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=building.Metadata(*shape),
        tree_annotation=building.TreeAnnotation(n_trees, targets, classes),
        postprocessor=building.PostProcessorFunc(POSTPROCESSORS.get(model.link, model.link)),
        base_scores=[0.0] * width if model.base is None else model.base.tolist(),
    )


def to_treelite(model: Any, *, gaps: str = "exact") -> Any:
    """A `treelite.Model` that takes the rows of `fasttree.embed.encode`.

    It gives probabilities or values; for a two-class booster, the second class's probability alone.
    """
    fitted, values = exportable(model, "Treelite", gaps)
    building = need("treelite.model_builder", "treelite")
    binariser = Binariser(fitted)
    _check_expressible(fitted, binariser, gaps)
    builder = _start(building, fitted)
    unanswered = np.full(values.shape[1], np.nan)

    def add_leaf(key: int, value: Any) -> None:
        builder.start_node(key)
        builder.leaf(value.tolist() if len(value) > 1 else float(value[0]))
        builder.end_node()

    for t, first in enumerate(fitted.trees.starts[:-1, 0]):
        tree = fitted.trees[t]
        spare = 2**31 - 1
        builder.start_tree()
        for key, (j, threshold, members, missing_passes, yes, no) in binariser.tests(tree):
            ways = {
                "default_left": missing_passes,
                "left_child_key": yes,
                "right_child_key": spare if no == UNANSWERED else no,
            }
            builder.start_node(key)
            if members is None:
                builder.numerical_test(j, threshold, opname="<=", **ways)
            else:
                builder.categorical_test(
                    j, category_list=sorted(map(int, members)), category_list_right_child=False, **ways
                )
            builder.end_node()
            if no == UNANSWERED:
                add_leaf(spare, unanswered)
                spare -= 1
        for leaf in np.flatnonzero(tree.feature < 0).tolist():
            add_leaf(leaf, values[first + leaf])
        builder.end_tree()
    return builder.commit()
