"""Trees and charts of what a fit recorded, drawn with matplotlib. Each function returns its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..estimators.base import fitted_model
from ..estimators.parameters import FLAG, NONE, check_parameter, real, whole
from ..lazy import need
from .conditions import Decimals, printable
from .layout import USUAL_LEAVES, lay_out, line_centres
from .reading import Details, Reading

# matplotlib's own font has no Chinese, Japanese or Korean. It takes each letter from the first font that has it.
_WIDE_FONTS = (
    "Noto Sans CJK",
    "Source Han Sans",
    "WenQuanYi",
    "PingFang",
    "Hiragino Sans",
    "Microsoft YaHei",
    "SimHei",
)


def _empty_axes() -> Any:
    """The current axes if they are empty, new ones on a current figure that has none, and else None."""
    pyplot = need("matplotlib.pyplot", "plot")
    if not pyplot.get_fignums():
        return None
    axes = pyplot.gca()
    return None if axes.has_data() or axes.texts else axes


def axes_for(ax: Any, width: float, height: float) -> Any:
    """The given axes, the current ones if those are empty, or those of a new figure of that many inches."""
    if ax := ax or _empty_axes():
        return ax
    return need("matplotlib.pyplot", "plot").figure(figsize=(width, height), layout="constrained").add_subplot()


def as_plain_text() -> dict[str, Any]:
    """Text settings under which users' names show as they are, in any script."""
    installed = {font.name for font in need("matplotlib.font_manager", "plot").fontManager.ttflist}
    wide = sorted(name for name in installed if name.startswith(_WIDE_FONTS))
    return {
        "fontfamily": [*need("matplotlib", "plot").rcParams["font.family"], *wide[:2]],
        "parse_math": False,
        "usetex": False,
    }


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
    if np.shape(values) != (schema.n_columns,):
        raise ValueError(f"importances must cover the model's {schema.n_columns} features, but has {np.size(values)}")
    order = np.argsort(-values, kind="stable")[:top][::-1]
    axes = axes_for(ax, 6.4, 1 + 0.25 * len(order))
    axes.barh(range(len(order)), values[order], xerr=None if spread is None else spread[order], color="#56b4e9")
    axes.set_yticks(range(len(order)), [printable(schema.name_of(j))[:40] for j in order], **as_plain_text())
    axes.set_xlabel(title)
    return axes


def plot_loss(model: Any, *, ax: Any = None) -> Any:
    """A booster's loss after each round, and its metrics on the evaluation sets. Each other metric has its own axis.

    For AutoBoost they are the means over the folds.
    """
    records = fitted_model(model).records
    records = records.get("curves", records)
    if "train_loss" not in records:
        raise ValueError(f"plot_loss needs the curves of gradient boosting, but this {type(model).__name__} has none")
    axes = axes_for(ax, 6.4, 4)
    curves = [("training", "loss", records["train_loss"])]
    for name, columns in getattr(model, "evals_result_", records.get("evals_result", {})).items():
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
        lines.append(axes.axvline(records["best_iteration"] + 1, color="#777777", linestyle=":", label="best round"))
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


POINTS = 9  # the font's size in a figure of the tree's own size
MOST_INCHES = 200


def plot_tree(
    model: Any = None,
    *,
    tree: int | None = None,
    max_depth: int | None = None,
    max_leaves: int | None = USUAL_LEAVES,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | bool | None = None,
    digits: int | None = 4,
    impurity: bool = False,
    gain: bool = False,
    counts: bool = False,
    ax: Any = None,
    decision_tree: Any = None,
    label: str = "all",
    filled: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = True,
    precision: int | None = None,
    fontsize: float | None = None,
) -> Any:
    """Draw the tree's heaviest part, up to `max_leaves` boxes across, and return the axes. "…" marks what goes on.

    `impurity`, `gain` and `counts` add those to each box. The arguments after `ax` are scikit-learn's.
    Without `ax` it draws on the current figure if that is empty, and else on one that is as large as the tree needs.
    """
    check_parameter("filled", filled, FLAG)
    check_parameter("rounded", rounded, FLAG)
    check_parameter("precision", precision, whole(0, 17) | NONE)
    check_parameter("fontsize", fontsize, real("(0, inf)") | NONE)
    reading = Reading(
        decision_tree if model is None else model,
        tree,
        feature_names,
        None if isinstance(class_names, bool) else class_names,
        digits if precision is None else Decimals(precision),
        details=Details(impurity, gain, counts, node_ids, proportion, label),
    )
    layout = lay_out(reading, max_depth, max_leaves)
    inches = min((fontsize or POINTS) / 72, MOST_INCHES / max(layout.width, layout.height))
    ax = ax or _empty_axes()
    axes = axes_for(ax, layout.width * inches, layout.height * inches)
    patches = need("matplotlib.patches", "plot")
    if ax is None:
        axes.figure.set_layout_engine("none")
        axes.set_position((0, 0, 1, 1))
    axes.set(xlim=(0, layout.width), ylim=(layout.height, 0), aspect="equal")
    axes.set_axis_off()
    room = axes.get_position(original=True).size * axes.figure.get_size_inches()
    fitting_size = 72 * min(room[0] / layout.width, room[1] / layout.height)
    style = as_plain_text() | {"fontsize": fontsize or fitting_size, "ha": "center"}
    for edge in layout.edges:
        axes.plot(*zip(*edge, strict=True), color="#777777", linewidth=0.8)
    for box, (x, y), (w, h) in zip(layout.boxes, layout.centres, layout.sizes, strict=True):
        corner = (x - w / 2, y - h / 2)
        shape = "round,pad=0,rounding_size=0.3" if rounded else "square,pad=0"
        colour = box.colour if filled else "white"
        axes.add_patch(patches.FancyBboxPatch(corner, w, h, shape, fc=colour, ec="#777777", lw=0.8, zorder=2))
        for k, (line, middle) in enumerate(zip(box.lines, line_centres(box, y), strict=True)):
            axes.text(x, middle + 0.35, line, color="black" if k < box.n_test_lines else "#333333", **style)
    return axes
