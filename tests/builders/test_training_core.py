"""The boosting core by itself: its loop, its stopping rule, its evaluation sets and a loss from outside."""

import gc
import itertools
import math
import threading
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics import mean_squared_error
from tables import labelled, learner, mixed, numeric, same_trees, sparse_counts

import fasttree
from fasttree.builders.boosting.booster import Booster
from fasttree.builders.boosting.objectives.base import Objective
from fasttree.builders.boosting.objectives.regression import REGRESSION
from fasttree.builders.boosting.params import resolve
from fasttree.builders.boosting.training import EarlyStopping
from fasttree.builders.reader import Rows
from fasttree.estimators.boosting.translation import BoostingJob
from fasttree.kernels.jit import SERIAL, inline
from fasttree.kernels.jit.simd import splat


def as_bytes(n, n_classes, seed):
    X, y = numeric(n, n_classes, seed)
    X = np.clip(X * 90 + 128, 0, 255).astype(np.uint8)
    return (np.where(np.arange(n)[:, None] % 9, X, np.nan) if seed else X), y


def log_loss(y, raw):
    return -log_softmax(np.c_[0 * raw, raw] if raw.ndim == 1 else raw, axis=1)[np.arange(len(y)), y].mean()


TABLES = {
    "mixed": lambda n, n_classes, seed: mixed(n, n_classes, seed, gaps=0.1 * seed)[:2],
    "wide": lambda n, n_classes, seed: labelled(n, n_classes, seed=seed),
    "sparse": sparse_counts,
    "bytes": as_bytes,
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (0, {"subsample": 0.7}),
        (2, {"max_depth": 10, "min_child_weight": 0}),
        (2, {"learning_rate": 3.0, "reg_lambda": 0, "min_child_weight": 0}),
        (3, {"learning_rate": 3.0, "reg_lambda": 0, "min_child_weight": 0, "max_leaf_nodes": 20}),
    ],
    ids=["sampled", "deep", "clipped", "clipped classes"],
)
def test_the_history_is_that_of_the_models_own_predictions(table, n_classes, options):
    (X, y), sets = TABLES[table](1500, n_classes, 0), [TABLES[table](n, n_classes, 1) for n in (100, 700)]
    model = learner("GradientBoosting", n_classes, **options).fit(X, y, eval_set=sets)
    for (rows, truth), found in zip(sets, model.evals_result_.values(), strict=True):
        stages = model.staged_decision_function(rows) if n_classes else model.staged_predict(rows)
        expected = [log_loss(truth, x) if n_classes else mean_squared_error(truth, x) / 2 for x in stages]
        assert found["loss"] == pytest.approx(expected, rel=1e-6)


def test_no_round_grows_beyond_the_stop(monkeypatch):
    X, y, _ = mixed(600, 2)
    model = learner("GradientBoosting", 2, n_estimators=10**7, early_stopping_rounds=40, learning_rate=0.02)
    rounds, grow_round = [], Booster.grow_round
    monkeypatch.setattr(Booster, "grow_round", lambda booster: rounds.append(grow_round(booster)))
    model.fit(X, y)
    assert len(rounds) == len(model.validation_loss_) == model.best_iteration_ + 41


@pytest.mark.parametrize("n_classes", [0, 3])
def test_rounds_that_are_grown_one_at_a_time_give_the_fitted_model(n_classes):
    X, y, weights = mixed(600, n_classes)
    model = learner("GradientBoosting", n_classes, subsample=0.7)
    job = BoostingJob(model, {0: Rows(X, y, weights)})
    booster = Booster(
        SERIAL, job.dataset, job.objective, resolve(job.params, job.dataset, job.objective, job.variant), 0
    )
    for _ in range(model.n_estimators):
        booster.grow_round()
    assert np.array_equal(booster.model().trees.nodes.value, model.fit(X, y, weights)._model.trees.nodes.value)


@pytest.mark.parametrize("options", [{}, {"drop_rate": 0.3}, {"multi_strategy": "multi_output_tree"}], ids=str)
def test_a_boosters_arrays_are_freed_without_the_garbage_collector(options, monkeypatch):
    X, y, _ = mixed(600, 3)
    model = learner("GradientBoosting", 3, validation_fraction=0.2, **options).fit(X, y)
    arrays, grow_round = [], Booster.grow_round
    monkeypatch.setattr(
        Booster, "grow_round", lambda x: (arrays.append(weakref.ref(x.scores.rows.scores)), grow_round(x))
    )
    gc.disable()
    try:
        model.fit(X, y)
        assert arrays[0]() is None
    finally:
        gc.enable()


def test_folds_call_a_users_functions_on_the_thread_of_the_fit(monkeypatch):
    X, y, _ = mixed(3000, 0)
    growing, calling, grow_round = set(), set(), Booster.grow_round
    monkeypatch.setattr(Booster, "grow_round", lambda x: (growing.add(threading.get_ident()), grow_round(x)))

    def loss(y, raw):
        calling.add(threading.get_ident())
        return raw - y, np.ones(len(y))

    def metric(y, raw):
        return loss(y, raw)[0].std()

    fasttree.cv(
        learner("GradientBoosting", 0, loss=loss, n_estimators=30, eval_metric=["loss", metric], n_jobs=2), X, y
    )
    assert calling == {threading.get_ident()} and len(growing - calling) == 2


def test_an_error_in_one_fold_ends_all_threads():
    X, y, _ = mixed(3000, 0)
    calls, n_before = itertools.count(), threading.active_count()

    def loss(y, raw):
        return (raw - y) * (1 if next(calls) < 20 else np.nan), np.ones(len(y))

    with pytest.raises(ValueError, match="gradients contain NaN"):
        fasttree.cv(learner("GradientBoosting", 0, loss=loss, n_estimators=10**6, eval_metric="rmse", n_jobs=2), X, y)
    assert threading.active_count() == n_before


def test_cv_gives_the_curves_and_the_warnings_of_fit():
    X, y, _ = mixed(400, 0)
    censored, rows = np.column_stack([np.arange(400) % 3 > 0, np.exp(y)]), np.arange(300)
    booster = fasttree.GradientBoostingSurvival(5, random_state=0)
    (model,) = fasttree.cv(booster, X, censored, cv=[(rows, np.arange(300, 400))], return_models=True).models
    expected = booster.fit(X[:300], censored[:300]).predict_survival_function(X[:300], True)
    assert model.predict_survival_function(X[:300], True) == pytest.approx(expected)
    for fit in fasttree.cv, fasttree.GradientBoostingRegressor.fit:
        with pytest.warns(UserWarning, match="huber_slope") as caught:
            fit(learner("GradientBoosting", 0, loss="huber", huber_slope=1.0), X, 1e5 * y)
        assert [x.filename for x in caught] == [__file__]


@pytest.mark.parametrize("options", [{}, {"multi_strategy": "multi_output_tree"}], ids=str)
def test_the_size_of_the_calls_changes_nothing(options):
    X, y, _ = mixed(400, 3)
    options |= {"n_estimators": 140, "subsample": 0.7, "subsample_freq": 3, "colsample_bytree": 0.6, "max_depth": 2}
    one_by_one = learner("GradientBoosting", 3, callbacks=[lambda state: None], **options).fit(X, y)
    assert same_trees(learner("GradientBoosting", 3, **options).fit(X, y), one_by_one)
    continued = learner("GradientBoosting", 3, warm_start=True, **options | {"n_estimators": 50}).fit(X, y)
    assert same_trees(continued.set_params(n_estimators=140).fit(X, y), one_by_one)


def test_threads_that_take_whole_folds_change_nothing():
    X, y, weights = mixed(3000, 2)

    def results(n_jobs):
        model = learner("GradientBoosting", 2, eval_metric=["auc", "loss"], n_jobs=n_jobs)
        return fasttree.cv(model, X, y, weights, cv=3), learner("AutoBoost", 2, effort="low", n_jobs=n_jobs).fit(X, y)

    (folds, auto), (alone, auto_alone) = results(2), results(1)
    assert all(np.array_equal(folds[name], alone[name]) for name in alone) and same_trees(auto, auto_alone)


def stop_by_definition(values, patience, min_delta, tries_every_round):
    """The number of values after which LightGBM, or scikit-learn, stops."""
    best, best_round = math.inf, 0
    for n, value in enumerate(values, 1):
        if value < best - min_delta:
            best, best_round = value, n
        if tries_every_round:
            if n > patience and min(values[n - patience : n]) >= values[n - patience - 1] - min_delta:
                return n
        elif n - best_round >= patience:
            return n
    return len(values)


@pytest.mark.parametrize("tries_every_round", [False, True])
def test_the_one_stopping_rule_is_that_of_the_other_libraries(tries_every_round):
    for rng in map(np.random.default_rng, range(300)):
        values = (rng.integers(-3, 3, 60).cumsum() / 4).tolist()
        patience, min_delta, n_seen = int(rng.integers(1, 8)), rng.choice([0, 0.25, 0.6]), 0
        rule = EarlyStopping(
            patience, watched=lambda seen: seen, min_delta=min_delta, tries_every_round=tries_every_round
        )
        while n_seen < len(values) and (n_due := rule.rounds_until_due(values[:n_seen])) > 0:
            n_seen = min(len(values), n_seen + n_due)
        assert n_seen == stop_by_definition(values, patience, min_delta, tries_every_round)


class DoubledLoss(NamedTuple):
    @inline
    def at(self, column, row, score, y):
        return (score - y) * (score - y), 2.0 * (score - y), splat(2.0)


class Doubled(Objective):
    name = "huber"  # A name that the estimator accepts.

    def loss(self):
        return DoubledLoss()


def test_a_new_loss_is_one_class_and_one_struct(monkeypatch):
    monkeypatch.setitem(REGRESSION, "huber", Doubled)
    X, y, weights = mixed(800, 0)
    options = {"reg_lambda": 0, "min_child_weight": 0, "monotonic_cst": {"a": 1}, "early_stopping_rounds": 3}
    doubled, plain = (learner("GradientBoosting", 0, loss=loss, **options) for loss in ("huber", "squared_error"))
    assert doubled.fit(X, y, weights).predict(X) == pytest.approx(plain.fit(X, y, weights).predict(X))
    found, expected = (fasttree.cv(model, X, y, cv=2)["test-loss-mean"] for model in (doubled, plain))
    assert found == pytest.approx(2 * expected)


def test_a_custom_losss_measure_and_the_forms_of_eval_set_and_iteration_range():
    X, y = numeric(300, 0)
    built_in, custom = (
        fasttree.GradientBoostingRegressor(4, loss=loss).fit(X, y, eval_set=(X, y))
        for loss in ("squared_error", lambda y, raw: (raw - y, np.ones(len(y))))
    )
    assert np.diff(custom.validation_loss_) == pytest.approx(np.diff(built_in.validation_loss_), rel=1e-4)
    with pytest.raises(ValueError, match="pair of ints"):
        custom.predict(X, iteration_range=(0, 1, 2))
    with pytest.raises(ValueError, match="other outputs"):
        fasttree.merge([fasttree.RandomForestRegressor(2).fit(X, target) for target in (y, X[:, :2])])
