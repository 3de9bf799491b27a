"""Scoring a forest on the rows that its trees did not draw."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from typing import Any

import numpy as np

from ...builders.dataset import Dataset
from ...builders.examples import Examples
from ...builders.survival import concordance
from ...builders.tree.bagging import predict_out_of_bag
from ...builders.tree.ensemble import forest_encoding
from ...data.tables import DerivedTable, Shuffled, Table
from ...kernels.jit import SERIAL, Array
from ...model.bags import Bags
from ...model.fitted import Model
from ..base import Results, fitted_model, is_voting
from ..ensemble import have_same_classes
from ..inputs import Rows, read_dataset
from ..parameters import check_parameter, draw_seed, whole
from ..tasks import label_outputs, score_outputs


def bags_of(model: Model) -> Bags:
    if model.trees.is_compact:
        raise AttributeError("this forest is compact, so its trees' samples are unknown")
    if model.bags is None:
        raise AttributeError("this forest's trees were not all drawn from one table, so their samples are unknown")
    return model.bags


def _score(forest: Any, outputs: Array, dataset: Dataset) -> float:
    is_tested = ~np.isnan(outputs[:, 0])
    values, weights, *_ = dataset.whole.target
    classes = dataset.classes
    is_tested &= True if weights is None else weights > 0
    if not is_tested.any():
        return np.nan
    truth = values[is_tested]
    if classes is not None:
        truth = label_outputs(truth, classes) if truth.ndim == 2 else classes[truth]
    if callable(forest.oob_score):
        return float(forest.oob_score(truth, label_outputs(outputs[is_tested], classes)))
    if dataset.target.is_censored:
        return concordance(outputs[is_tested, 0], truth, None)
    return score_outputs(outputs[is_tested], classes, truth, None)


def out_of_bag_records(forest: Any, model: Model, table: Table, dataset: Dataset) -> dict[str, Any]:
    outputs = predict_out_of_bag(model, table, bags_of(model), is_voting(forest, model), forest.n_jobs)
    if n_untested := np.isnan(outputs[:, 0]).sum():
        message = f"{n_untested} rows were in every tree's bag and have no OOB prediction; use more trees."
        warnings.warn(message, stacklevel=4)
    return {"oob_score": _score(forest, outputs, dataset), "oob_outputs": outputs}


def permutation_importance(forest: Any, X: Any, y: Any, n_repeats: int, random_state: Any) -> Results:
    check_parameter("n_repeats", n_repeats, whole(1))
    check_parameter("random_state", random_state)
    model = fitted_model(forest)
    bags = bags_of(model)
    rng = np.random.default_rng(draw_seed(random_state))
    weights = None if bags.kept is None else np.bincount(bags.kept, minlength=bags.n_rows)
    dataset = read_dataset(forest, Rows(X, y, weights), model.schema)
    table = dataset.whole.table
    if not bags.n_draws:
        raise ValueError("out-of-bag importance needs a forest with bootstrap=True")
    if table.shape[0] != bags.n_rows or not have_same_classes(dataset.classes, model.classes):
        raise ValueError(f"out-of-bag importance needs the {bags.n_rows} rows that the forest was fitted on")
    columns = [[j] for j in range(model.schema.n_features)]
    if model.trees.has_groups:
        if bags.row_weights is not None:
            weights = np.bincount(
                np.arange(bags.n_rows) if bags.kept is None else bags.kept, bags.row_weights, bags.n_rows
            )
            dataset = dataclasses.replace(
                dataset, whole=Examples(table, dataset.whole.target._replace(weights=weights))
            )
        dataset = dataset.in_order_of_time() if dataset.target.is_censored else dataset
        encoding = forest_encoding(SERIAL, dataset, forest.split_axis == "oblique")
        model, table = encoding.as_trained(model, table, dataset.kept)
        assert isinstance(table, DerivedTable)
        for k, derived in list(enumerate(table.columns))[len(columns) :]:
            columns[derived.source].append(k)
    tables = itertools.chain([table], (Shuffled(table, chosen, rng) for chosen in columns for _ in range(n_repeats)))
    outputs = (predict_out_of_bag(model, own, bags, is_voting(forest), forest.n_jobs) for own in tables)
    scores = np.array([_score(forest, x, dataset) for x in outputs])
    falls = scores[0] - scores[1:].reshape(-1, n_repeats)
    return Results(importances=falls, importances_mean=falls.mean(axis=1), importances_std=falls.std(axis=1))
