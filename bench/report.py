"""A benchmark's results as a Markdown table and a chart."""

from __future__ import annotations

import platform
from pathlib import Path

Results = dict[str, dict[str, dict[str, float]]]  # table, library, figure

TIMES = {"fit": "fit, s", "predict": "predict, s"}
COSTS = {
    "fit": ("fit, s", 1),
    "first_predict": ("first predict, ms", 1e3),
    "predict": ("later, ms", 1e3),
    "row": ("one row, µs", 1e6),
    "frame_row": ("as a DataFrame, µs", 1e6),
    "memory": ("peak MB", 1),
}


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
            costs = [f"{x[name] * unit:.4g}" for name, (_, unit) in COSTS.items()]
            rows.append([table, library, *costs, f"{x['score']:.4f}", f"{x['first_use']:.2f}"])
        peers = [x for library, x in libraries.items() if library != "fasttree"]
        if peers and (ours := libraries.get("fasttree")):
            leads = [min(x[name] for x in peers) / max(ours[name], 1e-9) for name in COSTS]
            rows.append([table, "**lead over the best peer**", *(f"**{lead:.2f}×**" for lead in leads), "", ""])
    rows = [[*row[:2], *("" if "nan" in x else x for x in row[2:])] for row in rows]
    return markdown(["table", "library", *(title for title, _ in COSTS.values()), "score", "first use, s"], rows)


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
