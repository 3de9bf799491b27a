"""Charts of what a fit recorded. Each returns its matplotlib axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..estimators.base import fitted_model
from ..estimators.parameters import check_parameter, whole
from .canvas import as_plain_text, axes_for
from .conditions import printable


def plot_importances(model: Any, importances: Any = None, *, top: int = 20, ax: Any = None) -> Any:
    """The `top` features by `feature_importances_`, or by a permutation result, SHAP values or a number for each."""
    check_parameter("top", top, whole(1))
    schema = fitted_model(model).schema
    spread = None
    title = "importance"
    if importances is None:
        values = model.feature_importances_
        title = "share of the gain"
    elif hasattr(importances, "importances_mean"):
        values = importances.importances_mean
        spread = importances.importances_std
        title = "fall in the score when shuffled"
    elif (values := np.asarray(importances, np.float64)).ndim > 1:
        values = np.abs(values).mean(axis=0).reshape(values.shape[1], -1).mean(axis=1)
        title = "mean |SHAP value|"
    if np.shape(values) != (schema.n_features,):
        raise ValueError(f"importances must cover the model's {schema.n_features} features, but has {np.size(values)}")
    order = np.argsort(-values, kind="stable")[:top][::-1]
    axes = axes_for(ax, 6.4, 1 + 0.25 * len(order))
    axes.barh(range(len(order)), values[order], xerr=None if spread is None else spread[order], color="#56b4e9")
    axes.set_yticks(range(len(order)), [printable(schema.name_of(j))[:40] for j in order], **as_plain_text())
    axes.set_xlabel(title)
    return axes


def plot_loss(model: Any, *, ax: Any = None) -> Any:
    """A booster's loss after each round, and its metrics on the evaluation sets. Each other metric has its own axis."""
    records = fitted_model(model).records
    if "train_loss" not in records:
        raise ValueError(f"plot_loss is for gradient boosting, not for {type(model).__name__}")
    axes = axes_for(ax, 6.4, 4)
    curves = [("training", "loss", records["train_loss"])]
    for name, columns in getattr(model, "evals_result_", {}).items():
        curves += [(name.replace("_", " "), metric, values) for metric, values in columns.items()]
    by_metric = {"loss": axes}
    lines: list[Any] = []
    for name, metric, values in curves:
        if metric not in by_metric:
            by_metric[metric] = axes.twinx()
            by_metric[metric].spines["right"].set_position(("outward", 55 * (len(by_metric) - 2)))
        by_metric[metric].set_ylabel(metric, **as_plain_text())
        rounds = np.arange(1, len(values) + 1)
        lines += by_metric[metric].plot(rounds, values, color=f"C{len(lines)}", label=f"{name} {metric}")
    if "best_iteration" in records:
        lines.append(axes.axvline(model.best_iteration_ + 1, color="#777777", linestyle=":", label="best round"))
    axes.set_xlabel("rounds")
    axes.legend(handles=lines)
    return axes


def plot_pruning(model: Any, *, ax: Any = None) -> Any:
    """The held-out error of each tree of the cost-complexity path, with its standard error and the tree chosen."""
    if "ccp_alpha" not in fitted_model(model).records:
        raise ValueError("plot_pruning needs a tree that was fitted with pruning='cost_complexity'")
    axes = axes_for(ax, 6.4, 4)
    alpha, leaves, error, spread = model.pruning_table_.values()
    best = error.argmin()
    chosen = alpha == model.ccp_alpha_
    axes.fill_between(leaves, error - spread, error + spread, alpha=0.25, linewidth=0)
    axes.plot(leaves, error, marker="." if len(leaves) < 100 else "")
    axes.axhline(error[best] + spread[best], color="#777777", linestyle=":", label="lowest + 1 standard error")
    axes.plot(leaves[chosen], error[chosen], "o", label=f"chosen: alpha = {model.ccp_alpha_:.3g}")
    axes.set(xscale="log" if leaves.max() > 30 else "linear", xlabel="leaves", ylabel="held-out error")
    axes.legend()
    return axes
