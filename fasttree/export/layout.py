"""Where the boxes of a tree's picture go. Lengths are in units of the font size."""

from __future__ import annotations

import heapq
import unicodedata
from typing import NamedTuple

import numpy as np

from ..estimators.parameters import NONE, check_parameter, whole
from .reading import Reading

USUAL_LEAVES = 32  # a larger tree shows its heaviest part
MOST_BRANCHES = 12  # of a split; the lighter ones share a box
WIDEST_UPRIGHT = 85  # a wider tree is drawn from left to right
WIDEST_LINE = 19
MOST_LABELS = 6
LINE = 1.3
PADDING = 0.45
SIDE_GAP = 0.6
LEVEL_GAP = 2.2
PALETTE = ("56b4e9", "e69f00", "009e73", "cc79a7", "f0e442", "d55e00", "0072b2", "999999")  # Okabe and Ito's


class Box(NamedTuple):
    lines: list[str]
    n_test_lines: int  # these come first, and state the condition that leads here
    colour: str
    parent: int  # a place in the list of boxes, or -1


class Layout(NamedTuple):
    boxes: list[Box]
    centres: list[list[float]]  # x, and y from the top
    sizes: list[list[float]]
    edges: list[list[tuple[float, float]]]
    width: float
    height: float


def fill_colour(reading: Reading, node: int) -> str:
    """A class's colour, the stronger the purer; for numbers, blue below the root's value and orange above."""
    value = reading.tree.value[:, 0]
    if (confidence := reading.confidence(node)) is not None:
        chance = 1 / max(2, reading.model.width)
        shade = int(reading.tree.value[node].argmax())
        strength = (confidence - chance) / (1 - chance)
    else:
        shade = int(value[node] > value[0])
        strength = abs(value[node] - value[0]) / (reading.spread or 1.0)
    channels = bytes.fromhex(PALETTE[shade % len(PALETTE)])
    return "#" + bytes(round(255 - (255 - c) * 0.65 * min(max(strength, 0), 1)) for c in channels).hex()


def text_width(text: str) -> float:
    return sum(1.0 if unicodedata.east_asian_width(c) in "WF" else 0.4 if c in " ,.il" else 0.68 for c in text)


def _wrapped(text: str, most_lines: int) -> list[str]:
    lines = [""]
    for c in text:
        if text_width(lines[-1] + c) > WIDEST_LINE:
            if len(lines) == most_lines:
                return [*lines[:-1], lines[-1][:-1] + "…"]
            head, space, tail = lines[-1].rpartition(" ")
            lines[-1:] = [head, tail] if space and len(tail) < 16 else [lines[-1], ""]
        lines[-1] += c
    return lines


def _opened_nodes(reading: Reading, max_depth: int | None, max_leaves: int | None) -> set[int]:
    tree = reading.tree
    opened = set()
    heap = [(0.0, 0)]
    n_leaves = 1
    while heap:
        _, node = heapq.heappop(heap)
        more = min(len(tree.children(node)), MOST_BRANCHES + 1) - 1
        if more > 0 and tree.depth[node] != max_depth and (node == 0 or n_leaves + more <= (max_leaves or np.inf)):
            opened.add(node)
            n_leaves += more
            for child in _shown_children(reading, node, max_leaves):
                heapq.heappush(heap, (-tree.weight[child], child))
    return opened


def _shown_children(reading: Reading, node: int, max_leaves: int | None) -> list[int]:
    children = reading.tree.children(node)
    if max_leaves is None or len(children) <= MOST_BRANCHES + 1:
        return list(children)
    return sorted(heapq.nlargest(MOST_BRANCHES, children, key=lambda child: reading.tree.weight[child]))


def _list_boxes(reading: Reading, max_depth: int | None, max_leaves: int | None) -> list[Box]:
    opened = _opened_nodes(reading, max_depth, max_leaves)
    boxes = []
    stack = [(0, -1)]
    while stack:
        node, parent = stack.pop()
        if node < 0:
            boxes.append(Box([f"… {-node} lighter branches"], 0, "#ffffff", parent))
            continue
        test = _wrapped(reading.condition(node)._spell(reading.digits, MOST_LABELS), 4) if node else []
        is_cut = node not in opened and reading.tree.feature[node] >= 0
        result = _wrapped(f"{reading.outcome(node)} ({reading.evidence(node)})" + " …" * bool(is_cut), 3)
        result += [line for fact in reading.facts(node) for line in _wrapped(fact, 4)]
        boxes.append(Box(test + result, len(test), fill_colour(reading, node), parent))
        if node in opened:
            shown = _shown_children(reading, node, max_leaves)
            hidden = len(reading.tree.children(node)) - len(shown)
            stack += [(child, len(boxes) - 1) for child in [*shown, *[-hidden] * (hidden > 0)][::-1]]
    return boxes


def _place(boxes: list[Box], sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and the whole extent, where axis 0 runs across the branches and axis 1 down them."""
    parents = [box.parent for box in boxes]
    n = len(boxes)
    below = np.zeros(n)
    depths = np.zeros(n, int)
    spans = np.zeros(n)
    for i in reversed(range(n)):
        spans[i] = max(below[i], sizes[i, 0] + SIDE_GAP)
        below[parents[i]] += spans[i] * (i > 0)
    starts = np.zeros(n)
    free = (spans - below) / 2
    for i in range(1, n):
        depths[i] = depths[parents[i]] + 1
        starts[i] = starts[parents[i]] + free[parents[i]]
        free[parents[i]] += spans[i]
    levels = np.zeros(depths.max() + 1)
    np.maximum.at(levels, depths, sizes[:, 1] + LEVEL_GAP)
    down = (levels.cumsum() - levels)[depths] + sizes[:, 1] / 2 + SIDE_GAP / 2
    return np.column_stack([starts + spans / 2, down]), np.array([spans[0], levels.sum() - LEVEL_GAP + SIDE_GAP])


def lay_out(reading: Reading, max_depth: int | None = None, max_leaves: int | None = USUAL_LEAVES) -> Layout:
    check_parameter("max_depth", max_depth, whole(0) | NONE)
    check_parameter("max_leaves", max_leaves, whole(2) | NONE)
    boxes = _list_boxes(reading, max_depth, max_leaves)
    sizes = np.array([(max(map(text_width, box.lines)), LINE * len(box.lines)) for box in boxes]) + 2 * PADDING
    axes = [0, 1] if _place(boxes, sizes)[1][0] <= WIDEST_UPRIGHT else [1, 0]
    centres, extent = _place(boxes, sizes[:, axes])
    reach = sizes[:, axes[1]] / 2
    edges = []
    for i, box in enumerate(boxes[1:], 1):
        across, down = centres[i]
        from_across, from_down = centres[box.parent]
        bend = down - reach[i] - LEVEL_GAP / 2
        corners = (
            (from_across, from_down + reach[box.parent]),
            (from_across, bend),
            (across, bend),
            (across, down - reach[i]),
        )
        edges.append([(corner[axes[0]], corner[axes[1]]) for corner in corners])
    return Layout(boxes, centres[:, axes].tolist(), sizes.tolist(), edges, *extent[axes].tolist())


def line_centres(box: Box, y: float) -> list[float]:
    return [y + LINE * (k - (len(box.lines) - 1) / 2) for k in range(len(box.lines))]
