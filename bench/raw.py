"""Tables with dates and free text. Each study yields a header and then rows."""

from __future__ import annotations

from functools import partial

import numpy as np

import fasttree

from . import tables
from .comparisons import Rows
from .repeat import alternate, best_time


def raw_tables() -> Rows:
    """AutoBoost at low effort against skrub's stock pipeline, and against itself without derived features."""
    import skrub

    suite, figures = tables.open_suite(), []
    yield ["table", "loss", "÷ that without derived features", "÷ skrub's", "fit, s", "skrub's fit, s"]
    for name, split in tables.some([*suite.raw_tables()]):
        has_classes, n_rows = split.task == "classification", tables.rows(len(split.y))
        kind = fasttree.AutoBoostClassifier if has_classes else fasttree.AutoBoostRegressor
        models = [kind(effort="low", random_state=0, derived_features=x) for x in ("auto", None)]
        models.append(skrub.tabular_pipeline("classifier" if has_classes else "regressor"))
        fits = {k: partial(model.fit, split.X[:n_rows], split.y[:n_rows]) for k, model in enumerate(models)}
        seconds = alternate(fits, 2)
        ours, without, theirs = (
            suite.loss(split, (x.predict_proba if has_classes else x.predict)(split.X_test)) for x in models
        )
        figures.append([ours / without, ours / theirs, seconds[0], seconds[2]])
        yield [name, ours, *figures[-1]]
    means, sums = np.exp(np.log(figures).mean(axis=0)).tolist(), np.sum(figures, axis=0).tolist()
    yield ["geometric mean, or sum", "", *means[:2], *sums[2:]]


def raw_row() -> Rows:
    """One row of a DataFrame with a date and a review."""
    import pandas as pd

    split = dict(tables.open_suite().raw_tables())["food_reviews"]
    yield ["time zone", "trees", "µs"]
    for zone in tables.some([None, "America/New_York"]):
        X = split.X.assign(day=pd.date_range("2020-01-01", periods=len(split.X), freq="5h", tz=zone))
        model = fasttree.AutoBoostClassifier(effort="low", random_state=0).fit(X, split.y)
        rows = [X[k : k + 1] for k in range(200)]
        seconds = best_time(lambda predict=model.predict_proba, rows=rows: [*map(predict, rows)], 20)
        yield [zone, len(model), 1e6 * seconds / len(rows)]
