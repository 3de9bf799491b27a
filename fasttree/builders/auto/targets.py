"""Several targets: each gets a search of its own, since they may differ in unit and in how much there is to learn."""

from __future__ import annotations

import dataclasses

import numpy as np

from ...kernels.jit import Array
from ...kernels.nodes import Nodes, empty_nodes
from ...model.fitted import Model
from ...model.trees import Tree, Trees
from ..dataset import Dataset
from ..examples import Examples, Target


def one_target(examples: Examples, k: int, is_label: bool) -> Examples:
    table, target = examples
    values = np.ascontiguousarray(target.values[:, k], np.uint16 if is_label else np.float64)
    offsets = None if target.offsets is None else target.offsets[:, [k]]
    return Examples(table, Target(values, target.weights, 2 * is_label, offsets=offsets))


def dataset_of_target(dataset: Dataset, k: int) -> Dataset:
    """It shares the bins, unless some rows have no weight."""
    is_label = dataset.classes is not None
    return dataclasses.replace(
        dataset,
        classes=dataset.classes[k] if is_label else None,
        whole=one_target(dataset.whole, k, is_label),
        whole_binned=dataset.binned if dataset.kept is None else dataset.whole_binned,
    )


def _lone_leaf() -> Tree:
    nodes = Nodes._make(map(np.zeros_like, empty_nodes(1, 1, 0, 0)))
    nodes.feature[:] = nodes.left[:] = nodes.right[:] = -1
    nodes.weight[:] = nodes.n_rows[:] = 1
    return Tree.of(nodes)


def side_by_side(models: list[Model]) -> tuple[Trees, Array, Array]:
    """The trees in turns, their shrinkages, and the base. A target with fewer trees is filled up with leaves of 0."""
    sizes = np.array([len(model.trees) for model in models])
    turns = np.arange(sizes.max())[:, None]
    order = np.where(turns < sizes, sizes.cumsum() - sizes + turns, sizes.sum()).reshape(-1)
    trees = Trees.join([*(model.trees for model in models), _lone_leaf()]).take(order)
    shrinkages = np.concatenate([*(model.records["shrinkages"] for model in models), [0.0]])
    return trees, shrinkages[order], np.concatenate([np.asarray(model.base) for model in models])
