"""Every predictor gives the very bits of the plain walk."""

import itertools

import numpy as np
import pandas as pd
import pytest
from conftest import seeds
from tables import learner, numeric

from fasttree import workers
from fasttree.estimators.base import encode_rows
from fasttree.model.predictor import Predictor

pytestmark = pytest.mark.slow

FAMILIES = [("GradientBoosting", 0), ("GradientBoosting", 3), ("RandomForest", 3), ("ExtraTrees", 0)]


def table(rng, n, form):
    X = rng.normal(size=(n, 6))
    if form == "bytes":
        return (X * 90 + 128).clip(0, 255).astype(np.uint8)
    X[:, 1] = X[:, 1].round()
    X[:, :3] = np.where(rng.random((n, 3)) < rng.choice([0, 0.002, 0.3]), np.nan, X[:, :3])
    X[:, 3] = np.where(np.abs(X[:, 3]) > 2, X[:, 3] * np.inf, X[:, 3])
    if form != "frame":
        return X.astype(form, order=rng.choice([*"CF"]))
    labels = {f"of {k}": pd.Categorical.from_codes(rng.integers(-1, k, n), range(k)) for k in (2, 70, 255)}
    return pd.DataFrame(X, columns=[*"abcdef"]).assign(**labels)


def sums(model, X, name):
    fitted = model._model
    predictor, out = Predictor(fitted.trees, fitted.schema), np.full((len(X), fitted.width), 0.1)
    predictor.add_by(name, encode_rows(model, X), 2, out)
    return out


@seeds(40)
def test_each_predictor_agrees_with_the_plain_walk(seed):
    rng = np.random.default_rng(seed)
    (family, n_classes), form = FAMILIES[seed % 4], rng.choice(["f4", "f8", "bytes", "frame"])
    model = learner(family, n_classes, n_estimators=int(rng.integers(1, 11)), max_depth=rng.choice([1, 4, 14]))
    model.set_params(max_bins=[255, None][seed % 3 == 0])
    if family == "GradientBoosting":
        model.set_params(multi_strategy=rng.choice(["auto", "multi_output_tree"]), gamma=rng.choice([0, 0, 1.0]))
    X = table(rng, 2500, form)
    model.fit(X, rng.integers(0, n_classes, len(X)) if n_classes else rng.normal(size=len(X)))
    model = model.compact() if rng.random() < 0.3 else model
    new = table(rng, 1500, form)
    if form == "f8":  # rows on the thresholds
        nodes = model._model.trees.nodes
        inner = np.flatnonzero(nodes.feature >= 0)[:1500]
        new[np.arange(len(inner)), nodes.feature[inner]] = nodes.threshold[inner]
    expected = sums(model, new, "walk")
    assert model._model.predictor.quantizer is not None
    names = ["few", "packed", "sliced", *["bytes"] * int(form == "bytes")]
    for name, n in itertools.product(names, [1, 65, 256, 512, 1500]):
        assert (name == "few" and n > 256) or np.array_equal(sums(model, new[:n], name), expected[:n]), (name, n)


def test_the_choice_follows_the_rows_and_the_trees():
    X, y = numeric(30_000, 0)
    booster, forest = learner("GradientBoosting", 0, n_estimators=60).fit(X, y), learner("RandomForest", 0).fit(X, y)
    choices = [[model._model.predictor._quickest(n, False) for n in (3, 4096)] for model in (booster, forest)]
    assert choices == [["few", "sliced"], ["few", "packed"]]


@pytest.mark.parametrize("n_rows", [5, 400])
def test_threads_that_predict_small_batches_at_once(n_rows):
    X, y = numeric(20_000, 0)
    model = learner("GradientBoosting", 0, n_estimators=60).fit(X, y)
    expected = model.predict(X)
    found = workers.map_threads(model.predict, np.split(X, len(X) // n_rows), 4)
    assert np.array_equal(np.concatenate(found), expected) and model._model.predictor._calls
