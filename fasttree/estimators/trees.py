"""Single trees: CART, ID3 and C4.5, with their pruning."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any, ClassVar, Self

import numpy as np

from ..builders import pruning
from ..builders import pruning as selection
from ..builders.categories import TREE_EXACT_CATEGORIES, Encoding
from ..builders.dataset import Dataset
from ..builders.examples import Examples
from ..builders.measures import small_weight_scale
from ..builders.params import LARGEST, copy_fields, count_features, count_rows, spread_seed
from ..builders.pruning import Path
from ..builders.reader import Rows, read_validation
from ..builders.tree.batches import grow_trees
from ..builders.tree.params import CartParams, TreeParams, encode_for_trees, on_features, resolve_cart
from ..data.archive import require
from ..data.columns import Numbers
from ..data.frames import Frame, column_title, is_sparse
from ..data.layouts import bins_for_trees
from ..data.schema import Schema, learn_schema
from ..kernels.jit import Array, Threads, count_threads, use_threads
from ..lazy import DRAWERS
from ..model.fitted import Model
from ..model.outputs import trace_paths
from ..model.trees import Tree
from .base import Estimator, Results, adopt, encode_rows, n_jobs_of, read_input, recorded, with_parameters
from .parameters import NONE, TREE, Allowed, documented, draw_seed, one_of, real
from .tasks import Classifier, Regressor

CLASSIFICATION_RULES = {"criterion": one_of("gini", "entropy", "log_loss")}
REGRESSION_RULES = {"criterion": one_of("squared_error", "friedman_mse", "absolute_error", "poisson")}
ENCODING_RULES = {"cat_encoding": one_of("auto", "sets")}


@with_parameters
class CartGrowth(Estimator, CartParams):
    _takes_outputs = True

    max_bins: int | str | None = "auto"
    categorical_features: Any = "auto"
    derived_features: Any = None
    n_jobs: int | None = None
    random_state: Any = None


HELD_OUT_METHODS = ("pre_validation", "reduced_error", "cost_complexity")
USUAL_VALIDATION_FRACTION = 0.25
TABLE_COLUMNS = ("alpha", "leaves", "error", "standard_error")


@with_parameters
class SingleTree(Estimator):
    pruning: str | None = None
    ccp_alpha: float = 0.0
    prune_ties: bool = False
    validation_fraction: float | None = None
    cv: Any = 5
    one_standard_error: bool = False
    n_jobs: int | None = None
    random_state: Any = None

    _learn_schema: ClassVar[Any] = staticmethod(learn_schema)

    ccp_alpha_ = recorded("ccp_alpha", "pruning='cost_complexity'")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grow the tree and prune it. The validation rows serve the three methods that test on held-out rows."""
        dataset = read_input(self, {0: Rows(X, y, sample_weight)}, learn_schema=self._learn_schema)
        seed = draw_seed(self.random_state)
        self._check_pruning(dataset, X_val is not None)
        held_out = read_validation(dataset, X_val, y_val, sample_weight_val)
        dataset, unit = in_counts(self, dataset)
        is_cross_validated = self.pruning == "cost_complexity" and self.validation_fraction is None
        if held_out is None and self.pruning in HELD_OUT_METHODS and not is_cross_validated:
            dataset, held_out = dataset.hold_out(self.validation_fraction or USUAL_VALIDATION_FRACTION, seed)
        tree = self._grow(dataset, seed, self.n_jobs)
        records: dict[str, Any] = {}
        if self.pruning == "cost_complexity":
            tree, records = self._choose_subtree(Path.of(tree), dataset, held_out, seed)
        elif self.pruning is not None:
            tree = self._prune(tree, dataset, held_out)
        if self.ccp_alpha:
            tree = Path.of(tree).pruned(self.ccp_alpha)
        tree = tree.with_nodes(tree.nodes._replace(weight=tree.weight * unit))[0]
        return adopt(self, Model(dataset.schema, tree, dataset.classes, records | dataset.column_records()))

    def _tree_params(self, dataset: Dataset) -> TreeParams:
        raise NotImplementedError

    def _counts_by_weight(self) -> bool:
        """Whether defaults take a weight for a number of rows."""
        return self.pruning in ("entropy", "error_based")

    def _encode(self, threads: Threads, dataset: Dataset, params: TreeParams) -> tuple[Encoding, TreeParams]:
        return Encoding(dataset.bin(threads), params.ordered), params

    def _grow(self, dataset: Dataset, seed: int, n_jobs: int | None) -> Tree:
        params = self._tree_params(dataset)
        with use_threads(n_jobs, dataset.n_cells, as_team=True) as threads:
            encoding, params = self._encode(threads, dataset, params)
            bins = bins_for_trees(threads, encoding.binned, params.may_be_sparse)
            return encoding.decode(grow_trees(threads, bins, dataset.target, params, spread_seed(seed, 1)))[0]

    def _check_pruning(self, dataset: Dataset, has_validation: bool) -> None:
        if self.pruning in ("entropy", "error_based") and dataset.classes is None:
            raise ValueError(f"pruning={self.pruning!r} is for classes; a regressor takes one of {HELD_OUT_METHODS}")
        if self.pruning is not None and dataset.target.n_outputs > 1:
            raise ValueError("pruning is not supported with several outputs; use ccp_alpha")
        if self.pruning == "error_based" and getattr(self, "monotonic_cst", None) is not None:
            raise ValueError("pruning='error_based' is not supported with monotonic_cst, as it weighs leaves anew")
        if has_validation and self.pruning not in HELD_OUT_METHODS:
            raise ValueError(f"X_val is used only if pruning is one of {HELD_OUT_METHODS}, but it is {self.pruning!r}")

    def _prune(self, tree: Tree, dataset: Dataset, held_out: Examples | None) -> Tree:
        assert held_out is not None
        if self.pruning == "pre_validation":
            return pruning.by_pre_validation(tree, held_out)
        return pruning.by_reduced_error(tree, held_out, self.prune_ties)

    def _choose_subtree(
        self, path: Path, dataset: Dataset, held_out: Examples | None, seed: int
    ) -> tuple[Tree, dict[str, Any]]:
        if held_out is None:
            grow = functools.partial(self._grow, seed=seed, n_jobs=1)
            folds = dataset.read_folds(self.cv, seed)
            threads = count_threads(self.n_jobs)
            table = selection.cross_validate(
                path, dataset.examples, lambda rows: grow(dataset.take(rows)), folds, threads
            )
        else:
            table = selection.validate(path, held_out)
        alpha = selection.choose_alpha(table, self.one_standard_error)
        return path.pruned(alpha), {"ccp_alpha": alpha} | {f"pruning_{name}": x for name, x in table.items()}

    @property
    def pruning_table_(self) -> Results:
        """The alpha, leaves, error and standard_error of each tree of the path, from the largest to the root."""
        if "ccp_alpha" not in self._model.records:
            raise AttributeError("pruning_table_ exists only after a fit with pruning='cost_complexity'")
        return Results({name: self._model.records[f"pruning_{name}"] for name in TABLE_COLUMNS})

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Results:
        """`ccp_alphas`, and the unpruned tree's `impurities` and `n_leaves` as each takes effect."""
        path = Path.of(copy.copy(self).set_params(pruning=None, ccp_alpha=0.0).fit(X, y, sample_weight).tree_)
        return Results(ccp_alphas=path.alphas, impurities=path.costs, n_leaves=path.n_leaves)

    @property
    def tree_(self) -> Tree:
        return self._model.first_tree

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches. A missing value that goes down every branch is followed down the heaviest."""
        return self._model.predictor.find_leaves(encode_rows(self, X), n_jobs_of(self))[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) matrix that marks the nodes which each row passes."""
        return trace_paths(self.tree_, self.apply(X)[:, None])

    def _repr_svg_(self) -> str | None:
        return DRAWERS["svg"](self) if self.__sklearn_is_fitted__() else None

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        require(len(model.trees) == 1, "a single tree's file holds several")
        if "ccp_alpha" in model.records:
            require(
                len({np.shape(model.records[f"pruning_{name}"]) for name in TABLE_COLUMNS}) == 1, "the table is uneven"
            )


@with_parameters
class SingleClassTree(SingleTree):
    """Adds the two methods that need classes."""

    alpha: float = 1.0
    confidence: float = 0.25
    subtree_raising: bool = True

    def _prune(self, tree: Tree, dataset: Dataset, held_out: Examples | None) -> Tree:
        if self.pruning == "entropy":
            return pruning.by_entropy(tree, self.alpha)
        if self.pruning == "error_based":
            uses_gini = getattr(self, "criterion", "") == "gini"
            return pruning.by_estimated_error(tree, dataset.examples, self.confidence, self.subtree_raising, uses_gini)
        return super()._prune(tree, dataset, held_out)


def in_counts(tree: SingleTree, dataset: Dataset) -> tuple[Dataset, float]:
    """Give small weights a mean of 1, if the tree takes them for counts. Also returns their former mean, or else 1."""
    table, target = dataset.whole
    if (
        target.weights is None
        or not tree._counts_by_weight()
        or (unit := small_weight_scale(dataset.target.weights)) == 1
    ):
        return dataset, 1.0
    return dataclasses.replace(dataset, whole=Examples(table, target._replace(weights=target.weights / unit))), unit


def tree_params(tree: SingleTree, dataset: Dataset) -> TreeParams:
    return tree._tree_params(dataset)


@with_parameters
class DecisionTree(CartGrowth, SingleTree):
    cat_encoding: str = "auto"

    @property
    def _pools_categories(self) -> bool:  # type: ignore[override]
        return self.cat_encoding == "sets"

    def _encode(self, threads: Threads, dataset: Dataset, params: TreeParams) -> tuple[Encoding, TreeParams]:
        most_exact = LARGEST if self.cat_encoding == "sets" else TREE_EXACT_CATEGORIES
        encoding = encode_for_trees(threads, dataset, self.split_axis == "oblique", most_exact)
        return encoding, on_features(params, encoding, dataset, functools.partial(count_features, self.max_features))

    def _tree_params(self, dataset: Dataset) -> TreeParams:
        return resolve_cart(copy_fields(self, CartParams), dataset, getattr(self, "leaf_value", "auto"))

    @property
    def max_features_(self) -> int:
        return count_features(self.max_features, self._model.schema.n_features)


@documented(TREE)
@with_parameters
class DecisionTreeClassifier(DecisionTree, SingleClassTree, Classifier):
    """A CART classification tree: binary splits on thresholds and on subsets of categories."""

    _own_rules = CLASSIFICATION_RULES | ENCODING_RULES

    criterion: str = "gini"


@documented(TREE)
@with_parameters
class DecisionTreeRegressor(DecisionTree, Regressor):
    """A CART regression tree: binary splits on thresholds and on subsets of categories."""

    _own_rules = REGRESSION_RULES | ENCODING_RULES

    criterion: str = "squared_error"
    leaf_value: str = "auto"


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
        if is_sparse(frame.matrix):
            raise TypeError("ID3 takes no sparse matrix; pass X.toarray()")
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

    def _counts_by_weight(self) -> bool:
        return self.min_samples_leaf is None

    def _tree_params(self, dataset: Dataset) -> TreeParams:
        usual = 2.0 if self.variant == "release8" else 0.0
        least = usual if self.min_samples_leaf is None else self.min_samples_leaf
        return self._multiway_params(
            "entropy", self.variant, min_samples_split=0, min_samples_leaf=0, min_branch_weight=least
        )

    def _grow(self, dataset: Dataset, seed: int, n_jobs: int | None) -> Tree:
        tree = super()._grow(dataset, seed, n_jobs)
        return pruning.collapse(tree) if self.variant == "release8" else tree
