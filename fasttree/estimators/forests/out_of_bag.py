"""The importance of a forest's columns on the rows that its trees did not draw."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

from ...builders.examples import Examples
from ...builders.reader import Rows
from ...builders.tree.bagging import predict_out_of_bag, score_out_of_bag
from ...builders.tree.ensemble import forest_encoding
from ...data.tables import DerivedTable, Shuffled
from ...data.targets import have_same_classes
from ...kernels.jit import SERIAL
from ...model.bags import Bags
from ...model.fitted import Model
from ..base import Results, fitted_model, is_voting
from ..inputs import read_input
from ..parameters import check_parameter, draw_seed, whole


def bags_of(model: Model) -> Bags:
    if model.trees.is_compact:
        raise AttributeError("this forest is compact, so its trees' samples are unknown")
    if model.bags is None:
        raise AttributeError("this forest's trees were not all drawn from one table, so their samples are unknown")
    return model.bags


def permutation_importance(forest: Any, X: Any, y: Any, n_repeats: int, random_state: Any) -> Results:
    check_parameter("n_repeats", n_repeats, whole(1))
    check_parameter("random_state", random_state)
    model = fitted_model(forest)
    bags = bags_of(model)
    rng = np.random.default_rng(draw_seed(random_state))
    weights = None if bags.kept is None else np.bincount(bags.kept, minlength=bags.n_rows)
    dataset = read_input(forest, {0: Rows(X, y, weights)}, schema=model.schema)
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
    scores = np.array([score_out_of_bag(x, dataset, forest.oob_score) for x in outputs])
    falls = scores[0] - scores[1:].reshape(-1, n_repeats)
    return Results(importances=falls, importances_mean=falls.mean(axis=1), importances_std=falls.std(axis=1))
