"""scikit-learn's trees, forests and boosters. All but its histogram booster compare their input as float32."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ..data.columns import is_missing
from ..data.schema import Schema
from ..estimators.loading import LEARNERS
from ..estimators.parameters import defaults_of
from ..lazy import need
from ..model.fitted import Model
from ..model.foreign import ForeignTree, flatten, rounding_to_at_most
from ..model.trees import Trees
from .boosters import Description, adopted, as_booster, read_tree, refuse

FAMILIES = {name: name for name in ("DecisionTree", "RandomForest", "ExtraTrees")} | {"ExtraTree": "DecisionTree"}


def _names(model: Any) -> list[str] | None:
    return model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None


def _read_tree(tree: Any, widths: list[int]) -> ForeignTree:
    """`widths` has each output's number of classes, or ones."""
    return ForeignTree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=rounding_to_at_most(tree.threshold),
        missing_left=tree.missing_go_to_left > 0,
        sets={},
        value=np.hstack([tree.value[:, k, :width] for k, width in enumerate(widths)]),
        weight=tree.weighted_n_node_samples,
        n_rows=tree.n_node_samples,
        impurity=tree.impurity,
    )


def _from_trees(model: Any, learner: Any) -> Any:
    """Convert trees from their public arrays, which hold the inner nodes' values that Treelite drops."""
    classes = getattr(model, "classes_", None)
    widths = [1] * model.n_outputs_ if classes is None else np.atleast_1d(model.n_classes_).tolist()
    schema = Schema(_names(model), ["number"] * model.n_features_in_, {})
    trees = [
        flatten(_read_tree(member.tree_, widths), schema.code_counts)
        for member in getattr(model, "estimators_", [model])
    ]
    if len(widths) == 1 and widths[0] > 2:
        trees = [tree.listed() for tree in trees]
    shared = {name: x for name, x in model.get_params().items() if name in defaults_of(learner)}
    return adopted(learner(**shared), Model(schema, Trees.join(trees), classes))


def _describe(model: Any, categories: dict[int, Any]) -> Description:
    if not isinstance(model.loss, str):
        refuse(f"loss={model.loss!r}")
    loss = "log_loss" if model.loss == "exponential" else model.loss
    parameters = {name: getattr(model, name, None) for name in ("monotonic_cst", "interaction_cst", "class_weight")}
    parameters["learning_rate"] = model.learning_rate or None
    if loss == "quantile":
        parameters["quantile_alpha"] = getattr(model, "quantile", None) or model.alpha
    scale = 1 + (model.loss == "exponential")
    about = Description(loss, _names(model), categories, getattr(model, "classes_", None), scale, parameters=parameters)
    return about._replace(foreign_loss="exponential" * (model.loss == "exponential"))


def _from_booster(model: Any) -> Any:
    if model.init is not None:
        refuse(f"init={model.init!r}")
    grown = copy.copy(model).set_params(n_estimators=len(model.estimators_))  # Treelite reads that many rounds.
    source = need("treelite.sklearn", "import").import_model(grown)
    return as_booster(
        source, [read_tree(source, t, rounds_input=True) for t in range(source.num_tree)], _describe(model, {})
    )


def _from_histogram_booster(model: Any) -> Any:
    """Convert a histogram booster, whose trees test codes, with the categorical columns first.

    Treelite gets them so, since it takes no text labels.
    """
    order, categories, bare = np.arange(model.n_features_in_), {}, copy.copy(model)
    if model._preprocessor is not None:
        order = np.argsort(~model.is_categorical_, kind="stable")
        known = model._preprocessor.named_transformers_["encoder"].categories_
        categories = {
            j: [x for x in labels.tolist() if not is_missing(x)]
            for j, labels in zip(order.tolist(), known, strict=False)
        }
        bare._preprocessor = None
    source = need("treelite.sklearn", "import").import_model(bare)
    trees = (read_tree(source, t, rounds_input=False) for t in range(source.num_tree))
    return as_booster(
        source, [tree._replace(feature=order[tree.feature]) for tree in trees], _describe(model, categories)
    )


def from_scikit_learn(model: Any, class_name: str) -> Any:
    need("sklearn.utils.validation", "import").check_is_fitted(model)
    family = class_name.removesuffix("Classifier").removesuffix("Regressor")
    if family in FAMILIES:
        return _from_trees(model, LEARNERS[class_name.replace(family, FAMILIES[family])])
    if family not in ("GradientBoosting", "HistGradientBoosting"):
        refuse(class_name)
    return _from_booster(model) if family == "GradientBoosting" else _from_histogram_booster(model)
