"""A tree drawn with matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..optional import need
from .canvas import as_plain_text, axes_for
from .layout import USUAL_LEAVES, lay_out, line_centres
from .reading import Reading

POINTS = 9  # the font's size in a figure of the tree's own size
MOST_INCHES = 200


def plot_tree(
    model: Any,
    *,
    tree: int | None = None,
    max_depth: int | None = None,
    max_leaves: int | None = USUAL_LEAVES,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    digits: int | None = 4,
    ax: Any = None,
) -> Any:
    """Draw the tree's heaviest part, up to `max_leaves` boxes across, and return the axes. "…" marks what goes on.

    Without `ax`, the figure is as large as the tree needs.
    """
    layout = lay_out(Reading(model, tree, feature_names, class_names, digits), max_depth, max_leaves)
    inches = min(POINTS / 72, MOST_INCHES / max(layout.width, layout.height))
    axes = axes_for(ax, layout.width * inches, layout.height * inches)
    patches = need("matplotlib.patches", "plot")
    if ax is None:
        axes.figure.set_layout_engine("none")
        axes.set_position((0, 0, 1, 1))
    axes.set(xlim=(0, layout.width), ylim=(layout.height, 0), aspect="equal")
    axes.set_axis_off()
    room = axes.get_position(original=True).size * axes.figure.get_size_inches()
    style = as_plain_text() | {"fontsize": 72 * min(room[0] / layout.width, room[1] / layout.height), "ha": "center"}
    for edge in layout.edges:
        axes.plot(*zip(*edge, strict=True), color="#777777", linewidth=0.8)
    for box, (x, y), (w, h) in zip(layout.boxes, layout.centres, layout.sizes, strict=True):
        corner = (x - w / 2, y - h / 2)
        shape = "round,pad=0,rounding_size=0.3"
        axes.add_patch(patches.FancyBboxPatch(corner, w, h, shape, fc=box.colour, ec="#777777", lw=0.8, zorder=2))
        for k, (line, middle) in enumerate(zip(box.lines, line_centres(box, y), strict=True)):
            axes.text(x, middle + 0.35, line, color="black" if k < box.n_test_lines else "#333333", **style)
    return axes
