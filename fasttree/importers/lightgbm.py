"""LightGBM's models, from their text."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..data.binning import LIGHTGBM_ZERO
from ..data.dialects import Dialect
from ..lazy import need
from ..model.foreign import ForeignTree
from .boosters import Description, as_booster, check_task, read_constraints, read_tree, refuse

LOSSES = {
    **dict.fromkeys(["binary", "multiclass", "cross_entropy"], "log_loss"),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], "ranking"),
    **dict.fromkeys(["regression", "fair"], "squared_error"),
    "regression_l1": "absolute_error",
    "custom": "squared_error",
    "multiclassova": "labels",
    **{name: name for name in ("huber", "mape", "quantile", "poisson", "gamma", "tweedie")},
}
LOSS_PARAMETERS = {
    "quantile": ("alpha", "quantile_alpha"),
    "huber": ("alpha", "huber_slope"),
    "tweedie": ("tweedie_variance_power", "tweedie_variance_power"),
}
EXPORTED = {"cross_entropy": "cross_entropy"}  # what it stands for in a text that `to_lightgbm` wrote


def _field(text: str, start: str) -> str:
    found = re.search(f"^{re.escape(start)}(.*?)]?$" if start[0] == "[" else f"^{start}(.*)", text, re.MULTILINE)
    return found[1] if found else ""


def _categories(text: str) -> tuple[dict[int, list[Any] | None], Dialect]:
    """The text does not say which columns its labels belong to. If they are as many, it is the categorical ones."""
    columns = sorted(int(j) for j in re.findall(r"\d+", _field(text, "[categorical_feature: ")))
    lists = json.loads(_field(text, "pandas_categorical:") or "null") or []
    labels = dict(zip(columns, lists, strict=True)) if len(lists) == len(columns) else {}
    return {j: labels.get(j) for j in columns}, Dialect("lightgbm", frozenset(labels), lists)


def _around_zero(tree: ForeignTree) -> ForeignTree:
    is_tiny = (tree.threshold >= -LIGHTGBM_ZERO) & (tree.threshold < LIGHTGBM_ZERO)
    return tree._replace(
        threshold=np.where(
            is_tiny, np.where(tree.threshold < 0, np.nextafter(-LIGHTGBM_ZERO, -1), LIGHTGBM_ZERO), tree.threshold
        )
    )


def from_text(text: str, classes: Any = None) -> Any:
    if "\nend of parameters" not in text:  # Treelite would take the trees so far, without their categories' labels.
        raise ValueError("it is cut short, for it lacks the line 'end of parameters'")
    objective, *options = _field(text, "objective=").split() or ["custom"]
    losses = LOSSES | EXPORTED if _field(text, "[data: ") == "fasttree" else LOSSES
    if objective not in losses:
        refuse(f"objective={objective!r}")
    for name, is_used in ("reg_sqrt", "sqrt" in options), ("linear_tree", "\nis_linear=1" in text):
        if is_used:
            refuse(name)
    if _field(text, "[zero_as_missing: ") == "1":
        refuse("zero_as_missing")
    if objective == "custom":  # Treelite reads several outputs only as classes.
        width = int(_field(text, "num_class="))
        stand_in = f"multiclass num_class:{width}" if width > 1 else "regression"
        text = text.replace("\nfeature_names=", f"\nobjective={stand_in}\nfeature_names=", 1)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.txt").write_text(text, "utf-8")
        source = need("treelite.frontend", "import").load_lightgbm_model(path)
    trees = [_around_zero(read_tree(source, t, rounds_input=False)) for t in range(source.num_tree)]
    names: Any = _field(text, "feature_names=").split(" ")
    names = None if all(re.fullmatch(r"(Column_)?\d+", name) for name in names) else names
    scale = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    categories, dialect = _categories(text)
    constraints = _field(text, "[monotone_constraints: "), _field(text, "[interaction_constraints: ")
    parameters = read_constraints(*constraints, source.num_feature)
    theirs, ours = LOSS_PARAMETERS.get(objective, ("", ""))
    if ours and (value := _field(text, f"[{theirs}: ")):
        parameters[ours] = float(value)
    if rate := float(_field(text, "[learning_rate: ") or 0):
        parameters["learning_rate"] = rate
    if objective == "binary":
        parameters["scale_pos_weight"] = float(_field(text, "[scale_pos_weight: ") or 1)
        parameters["class_weight"] = "balanced" if _field(text, "[is_unbalance: ") == "1" else None
    foreign = objective if objective in ("fair", "custom", "rank_xendcg") else f"sigmoid={scale:g}" * (scale != 1)
    about = Description(losses[objective], names, categories, classes, scale, dialect, parameters, foreign)
    return as_booster(source, trees, about)


def from_lightgbm(model: Any) -> Any:
    """After early stopping, LightGBM writes only the rounds up to the best."""
    estimator = from_text(getattr(model, "booster_", model).model_to_string(), getattr(model, "classes_", None))
    if getattr(model, "class_weight", None) is not None and isinstance(
        getattr(estimator, "classes_", None), np.ndarray
    ):
        estimator.set_params(class_weight=model.class_weight)
    return check_task(estimator, hasattr(model, "classes_")) if hasattr(model, "booster_") else estimator
