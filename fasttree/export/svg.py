"""A tree as SVG, which notebooks show with no library."""

from __future__ import annotations

from typing import Any
from xml.sax.saxutils import escape

from .layout import lay_out, line_centres
from .reading import Reading

PIXELS = 12  # the font's size


def draw_svg(model: Any, tree: int | None = None, max_depth: int | None = None) -> str:
    layout = lay_out(Reading(model, tree, digits=4), max_depth)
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
