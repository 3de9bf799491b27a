"""Quinlan's learners: ID3 and C4.5."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...builders.dataset import Dataset
from ...builders.params import LARGEST, count_rows
from ...builders.pruning import methods as pruning
from ...builders.tree.params import TreeParams
from ...data.columns import Numbers
from ...data.frames import Frame, column_title
from ...data.schema import Schema, learn_schema
from ...model.trees import Tree
from ..base import with_parameters
from ..docstrings import TREE, documented
from ..parameters import NONE, Allowed, one_of, real
from ..tasks import Classifier
from .single import SingleClassTree


@with_parameters
class MultiwayTree(SingleClassTree, Classifier):
    max_depth: int | None = None
    min_gain: float = 0.0

    def _multiway_params(self, criterion: str, rule: str, **limits: Any) -> TreeParams:
        depth = min(self.max_depth or LARGEST, LARGEST)
        return TreeParams(criterion, rule, depth, missing="fractional", min_gain=self.min_gain, **limits)


@documented(TREE)
@with_parameters
class ID3Classifier(MultiwayTree):
    """ID3: every column is categorical, and a split has a branch for each category. A fit refuses missing values."""

    _own_rules: ClassVar[dict[str, Allowed]] = {"criterion": one_of("gain", "entropy", "gain_ratio", "gini")}

    criterion: str = "gain"
    min_samples_split: float = 2
    min_samples_leaf: float = 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = False
        tags.input_tags.sparse = False
        return tags

    @staticmethod
    def _learn_schema(frame: Frame, categorical_features: Any, pools: bool) -> Schema:
        for j in range(frame.shape[1]):
            column = frame.column(j)
            if isinstance(column, Numbers) and column.values.dtype.kind == "f":
                is_odd = (np.floor(column.values) < column.values) | np.isinf(column.values)
                if is_odd.any():
                    title = column_title(frame.names, j)
                    row = is_odd.argmax()
                    raise ValueError(
                        f"ID3 takes categories and integers, not fractions or inf, but {title} has "
                        f"{column.values[row]} in row {row}. C45Classifier splits numeric columns."
                    )
        return learn_schema(frame, "all", pools)

    def _tree_params(self, dataset: Dataset) -> TreeParams:
        for j in range(dataset.schema.n_features):
            title = column_title(dataset.schema.names, j)
            missing = np.flatnonzero(np.isnan(dataset.table.column(j)))
            if j not in dataset.schema.categories:
                raise ValueError(f"{title} is numeric; for ID3, make the BinnedDataset with categorical_features='all'")
            if len(missing):
                row = missing[0] if dataset.kept is None else dataset.kept[missing[0]]
                raise ValueError(
                    f"ID3 takes no missing values, but {title} has one (NaN) in row {row}. C45Classifier takes them."
                )
        return self._multiway_params(
            "gini" if self.criterion == "gini" else "entropy",
            "gain_ratio" if self.criterion == "gain_ratio" else "gain",
            min_samples_split=count_rows(self.min_samples_split, dataset.n_rows),
            min_samples_leaf=count_rows(self.min_samples_leaf, dataset.n_rows),
        )


@documented(TREE)
@with_parameters
class C45Classifier(MultiwayTree):
    """C4.5: gain ratio, numeric cuts, fractional missing values and error-based pruning. By default it is J48."""

    _own_rules: ClassVar[dict[str, Allowed]] = {"min_samples_leaf": real("[0, inf)") | NONE}

    variant: str = "release8"
    min_samples_leaf: float | None = None
    pruning: str | None = "error_based"
    categorical_features: Any = "auto"

    def _tree_params(self, dataset: Dataset) -> TreeParams:
        usual = 2.0 if self.variant == "release8" else 0.0
        least = usual if self.min_samples_leaf is None else self.min_samples_leaf
        return self._multiway_params(
            "entropy", self.variant, min_samples_split=0, min_samples_leaf=0, min_branch_weight=least
        )

    def _grow(self, dataset: Dataset, seed: int, n_jobs: int | None) -> Tree:
        tree = super()._grow(dataset, seed, n_jobs)
        return pruning.collapse(tree) if self.variant == "release8" else tree
