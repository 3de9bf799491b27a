"""A tree as indented text, as Graphviz source, and as SVG, which notebooks show with no library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

from ..data.archive import PathLike, replacing
from .layout import fill_colour, lay_out, line_centres
from .reading import Details, Reading

DEEPEST_INDENT = 40  # below this, a line states its depth
MOST_DOT_LABELS = 12


def export_text(
    model: Any,
    *,
    tree: int | None = None,
    max_depth: int | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    digits: int | None = 6,
    impurity: bool = False,
    gain: bool = False,
    counts: bool = False,
) -> str:
    """A line per branch. A leaf shows its prediction, its rows n by weight, and its class's share of them.

    `impurity`, `gain` and `counts` add those of each node in brackets, and a first line for the root.
    """
    reading = Reading(model, tree, feature_names, class_names, digits, details=Details(impurity, gain, counts))
    lines = []
    nodes = reading.walk(max_depth)
    for node in nodes if any(reading.details[:3]) or len(nodes) == 1 else nodes[1:]:
        depth = int(reading.tree.depth[node])
        is_leaf = reading.tree.feature[node] < 0
        indent = "|   " * min(depth - 1, DEEPEST_INDENT) + f"[{depth}] " * (depth > DEEPEST_INDENT + 1)
        parts = [reading.condition(node)._spell(digits)] if node else ["all rows"] * (len(nodes) > 1)
        if is_leaf or depth == max_depth:
            parts.append(f"{reading.outcome(node)} ({reading.evidence(node)})" + " …" * bool(node and not is_leaf))
        facts = reading.facts(node)
        lines.append(indent + ": ".join(parts) + f" [{'; '.join(facts)}]" * bool(facts))
    return "\n".join(lines) + "\n"


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def export_graphviz(
    model: Any,
    out_file: PathLike | None = None,
    *,
    tree: int | None = None,
    max_depth: int | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    digits: int | None = 6,
    impurity: bool = False,
    gain: bool = False,
    counts: bool = False,
) -> str:
    """The tree in the DOT language, which is also written to `out_file` if that is given."""
    reading = Reading(model, tree, feature_names, class_names, digits, details=Details(impurity, gain, counts))
    lines = ["digraph tree {", 'node [shape=box, style="filled,rounded", fontname=sans];', "edge [fontname=sans];"]
    for node in reading.walk(max_depth):
        is_cut = reading.tree.depth[node] == max_depth and reading.tree.feature[node] >= 0
        label = _quoted(reading.outcome(node), reading.evidence(node) + " …" * bool(is_cut), *reading.facts(node))
        lines.append(f'{node} [label={label}, fillcolor="{fill_colour(reading, node)}"];')
        if node:
            test = reading.condition(node)._spell(digits, MOST_DOT_LABELS)
            lines.append(f"{reading.tree.parent[node]} -> {node} [label={_quoted(test)}];")
    text = "\n".join([*lines, "}\n"])
    if out_file is not None:
        with replacing(out_file) as file:
            file.write(text.encode())
    return text


PIXELS = 12  # the font's size


def draw_svg(model: Any, tree: int | None = None, max_depth: int | None = None, **details: Any) -> str:
    layout = lay_out(Reading(model, tree, digits=4, details=Details(**details)), max_depth)
    width, height = layout.width * PIXELS, layout.height * PIXELS
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" font-family="sans-serif" '
        f'font-size="{PIXELS}" text-anchor="middle" viewBox="0 0 {width:.0f} {height:.0f}">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for edge in layout.edges:
        points = " ".join(f"{x * PIXELS:.1f},{y * PIXELS:.1f}" for x, y in edge)
        parts.append(f'<polyline points="{points}" fill="none" stroke="#777"/>')
    for box, (x, y), (w, h) in zip(layout.boxes, layout.centres, layout.sizes, strict=True):
        frame = zip(("x", "y", "width", "height"), (x - w / 2, y - h / 2, w, h), strict=True)
        place = " ".join(f'{name}="{length * PIXELS:.1f}"' for name, length in frame)
        parts.append(f'<rect {place} rx="4" fill="{box.colour}" stroke="#777"/>')
        for k, (line, middle) in enumerate(zip(box.lines, line_centres(box, y), strict=True)):
            style = ' font-weight="bold"' * (k < box.n_test_lines)
            parts.append(f'<text x="{x * PIXELS:.1f}" y="{(middle + 0.35) * PIXELS:.1f}"{style}>{escape(line)}</text>')
    return "\n".join([*parts, "</svg>\n"])
