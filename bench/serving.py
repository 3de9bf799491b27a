"""Predicting with a booster's trees, against the original, oneDAL and TL2cgen.

python -m bench serving
python -m bench serving --shapes "depth 8" --rows 20 500 --peers oneDAL

XGBoost grows the trees of a given depth, and LightGBM those of 200 leaves. Every library gives class probabilities.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fasttree

from . import report, tables
from .repeat import best_time, timed

SHAPES = {"depth 5": 5, "depth 8": 8, "depth 11": 11, "200 leaves": 200}
PEERS = ("original", "oneDAL", "TL2cgen")
ROWS_PER_TURN = 20_000  # Small batches are repeated, each time with other rows.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", default=tables.default_names()[0], help="of numbers, with two classes")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 20, 500, 100_000])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--trees", type=int, default=150)
    parser.add_argument("--training-rows", type=int, default=200_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5, help="turns of each library; the best time counts")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return parser.parse_args()


def grow(shape: str, table: tables.Table, arguments: argparse.Namespace) -> Any:
    import lightgbm
    import xgboost

    shared = {"n_estimators": arguments.trees, "learning_rate": 0.1, "n_jobs": arguments.threads}
    if shape.startswith("depth"):
        return xgboost.XGBClassifier(max_depth=SHAPES[shape], **shared).fit(table.X, table.y)
    return lightgbm.LGBMClassifier(num_leaves=SHAPES[shape], verbose=-1, **shared).fit(table.X, table.y)


def predictor(peer: str, original: Any, threads: int, folder: str) -> Callable[[Any], Any]:
    booster = original.get_booster() if hasattr(original, "get_booster") else original.booster_
    if peer == "oneDAL":
        import daal4py
        import daal4py.mb

        daal4py.daalinit(threads)
        return daal4py.mb.convert_model(booster).predict_proba
    if peer == "TL2cgen":
        import tl2cgen
        from treelite import frontend

        source = (frontend.from_xgboost if hasattr(original, "get_booster") else frontend.from_lightgbm)(booster)
        path = Path(folder) / f"{id(original)}.so"
        tl2cgen.export_lib(source, "gcc", path, {"parallel_comp": 4 * threads, "quantize": 1}, nthread=threads)
        compiled = tl2cgen.Predictor(path, nthread=threads)
        return lambda X: compiled.predict(tl2cgen.DMatrix(X, dtype=compiled.threshold_type))
    return original.predict_proba


def microseconds(calls: dict[str, Callable[[Any], Any]], X: Any, n_rows: int, repeats: int) -> dict[str, float]:
    batches = [X[first : first + n_rows] for first in range(0, min(ROWS_PER_TURN, 200 * n_rows), n_rows)]

    def run(call: Callable[[Any], Any]) -> None:
        for batch in batches:
            call(batch)

    # A library's idle threads go on spinning for a while, so each is called twice in a row.
    turns = {name: partial(run, call) for name, call in calls.items()}
    times = [{name: best_time(turn, 2) for name, turn in turns.items()} for _ in range(repeats)]
    return {name: 1e6 * min(turn[name] for turn in times) / len(batches) for name in calls}


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    table = tables.load(arguments.table, arguments.training_rows)
    X = np.resize(table.X_test, (max(*arguments.rows, ROWS_PER_TURN), table.X.shape[1]))
    lines, leads = [], []
    for shape in arguments.shapes:
        original = grow(shape, table, arguments)
        with tempfile.TemporaryDirectory() as folder:
            calls = {peer: predictor(peer, original, arguments.threads, folder) for peer in arguments.peers}
            ours, again = (fasttree.from_model(original).set_params(n_jobs=arguments.threads) for _ in range(2))
            chances = ours.predict_proba(X)[:, 1]
            for peer, call in calls.items():
                share = np.mean(~np.isclose(call(X).reshape(len(X), -1)[:, -1], chances, rtol=0, atol=1e-4))
                # oneDAL rounds LightGBM's thresholds to float32, which sends a rare row the other way.
                if share > (1e-4 if peer == "oneDAL" else 0):
                    raise SystemExit(f"{peer} predicts otherwise for {share:.3%} of the rows")
            first = 1e6 * timed(partial(again.predict_proba, X))
            for n_rows in arguments.rows:
                times = microseconds({"fasttree": ours.predict_proba} | calls, X, n_rows, arguments.repeats)
                leads.append(min(times[peer] for peer in calls) / times["fasttree"])
                cells = [f"{x:,.1f}" for x in times.values()]
                lines.append([shape, f"{n_rows:,}", *cells, f"{leads[-1]:.2f}", f"{first:,.0f}" * (n_rows == len(X))])
                print(*lines[-1], sep="; ", file=sys.stderr)
    blank = [""] * (2 + len(arguments.peers))
    lines.append(["**geometric mean**", *blank, f"{np.exp(np.log(leads).mean()):.2f}", ""])
    lines.append(["**worst cell**", *blank, f"{min(leads):.2f}", ""])
    titles = [
        "trees",
        "rows",
        *(f"{name}, µs" for name in ("fasttree", *arguments.peers)),
        "lead",
        "our first call, µs",
    ]
    text = f"{report.hardware(arguments.threads)}\n\n{report.markdown(titles, lines)}\n"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "serving.md").write_text(text, encoding="utf-8")
