"""What is measured on: the shared workloads, generated tables, or the user's own file."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
WORKLOADS = ("physics", "friedman", "fashion", "flights")
GENERATED = ("generated-classes", "generated-values")


class Table(NamedTuple):
    task: str
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def default_names() -> tuple[str, ...]:
    return WORKLOADS if (SHARED / "workloads.py").exists() else GENERATED


def _shared(name: str, rows: int | None) -> Table:
    if not (SHARED / "workloads.py").exists():
        raise SystemExit(f"{name} needs {SHARED / 'workloads.py'}; try {' or '.join(GENERATED)}")
    spec = importlib.util.spec_from_file_location("workloads", SHARED / "workloads.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return Table(*getattr(module, name)(*([rows] if rows else [])))


def _split(task: str, X: Any, y: np.ndarray, n_test: int) -> Table:
    return Table(task, X[n_test:], y[n_test:], X[:n_test], y[:n_test])


def _generated(name: str, rows: int) -> Table:
    from fasttree.cli.demo import generate

    X, signal = generate(rows + 50_000, n_features=20)
    if name == "generated-values":
        return _split("regression", X, signal, 50_000)
    return _split("classification", X, (signal > 0).astype(np.int64), 50_000)


def _own_file(path: Path, rows: int | None, target: str | None) -> Table:
    import pandas as pd

    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    target = target or frame.columns[-1]
    if target not in frame:
        raise SystemExit(f"{path} has no column {target!r}; it has {list(frame.columns)}")
    frame = frame.dropna(subset=target).sample(frac=1, random_state=0).iloc[:rows]
    y = frame.pop(target)
    X = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    if y.dtype.kind in "fiu" and y.nunique() > 20:
        return _split("regression", X, y.to_numpy(float), len(y) // 5)
    return _split("classification", X, y.factorize(sort=True)[0], len(y) // 5)


def load(name: str, rows: int | None = None, target: str | None = None) -> Table:
    if name in (*WORKLOADS, "words"):
        return _shared(name, rows)
    if name in GENERATED:
        return _generated(name, rows or 200_000)
    if not Path(name).is_file():
        raise SystemExit(f"{name} is neither a file nor one of {', '.join(WORKLOADS + GENERATED)}")
    return _own_file(Path(name), rows, target)
