"""Test loss against time without tuning, on the shared suite of real tables, with one thread.

python -m bench accuracy                           # every installed library, on every table
python -m bench accuracy adult wine --libraries auto catboost

The peers' results are kept for each version and CPU, and are measured only once.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import importlib.util
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from fasttree.data.archive import replacing

from . import report
from .tables import SHARED
from .tables import open_suite as open_folder

BASELINE = "catboost"
# The package, the start of its classes' names, and what it needs to run quietly on one thread.
LIBRARIES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "auto": ("fasttree", "AutoBoost", {"n_jobs": 1, "random_state": 0}),
    "auto-low": ("fasttree", "AutoBoost", {"n_jobs": 1, "random_state": 0, "effort": "low"}),
    "boosting": ("fasttree", "GradientBoosting", {"n_jobs": 1, "random_state": 0}),
    "catboost": ("catboost", "CatBoost", {"thread_count": 1, "verbose": False, "allow_writing_files": False}),
    "chimeraboost": ("chimeraboost", "ChimeraBoost", {"thread_count": 1, "random_state": 0}),
    "lightgbm": ("lightgbm", "LGBM", {"n_jobs": 1, "verbose": -1}),
    "xgboost": ("xgboost", "XGB", {"n_jobs": 1, "enable_categorical": True}),
}
Figures = dict[str, dict[str, dict[str, float]]]  # library, table, "loss" or "cpu"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="default: all that are installed")
    parser.add_argument("--suite", type=Path, default=SHARED, help="the folder of suite.py")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return parser.parse_args()


def open_suite(folder: Path, tables: list[str]) -> tuple[Any, list[str]]:
    """The suite's module, and the named tables, or else all."""
    suite = open_folder(folder)
    if unknown := set(tables) - set(suite.names()):
        raise SystemExit(f"{unknown.pop()!r} is none of the tables {', '.join(suite.names())}")
    return suite, tables or suite.names()


def as_input(library: str, X: Any) -> tuple[Any, dict[str, Any]]:
    """The table as a library wants it, and the further arguments of its fit."""
    categorical = [j for j, dtype in enumerate(X.dtypes) if dtype == "category"]
    X = X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)
    if library in ("catboost", "chimeraboost") and categorical:
        return X.assign(**{f"x{j}": X[f"x{j}"].cat.codes for j in categorical}), {"cat_features": categorical}
    return X, {}


def fit_and_test(library: str, suite: Any, split: Any) -> dict[str, float]:
    package, family, parameters = LIBRARIES[library]
    has_classes = split.task == "classification"
    model = getattr(importlib.import_module(package), family + ("Classifier" if has_classes else "Regressor"))(
        **parameters
    )
    (X, arguments), (X_test, _) = as_input(library, split.X), as_input(library, split.X_test)
    started = time.process_time()
    model.fit(X, split.y, **arguments)
    seconds = time.process_time() - started
    return {
        "loss": suite.loss(split, model.predict_proba(X_test) if has_classes else model.predict(X_test)),
        "cpu": seconds,
    }


def measure(library: str, suite: Any, table: str) -> dict[str, float]:
    """The means over a table's folds. Libraries that compile do so in an untimed fit."""
    splits = list(suite.splits(table))
    if library == "chimeraboost":  # Its kernels depend on the number of rows.
        fit_and_test(library, suite, splits[0])
    elif LIBRARIES[library][0] == "fasttree":
        X, y = splits[0].X, splits[0].y
        rows = np.union1d(np.arange(300), np.unique(y, return_index=True)[1][:100])
        fit_and_test(library, suite, splits[0]._replace(X=X.iloc[rows], y=y[rows]))
    folds = [fit_and_test(library, suite, split) for split in splits]
    return {name: float(np.mean([fold[name] for fold in folds])) for name in folds[0]}


def measure_once(library: str, suite: Any, table: str, store: Path) -> dict[str, float]:
    package = LIBRARIES[library][0]
    if package == "fasttree":
        return measure(library, suite, table)
    key = f"{table}, {library} {importlib.import_module(package).__version__}, {report.hardware(1)}"
    kept = json.loads(store.read_text()) if store.exists() else {}
    if key not in kept:
        kept[key] = measure(library, suite, table)
        with replacing(store) as file:
            file.write(json.dumps(kept, indent=1).encode())
    return kept[key]


def read_reference(folder: Path, tables: list[str]) -> Figures:
    """The peers' losses that come with the suite. Their times are from another CPU, and are left out."""
    path = folder / "reference" / "suite.jsonl"
    figures: Figures = {}
    for line in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if line["name"] in LIBRARIES and line["table"] in tables:
            figures.setdefault(line["name"], {})[line["table"]] = line | {"cpu": np.nan}
    return figures


def ratios(figures: Figures, library: str, name: str) -> np.ndarray:
    return np.array([figures[library][table][name] / theirs[name] for table, theirs in figures[BASELINE].items()])


def mean_ratio(figures: Figures, library: str, name: str) -> float:
    return float(np.exp(np.log(ratios(figures, library, name)).mean()))


def as_table(figures: Figures, titles: dict[str, str]) -> str:
    losses = np.column_stack([ratios(figures, library, "loss") for library in figures])
    lines = dict(zip(figures[BASELINE], losses, strict=True)) | {"**worst table**": losses.max(axis=0)}
    lines["**median table**"] = np.median(losses, axis=0)
    for name, title in ("loss", "**loss**"), ("cpu", "**time**"):
        lines[title] = np.array([mean_ratio(figures, library, name) for library in figures])
    rows = [[title, *(f"{x:.3f}" for x in line)] for title, line in lines.items()]
    return report.markdown([f"over {titles[BASELINE]}", *titles.values()], rows)


def draw_chart(figures: Figures, titles: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(6.4, 4), layout="constrained").subplots()
    for library, title in titles.items():
        point = mean_ratio(figures, library, "cpu"), mean_ratio(figures, library, "loss")
        axes.plot(*point, "o", color="#d95f02" if LIBRARIES[library][0] == "fasttree" else "#8da0b3")
        axes.annotate(title, point, xytext=(0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="time of a fit, over CatBoost's", ylabel="test loss, over CatBoost's")
    axes.margins(0.15)
    axes.figure.savefig(path, dpi=100)


def main() -> None:
    arguments = parse_arguments()
    suite, tables = open_suite(arguments.suite, arguments.tables)
    libraries = arguments.libraries or [name for name, x in LIBRARIES.items() if importlib.util.find_spec(x[0])]
    figures = read_reference(arguments.suite, tables)
    if BASELINE not in {*libraries, *figures}:
        raise SystemExit(f"every figure is a ratio to that of {BASELINE}; install it")
    arguments.out.mkdir(parents=True, exist_ok=True)
    figures |= {library: {} for library in libraries}
    for table in tables:  # Libraries take turns, so that a drift in speed meets all alike.
        for library in libraries:
            figures[library][table] = x = measure_once(library, suite, table, arguments.out / "accuracy-peers.json")
            print(f"{table}, {library}: loss {x['loss']:.4f}, {x['cpu']:.2f} s", file=sys.stderr)
    titles = {library: library + "*" * (library not in libraries) for library in figures}
    text = f"{report.hardware(1)}. Means are geometric.\n\n{as_table(figures, titles)}\n"
    if len(libraries) < len(figures):
        text += "\n\\* The suite's reference losses.\n"
    print(text)
    (arguments.out / "accuracy.md").write_text(text)
    if BASELINE in libraries:
        draw_chart(figures, {name: titles[name] for name in libraries}, arguments.out / "accuracy.png")
