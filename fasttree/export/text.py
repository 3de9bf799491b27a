"""A tree as indented text, and as Graphviz source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..data.archive import PathLike, replacing
from .layout import fill_colour
from .reading import Reading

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
) -> str:
    """A line per branch. A leaf shows its prediction, its rows n by weight, and its class's share of them."""
    reading = Reading(model, tree, feature_names, class_names, digits)
    lines = []
    nodes = reading.walk(max_depth)
    for node in nodes[1:]:
        depth = int(reading.tree.depth[node])
        is_leaf = reading.tree.feature[node] < 0
        indent = "|   " * min(depth - 1, DEEPEST_INDENT) + f"[{depth}] " * (depth > DEEPEST_INDENT + 1)
        ending = f": {reading.outcome(node)} ({reading.evidence(node)})" if is_leaf or depth == max_depth else ""
        lines.append(indent + reading.condition(node)._spell(digits) + ending + " …" * (bool(ending) and not is_leaf))
    return "\n".join(lines or [f"{reading.outcome(0)} ({reading.evidence(0)})"]) + "\n"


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
) -> str:
    """The tree in the DOT language, which is also written to `out_file` if that is given."""
    reading = Reading(model, tree, feature_names, class_names, digits)
    lines = ["digraph tree {", 'node [shape=box, style="filled,rounded", fontname=sans];', "edge [fontname=sans];"]
    for node in reading.walk(max_depth):
        is_cut = reading.tree.depth[node] == max_depth and reading.tree.feature[node] >= 0
        label = _quoted(reading.outcome(node), reading.evidence(node) + " …" * bool(is_cut))
        lines.append(f'{node} [label={label}, fillcolor="{fill_colour(reading, node)}"];')
        if node:
            test = reading.condition(node)._spell(digits, MOST_DOT_LABELS)
            lines.append(f"{reading.tree.parent[node]} -> {node} [label={_quoted(test)}];")
    text = "\n".join([*lines, "}\n"])
    if out_file is not None:
        with replacing(out_file) as file:
            file.write(text.encode())
    return text
