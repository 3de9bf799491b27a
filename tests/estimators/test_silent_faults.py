"""Inputs that would give a wrong model without a sign: each gives the right one, a warning or an error."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from tables import labelled, learner, mixed, numeric, outputs, queried

import fasttree
from fasttree import GradientBoostingRegressor, embed
from fasttree import host as memory
from fasttree.builders.boosting.objectives.ranking import Ranking
from fasttree.builders.examples import Target
from fasttree.data import binning, layouts
from fasttree.estimators.base import encode_rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_ranking_metrics_are_means_over_the_orders_of_tied_rows():
    grades, scores = np.array([2.0, 0, 1, 0, 3, 0]), np.array([1.0, 1, 0, 0, 0, -1])

    def measure(order, credits_order):
        ranking = Ranking(Target(grades[order], None, 0, queries=np.zeros(6, int)), credits_order=credits_order)
        return [ranking.ndcg(scores[order], 3), *(ranking.mean_average_precision(scores[order], k) for k in (3, 9))]

    every = [measure(list(order), True) for order in itertools.permutations(range(6))]
    assert np.ptp(every, axis=0).min() > 0.1 and measure(slice(None), False) == pytest.approx(np.mean(every, axis=0))
    assert np.mean(every, axis=0)[0] == pytest.approx(metrics.ndcg_score([2**grades - 1], [scores], k=3))


def test_the_rankers_loss_gives_no_credit_for_sorted_rows():
    X, y, qid = queried()
    rows = np.lexsort((-y, qid))
    model = fasttree.GradientBoostingRanker(1, max_depth=1, eval_metric="ndcg@30")
    model.fit(X[rows], y[rows], qid=qid[rows], eval_set=[(X, y)], eval_qid=[qid])
    assert model.train_loss_ == pytest.approx(1 - model.validation_loss_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("sample_rows", [100_000, 500])
def test_bins_follow_the_weights(form, sample_rows, monkeypatch):
    monkeypatch.setattr(layouts, "FEWEST_SPARSE_CELLS", 0)
    for module in binning, fasttree.data.sparse_binning:
        monkeypatch.setattr(module, "SAMPLE_ROWS", sample_rows)
    rng = np.random.default_rng(0)
    X = rng.random((40_000, 2)) * (rng.random((40_000, 2)) < [0.2, 0.004])
    weights = np.where(X[:, 0] > 0.9, 500.0, 1.0)
    model = fasttree.DecisionTreeRegressor(max_bins=32).fit(form(X), X[:, 0], weights)
    assert np.count_nonzero(np.unique(model.tree_.threshold[model.tree_.feature == 0]) > 0.9) >= 8
    dense = fasttree.DecisionTreeRegressor(max_bins=32).fit(X, X[:, 0] + X[:, 1], weights)
    assert model.fit(form(X), X[:, 0] + X[:, 1], weights).predict(X) == pytest.approx(dense.predict(X))


def test_a_forest_with_max_samples_draws_by_weight(tmp_path):
    X, y = numeric(200, 0)
    weights = np.tile([0.0, 1, 1, 8], 50)
    model = learner("RandomForest", 0, n_estimators=60, max_samples=50, oob_score=True).fit(X, y, weights)
    model.save(tmp_path / "model")
    drawn = np.array(fasttree.load(tmp_path / "model").estimators_samples_)
    assert np.bincount(drawn.ravel() % 4) / drawn.size == pytest.approx([0, 0.1, 0.1, 0.8], abs=0.02)
    assert [tree.tree_.value[0, 0] for tree in model.estimators_] == pytest.approx(y[drawn].mean(axis=1))


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GradientBoosting"])
def test_ordered_categories_split_as_their_positions_do(family, max_bins):
    X, y = labelled(n_labels=300 if max_bins else 30)
    codes = np.random.default_rng(0).integers(-1, 70, len(y))
    y = y + np.sin(codes)
    grades = pd.Categorical.from_codes(codes, [f"g{k}" for k in range(70, 0, -1)], ordered=True)
    tables = X.assign(grade=grades), X.assign(grade=np.where(codes < 0, np.nan, codes))
    ordered, numbers = (learner(family, 0, max_depth=5, max_bins=max_bins).fit(table, y) for table in tables)
    assert np.array_equal(ordered.predict(tables[0]), numbers.predict(tables[1]))
    unordered = learner(family, 0, max_depth=5, max_bins=max_bins, categorical_features=["label", "grade"])
    assert unordered.fit(tables[0], y).score(tables[0], y) > ordered.score(tables[0], y)


def test_chunks_and_pickles_keep_the_order_of_categories():
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(np.arange(90) % 3, [*"cab"], ordered=True)})
    dataset = pickle.loads(pickle.dumps(fasttree.BinnedDataset.from_chunks([X[:40], X[40:]])))
    model = fasttree.DecisionTreeRegressor(max_depth=1).fit(dataset, np.tile([0, 9, 1], 30))
    assert model.predict(X[:3]).tolist() == [0, 5, 5]


def test_folds_are_masks_or_any_indices():
    X, y = numeric(90, 0)
    is_held = np.arange(90) % 3 == 0

    def losses(kept, held):
        return fasttree.cv(GradientBoostingRegressor(3), X, y, cv=[(kept, held)])["test-loss-mean"].tolist()

    kept, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    assert losses(~is_held, is_held) == losses(kept, held) == losses(kept - 90, held.astype(float))
    assert losses(np.r_[kept, kept[:20]], held) != losses(kept, held)
    for wrong in is_held[1:], held + 60, held + 0.5:
        with pytest.raises(ValueError, match="indices or masks of the 90 rows"):
            losses(kept, wrong)


def test_lazy_frames_are_matched_by_name_and_other_objects_refused():
    import dask.dataframe
    import xgboost

    X, y, _ = mixed(100, 0)
    model, backwards = learner("GradientBoosting", 0).fit(X, y), X[X.columns[::-1]]
    for lazy in dask.dataframe.from_pandas(backwards, npartitions=2), pl.from_pandas(backwards).lazy():
        assert np.array_equal(model.predict(lazy), model.predict(X))
    with pytest.raises(ValueError, match="but is a DMatrix"):
        model.predict(xgboost.DMatrix(X[["a"]]))


def test_a_few_rows_of_a_type_with_many_categories():
    X, y = labelled()
    model = learner("GradientBoosting", 0).fit(X, y)
    enum = pl.from_pandas(X).cast({"label": pl.String}).cast({"label": pl.Enum(X.label.cat.categories)})
    for table in X, enum, pa.Table.from_pandas(X):
        assert np.array_equal(model.predict(table[48:53]), model.predict(X)[48:53])


@pytest.mark.parametrize(
    ("words", "parameters", "unit", "offset"),
    [
        ("huber_slope=1 is in the unit of y", {"loss": "huber", "huber_slope": 1}, 1e4, None),
        ("takes the place of base_score", {"base_score": 3.0}, 1, 1.0),
    ],
)
def test_first_scores_that_do_not_suit_the_targets_are_warned_of(words, parameters, unit, offset):
    X, y = numeric(300, 0)
    model, y = GradientBoostingRegressor(5, **parameters), np.abs(y)
    with pytest.warns(UserWarning, match=words):
        model.fit(X, y * unit, base_margin=None if offset is None else np.full(300, offset))
    model.set_params(base_score=None).fit(X, y, base_margin=np.ones(300))


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_categories_that_the_model_lacks_are_warned_of(family):
    X, y, _ = mixed(100, 0)
    model = learner(family, 0, warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="'size' has unknown categories in 100% of"):
        model.predict(X.assign(size=X["size"].str.lower()))
    model.set_params(n_estimators=7).fit(X.replace("M", "XL"), y, X["size"] != "M")
    with pytest.warns(UserWarning, match="'size' has categories that the model to continue lacks.*'XL'"):
        model.set_params(n_estimators=8).fit(X.replace("M", "XL"), y)


def test_autoboost_never_holds_out_a_group_of_most_rows():
    X, y = numeric(1500, 0)
    model = learner("AutoBoost", 0, effort="low").fit(X, y, groups=(np.arange(1500) // 25).clip(max=4))
    assert model.score(*numeric(500, 0, 1)) > 0.7


def test_wide_columns_in_warm_starts_merges_and_importances():
    (X, y), (more, more_y) = labelled(), labelled(seed=1)
    model, sizes = GradientBoostingRegressor(1, warm_start=True).fit(X, y), []
    for n_rounds in 2, 3, 4:
        sizes.append(len(model.set_params(n_estimators=n_rounds).fit(more, more_y)._model.trees.shared_words))
    assert len(set(sizes)) == 1
    forests = [learner("RandomForest", 0).fit(X, y), learner("RandomForest", 0).fit(more, more_y)]
    assert forests[0].categories_ != forests[1].categories_
    assert fasttree.merge(forests).predict(X) == pytest.approx(sum(x.predict(X) for x in forests) / 2)
    X, y = labelled(3000, n_labels=2500, strength=0.0, seed=3)
    for seed in range(4):
        weights = np.random.default_rng(seed).exponential(size=3000) ** 2
        forest = learner("RandomForest", 0, n_estimators=20, min_samples_leaf=20).fit(X, y, weights)
        assert abs(forest.oob_permutation_importance(X, y, random_state=0).importances_mean[1]) < 0.01


def test_embedded_models_give_one_probability_per_label():
    X = numeric(200)[0].astype(float)
    model = learner("GradientBoosting", 2).fit(X, X[:, :3] > 0)
    out, own = np.full(6, -1.0), np.empty(3)
    embed.c_function(model)(X[0].ctypes, out.ctypes)
    embed.predict_row(embed.arrays(model), X[0], own)
    assert out == pytest.approx([*outputs(model, X)[0], -1, -1, -1]) and np.array_equal(own, out[:3])
    with pytest.raises(ValueError, match="one cell for each"):
        embed.predict_row(embed.arrays(model), X[0], out)


def test_what_cannot_work_is_refused_before_it_starts(tmp_path):
    X = numeric(100)[0]
    with pytest.raises(ValueError, match="voting"):
        learner("RandomForest", 2, voting="hard", checkpoint=tmp_path / "trees").fit(X, X[:, :2] > 0)
    assert not (tmp_path / "trees").exists()
    accounts = pd.DataFrame({"account": pd.Categorical(2**24 + np.arange(100) % 4)})
    with pytest.raises(ValueError, match="float32 cannot hold the categories of 'account'"):
        fasttree.to_onnx(learner("DecisionTree", 0).fit(accounts, X[:, 0]), dtype=np.float32)


def test_memory_is_checked_before_it_is_taken(monkeypatch):
    X, y = numeric(2000, 40)
    booster, many = learner("GradientBoosting", 40, n_estimators=1, max_depth=2).fit(X, y), np.tile(X, (10, 1))
    deep = learner("GradientBoosting", 40, n_estimators=1, max_depth=None, multi_strategy="multi_output_tree")
    jobs = {
        "predicting 40 number": lambda: booster.predict_proba(many),
        "for each of 20,000 rows": lambda: booster.apply(many),
        "out of bag": lambda: learner("RandomForest", 40, oob_score=True).fit(many, np.tile(y, 10)),
        "each of 22,000 rows": lambda: booster.fit(X, y, eval_set=[(many, np.tile(y, 10))]),
        "each of 2,000 rows and 3,999 nodes": lambda: deep.fit(X, y),
        "each of 10,000 rows": lambda: fasttree.cv(booster, X, y),
        "fewer rows, folds": lambda: learner("AutoBoost", 40).fit(X, y),
    }
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 5e6)
    for words, job in jobs.items():
        with pytest.raises(MemoryError, match=words):
            job()


def test_explain_split_shows_a_cut_that_c45s_penalty_rules_out():
    X, y = numeric(60)
    lines = fasttree.explain_split(fasttree.C45Classifier().fit(X, y), X, y)
    assert any(0 < line["gain"] < line["penalty"] for line in lines) and all(x["split"] != "none" for x in lines)


@pytest.mark.parametrize(("n_classes", "options"), [(2, {}), (3, {}), (0, {"loss": "poisson"}), (0, {"loss": "huber"})])
def test_the_baseline_of_shap_values_is_the_mean_raw_score(n_classes, options):
    X, y = numeric(2000, n_classes)
    model = learner("GradientBoosting", n_classes, n_estimators=40, **options).fit(X, y if n_classes else np.exp(y / 2))
    raw = model._model.raw_outputs(encode_rows(model, X), 1)
    assert np.ravel(model.expected_value_) == pytest.approx(raw.mean(axis=0), abs=1e-6)


@pytest.mark.parametrize(
    ("n_classes", "function", "best"),
    [
        (2, metrics.roc_auc_score, max),
        (2, lambda y, p: np.mean((p > 0.5) == y), max),
        (2, metrics.brier_score_loss, min),
        (0, metrics.r2_score, max),
        (0, metrics.mean_absolute_error, min),
    ],
)
def test_a_metric_function_is_watched_in_its_own_direction(n_classes, function, best):
    model = learner("GradientBoosting", n_classes, n_estimators=40, eval_metric=function, early_stopping_rounds=9)
    model.fit(*numeric(1500, n_classes))
    assert model.best_score_ == best(model.validation_loss_) and model.best_iteration_ > 2


def test_out_of_bag_results_refuse_other_rows():
    X, y = numeric(400, 0)
    forest = learner("RandomForest", 0, n_estimators=30, oob_score=True, warm_start=True).fit(X, y)
    for rows in (X[::-1], y[::-1]), numeric(400, 0, 1), (X[::-1], y):
        with pytest.raises(ValueError, match="rows"):
            forest.oob_permutation_importance(*rows)
        with pytest.raises(ValueError, match="rows"):
            forest.set_params(n_estimators=40).fit(*rows)
    assert len(forest.fit(X, y)) == 40 and forest.oob_permutation_importance(X, y).importances_mean.argmax() == 0


def test_thousands_of_quantile_levels_are_refused():
    with pytest.raises(ValueError, match=r"quantile_alpha must be .* up to 999"):
        GradientBoostingRegressor(loss="quantile", quantile_alpha=np.arange(1, 5000) / 5000).fit(*numeric(n_classes=0))
