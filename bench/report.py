"""A benchmark's results as a Markdown table and a chart."""

from __future__ import annotations

import platform
from pathlib import Path

Results = dict[str, dict[str, dict[str, float]]]  # table, library, figure

TIMES = {"fit": "fit, s", "predict": "predict, s"}


def hardware(threads: int) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{model}, {threads} thread{'s' * (threads > 1)}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])


def as_table(results: Results) -> str:
    rows = []
    for table, libraries in results.items():
        for library, x in libraries.items():
            times = [f"{x['fit']:.3g}", f"{x['predict']:.3g}", f"{x['row'] * 1e6:.0f}"]
            rows.append([table, library, *times, f"{x['memory']:.0f}", f"{x['score']:.4f}", f"{x['first_use']:.2f}"])
        peers = [x for library, x in libraries.items() if library != "fasttree"]
        if peers and (ours := libraries.get("fasttree")):
            leads = [
                min(x[name] for x in peers) / max(ours[name], 1e-9) for name in ("fit", "predict", "row", "memory")
            ]
            rows.append([table, "**lead over the best peer**", *(f"**{lead:.1f}×**" for lead in leads), "", ""])
    return markdown(["table", "library", *TIMES.values(), "one row, µs", "peak MB", "score", "first use, s"], rows)


def draw_chart(results: Results, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 3 * len(results), 4.4), layout="constrained")
    grid = figure.subplots(len(TIMES), len(results), squeeze=False)
    for line, (name, label) in zip(grid, TIMES.items(), strict=True):
        for axes, (table, libraries) in zip(line, results.items(), strict=True):
            colours = ["#d95f02" if library == "fasttree" else "#8da0b3" for library in libraries]
            bars = axes.barh(list(libraries), [x[name] for x in libraries.values()], color=colours)
            axes.bar_label(bars, fmt="%.3g", padding=2, fontsize=9)
            axes.set_title(f"{table}: {label}", fontsize=10, parse_math=False)
            axes.set_xticks([])
            axes.margins(x=0.25)
            axes.invert_yaxis()
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)
