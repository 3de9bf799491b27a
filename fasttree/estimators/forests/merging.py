"""Joining forests that were trained apart."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...data.schema import Schema
from ...data.targets import have_same_classes, match_classes, unite_classes
from ...kernels.jit import Array
from ...kernels.nodes import GROUP_SET
from ...model.fitted import Model
from ...model.trees import Trees
from ..base import adopt, fitted_model
from .random_forest import ForestClassifier, ForestRegressor


def _with_classes(model: Model, classes: Array) -> Trees:
    trees, places = model.trees, match_classes(model.classes, len(model.classes), classes, "classes_")
    if len(classes) <= 2:
        value = np.zeros((len(trees.nodes.value), len(classes)))
        value[:, places] = trees.nodes.value
        return Trees(trees.nodes._replace(value=value), trees.starts)
    shares = trees.listed().shares
    nodes = trees.nodes._replace(value=np.empty((0, len(classes))))
    return Trees(nodes, trees.starts, shares._replace(classes=places.astype(np.uint16)[shares.classes]))


def _with_codes_of(schema: Schema, model: Model) -> Model:
    """A wide column lists its rare categories last, and so in another order for other rows."""
    trees, categories = model.trees, dict(model.schema.categories)
    words = trees.nodes.categories.copy()
    for j in model.schema.wide_columns:
        codes, wanted = {label: code for code, label in enumerate(categories[j])}, schema.categories.get(j, [])
        tests = np.flatnonzero(trees.nodes.feature == j)
        if codes.keys() == set(wanted) and (trees.nodes.kind[tests] == GROUP_SET).all():
            categories[j], order = wanted, [codes[label] for label in wanted]
            for first in np.unique(words[trees.locate_sets(tests)]).tolist():
                words[first:].view(np.uint8)[: len(order)] = trees.groups_at(first, len(order))[order]
    trees = trees.with_nodes(trees.nodes._replace(categories=words))
    return dataclasses.replace(model, schema=dataclasses.replace(model.schema, categories=categories), trees=trees)


def merge(forests: Iterable[Any]) -> Any:
    """One forest of all the trees of forests that were trained apart, on like columns."""
    forests = list(forests)
    if not forests or not all(isinstance(forest, ForestClassifier | ForestRegressor) for forest in forests):
        raise TypeError("merge takes one or more fitted random forests or extra trees")
    models = [fitted_model(forest) for forest in forests]
    for model in models:
        model.trees.check_whole("merge")
    models = [_with_codes_of(models[0].schema, model) for model in models]
    classes = models[0].classes
    trees = [model.trees for model in models]
    is_one_class = all(isinstance(model.classes, np.ndarray) for model in models)
    for i, model in enumerate(models):
        if not model.schema.is_like(models[0].schema):
            raise ValueError(
                f"forest {i} has other columns or categories than forest 0. "
                "Give each text column one categorical type, with the same categories, before the table is divided."
            )
        if not is_one_class and (model.width != models[0].width or not have_same_classes(model.classes, classes)):
            raise ValueError(f"forest {i} has another task or other outputs than forest 0")
    if is_one_class:
        classes = unite_classes([model.classes for model in models])
        trees = [_with_classes(model, classes) for model in models]
    records = {"has_gaps": np.any([model.has_missing for model in models], axis=0)}
    empty = frozenset.intersection(*(model.schema.empty for model in models))
    model = Model(dataclasses.replace(models[0].schema, empty=empty), Trees.join(trees), classes, records)
    return adopt(copy.copy(forests[0]).set_params(n_estimators=len(model.trees)), model)
