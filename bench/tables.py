"""What is measured on: the shared workloads, generated tables, or the user's own file."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
WORKLOADS = ("physics", "friedman", "fashion", "flights")
GENERATED = ("generated-classes", "generated-values")
TINY = "FASTTREE_BENCH_TINY"
TINY_ROWS = 2000


class Table(NamedTuple):
    task: str
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def is_tiny() -> bool:
    """Whether studies are only being tried out. It is a variable of the environment, for their child processes."""
    return bool(os.environ.get(TINY))


def rows(n_rows: int) -> int:
    return min(n_rows, TINY_ROWS) if is_tiny() else n_rows


def rounds(n_rounds: int) -> int:
    return min(n_rounds, 4) if is_tiny() else n_rounds


def some(items: Any) -> Any:
    return items[:1] if is_tiny() else items


def default_names() -> tuple[str, ...]:
    return some(WORKLOADS if (SHARED / "workloads.py").exists() else GENERATED)


def open_suite(folder: Path = SHARED) -> Any:
    if not (folder / "suite.py").exists():
        raise SystemExit(f"the suite of tables needs {folder / 'suite.py'}")
    sys.path.append(str(folder))
    return importlib.import_module("suite")


def suite_splits(task: str = "") -> Iterator[tuple[str, list[Any]]]:
    """The suite's tables of a task, each with its folds."""
    suite = open_suite()
    for name in ("telco_churn", "computers") if is_tiny() else suite.names():
        splits = [x._replace(X=x.X[: rows(len(x.y))], y=x.y[: rows(len(x.y))]) for x in some([*suite.splits(name)])]
        if task in ("", splits[0].task):
            yield name, splits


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
    if is_tiny() and rows != TINY_ROWS:
        task, *arrays = load(name, TINY_ROWS, target)
        return Table(task, *(x[:TINY_ROWS] for x in arrays))
    if name in (*WORKLOADS, "words"):
        return _shared(name, rows)
    if name in GENERATED:
        return _generated(name, rows or 200_000)
    if not Path(name).is_file():
        raise SystemExit(f"{name} is neither a file nor one of {', '.join(WORKLOADS + GENERATED)}")
    return _own_file(Path(name), rows, target)
