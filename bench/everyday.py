"""A ported script on the suite's real tables, against the original libraries.

python -m bench everyday                  # every table
python -m bench everyday adult wine --repeats 5

Each fit has 300 rounds at the rate 0.03, 80% of the rows, 70% of the columns and one evaluation set. Binning counts.
The peer "forests" is the faster of oneDAL's and scikit-learn's random forests; all three have their defaults.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fasttree
from fasttree import compat

from . import report
from .accuracy import as_input, open_suite
from .libraries import as_codes, as_codes_without_missing
from .repeat import alternate
from .tables import SHARED

SETTINGS = {"learning_rate": 0.03, "subsample": 0.8, "colsample_bytree": 0.7, "random_state": 0}
# The start of each peer's class names, its own settings, and the further arguments of its fit.
PEERS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "lightgbm": ("LGBM", {"num_leaves": 48, "subsample_freq": 1, "verbose": -1}, {}),
    "xgboost": ("XGB", {"max_depth": 6, "enable_categorical": True}, {"verbose": False}),
}
LABELS = {
    "lightgbm": "boosting, against LightGBM",
    "xgboost": "boosting, against XGBoost",
    "forests": "forest, against oneDAL or scikit-learn",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "forests"], default=[*PEERS, "forests"])
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--trees", type=int, default=100, help="of a forest")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="turns of each library; the best time counts")
    parser.add_argument("--suite", type=Path, default=SHARED, help="the folder of suite.py")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    return parser.parse_args()


def race_forests(suite: Any, split: Any, arguments: argparse.Namespace) -> list[float]:
    has_classes = split.task == "classification"
    name = "RandomForest" + ("Classifier" if has_classes else "Regressor")
    libraries = [(fasttree, lambda X: X), (importlib.import_module("sklearn.ensemble"), as_codes)]
    if importlib.util.find_spec("sklearnex"):
        libraries.append((importlib.import_module("sklearnex.ensemble"), as_codes_without_missing))
    models = [getattr(x, name)(arguments.trees, n_jobs=arguments.threads, random_state=0) for x, _ in libraries]
    fits = [partial(model.fit, form(split.X), split.y) for model, (_, form) in zip(models, libraries, strict=True)]
    fits[0]()
    times = list(alternate(dict(enumerate(fits)), arguments.repeats).values())
    fastest = 1 + int(np.argmin(times[1:]))
    ours, theirs = (
        suite.loss(
            split, getattr(models[k], "predict_proba" if has_classes else "predict")(libraries[k][1](split.X_test))
        )
        for k in (0, fastest)
    )
    return [times[fastest], times[0], times[fastest] / times[0], ours / theirs]


def race(peer: str, suite: Any, split: Any, arguments: argparse.Namespace) -> list[float]:
    """The peer's seconds, ours, our lead, and our test loss over the peer's."""
    if peer == "forests":
        return race_forests(suite, split, arguments)
    stem, settings, options = PEERS[peer]
    has_classes = split.task == "classification"
    X, X_test = (as_input(peer, rows)[0] for rows in (split.X, split.X_test))
    settings = SETTINGS | settings | {"n_estimators": arguments.rounds, "n_jobs": arguments.threads}
    name = stem + ("Classifier" if has_classes else "Regressor")
    models = [getattr(library, name)(**settings) for library in (importlib.import_module(peer), compat)]
    fits = [partial(model.fit, X, split.y, eval_set=[(X_test, split.y_test)], **options) for model in models]
    fits[1]()  # This compiles what the table needs.
    theirs, ours = alternate(dict(enumerate(fits)), arguments.repeats).values()
    losses = [suite.loss(split, x.predict_proba(X_test) if has_classes else x.predict(X_test)) for x in models]
    return [theirs, ours, theirs / ours, losses[1] / losses[0]]


def draw_chart(sizes: list[int], leads: np.ndarray, peers: list[str], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3), layout="constrained").subplots()
    for peer, own, marker in zip(peers, leads.T, "os^", strict=False):
        axes.plot(sizes, own, marker, alpha=0.8, label=LABELS[peer])
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="training rows of each real table", ylabel="times as fast to fit")
    axes.set_yticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    axes.yaxis.minorticks_off()
    axes.set_title(title, fontsize=9)
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    axes.figure.savefig(path, dpi=110)


def main() -> None:
    arguments = parse_arguments()
    suite, tables = open_suite(arguments.suite, arguments.tables)
    warnings.simplefilter("ignore")
    rows, figures, sizes = [], [], []
    for table in tables:
        split = next(suite.splits(table))
        sizes.append(len(split.y))
        figures.append([x for peer in arguments.peers for x in race(peer, suite, split, arguments)])
        rows.append([table, "{:,} × {}".format(*split.X.shape), *(f"{x:.3f}" for x in figures[-1])])
        print(*rows[-1], sep="; ", file=sys.stderr)
    rows.append(["**geometric mean**", "", *(f"{x:.3f}" for x in np.exp(np.log(figures).mean(axis=0)))])
    least, most = np.min(figures, axis=0), np.max(figures, axis=0)
    worst = [["", "", f"{lead:.3f}", f"{loss:.3f}"] for lead, loss in zip(least[2::4], most[3::4], strict=True)]
    rows.append(["**worst table**", "", *(cell for cells in worst for cell in cells)])
    titles = [title for peer in arguments.peers for title in (f"{peer}, s", "ours, s", "lead", "loss ÷ theirs")]
    text = f"{report.hardware(arguments.threads)}\n\n{report.markdown(['table', 'size', *titles], rows)}\n"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "everyday.md").write_text(text, encoding="utf-8")
    leads, title = np.array(figures)[:, 2::4], report.hardware(arguments.threads)
    draw_chart(sizes, leads, arguments.peers, title, arguments.out / "everyday.png")
