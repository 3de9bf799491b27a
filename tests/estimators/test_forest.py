import numpy as np
import pytest
from sklearn import ensemble, metrics
from tables import learner, mixed, numeric, outputs, same_trees

import fasttree


@pytest.mark.parametrize(("family", "n_classes"), [("RandomForest", 2), ("RandomForest", 0), ("ExtraTrees", 0)])
def test_scores_as_scikit_learn_does(family, n_classes):
    training, test = numeric(3000, n_classes), numeric(4000, n_classes, seed=1)
    ours = learner(family, n_classes, n_estimators=60)
    reference = getattr(ensemble, type(ours).__name__)(60, random_state=0)
    assert ours.fit(*training).score(*test) == pytest.approx(reference.fit(*training).score(*test), abs=0.012)
    assert ours.feature_importances_ == pytest.approx(reference.feature_importances_, abs=0.02)


def test_bins_keep_a_heavy_tail_apart():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, (40_000, 3))
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(X))
    binned, exact = (
        learner("RandomForest", 0, max_bins=n).fit(X[:30_000], y[:30_000]).score(X[30_000:], y[30_000:])
        for n in (255, None)
    )
    assert binned > exact - 0.01 and exact > 0.9


def test_members_grow_on_their_samples_and_are_averaged():
    X, y, weights = mixed(n_classes=3)
    forest = learner("RandomForest", 3).fit(X, y, weights)
    shares = np.array([tree.predict_proba(X) for tree in forest.estimators_])
    assert forest.predict_proba(X) == pytest.approx(shares.mean(axis=0))
    assert np.array_equal(forest.apply(X)[:, 2], forest[2].apply(X))
    assert forest.decision_path(X)[0].sum() == sum(tree.decision_path(X).sum() for tree in forest)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(rows) == 300 and tree.tree_.n_node_samples[0] == len(set(rows))
        assert tree.tree_.value[0] * tree.tree_.weight[0] == pytest.approx(np.bincount(y[rows], weights[rows]))
        assert np.shares_memory(tree.tree_.threshold, forest._model.trees.nodes.threshold)
    assert forest.set_params(voting="hard").predict_proba(X) == pytest.approx(
        np.eye(3)[shares.argmax(axis=2)].mean(axis=0)
    )


def test_out_of_bag_predictions_use_only_trees_that_missed_the_row():
    X, y, weights = mixed(n_classes=0)
    forest = learner("RandomForest", 0, n_estimators=40, oob_score=True).fit(X, y, weights)
    missed = np.array([np.bincount(rows, minlength=len(y)) == 0 for rows in forest.estimators_samples_])
    expected = np.average([tree.predict(X) for tree in forest], axis=0, weights=missed)
    assert forest.oob_prediction_ == pytest.approx(expected)
    assert forest.oob_score_ == pytest.approx(metrics.r2_score(y, expected))
    forest.set_params(oob_score=metrics.mean_absolute_error).fit(X, y, weights)
    assert forest.oob_score_ == pytest.approx(np.abs(y - expected).mean())


def test_permutation_importance_tells_signal_from_noise():
    X, y = numeric(1500)
    result = learner("RandomForest", 2, n_estimators=40).fit(X, y).oob_permutation_importance(X, y, random_state=0)
    assert result.importances_mean[:4].min() > 0.03 > 0.012 > np.abs(result.importances_mean[4:]).max()


def test_balanced_subsample_evens_the_classes_in_every_tree():
    X, y, _ = mixed(n_classes=6)
    forest = learner("RandomForest", 2, class_weight="balanced_subsample").fit(X, y == 0)
    assert [tree.tree_.value[0, 0] for tree in forest] == pytest.approx([0.5] * 6)


def test_drawing_goes_on_until_a_feature_can_split():
    X, y = np.zeros((50, 30)), np.arange(50) % 2
    X[:, 17] = y
    assert {tree.tree_.feature[0] for tree in learner("RandomForest", 2, max_features=1).fit(X, y)} == {17}


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_warm_start_gives_the_model_of_one_fit(family):
    rows = mixed()
    grown = learner(family, 2, n_estimators=3, warm_start=True).fit(*rows).set_params(n_estimators=8).fit(*rows)
    assert same_trees(grown, learner(family, 2, n_estimators=8).fit(*rows))
    with pytest.raises(ValueError, match="cannot be below the 8"):
        grown.set_params(n_estimators=2).fit(*rows)


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_monotonic_constraints_hold_everywhere(family):
    X, y = numeric(800, 0)
    model = learner(family, 0, n_estimators=20, monotonic_cst=[1, -1, 1, 0, 0, 0]).fit(X, y)
    for j, sign in (0, 1), (1, -1), (2, 1):
        grid = np.repeat(X[:40], 30, axis=0)
        grid[:, j] = np.tile(np.linspace(-3, 3, 30), 40)
        steps = sign * np.diff(model.predict(grid).reshape(40, 30))
        assert steps.min() >= -1e-12 and (j or steps.max() > 0.1)


def test_oblique_forest_beats_the_plain_one_on_rotated_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 8))
    X, y = X @ np.linalg.qr(rng.normal(size=(8, 8)))[0], X[:, 0] > 0.5 * X[:, 1] ** 2 - 0.5
    slanted, upright = (
        learner("RandomForest", 2, n_estimators=30, split_axis=axis, max_samples=1.0).fit(X[:2000], y[:2000])
        for axis in ("oblique", "parallel")
    )
    assert slanted.score(X[2000:], y[2000:]) > upright.score(X[2000:], y[2000:]) + 0.02


def test_quantiles_follow_meinshausen_and_cover_held_out_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(8000, 2))
    y = X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=8000)
    forest = learner("RandomForest", 0, n_estimators=40, min_samples_leaf=25, keep_samples=True).fit(X[:4000], y[:4000])
    low, high = forest.predict_quantiles(X[4000:], [0.1, 0.9]).T
    for part in X[4000:, 1] < 0.5, X[4000:, 1] > 0.5:
        assert ((low <= y[4000:]) & (y[4000:] <= high))[part].mean() == pytest.approx(0.8, abs=0.04)
    together = forest.apply(X[:4000]) == forest.apply(X[4000:4001])
    order = y[:4000].argsort()
    assert low[0] == y[order][np.searchsorted((together / together.sum(axis=0)).mean(axis=1)[order].cumsum(), 0.1)]
    with pytest.raises(ValueError, match="keep_samples=True"):
        forest.set_params(keep_samples=False).fit(X, y).predict_quantiles(X, 0.5)


def test_merge_averages_all_trees_even_if_a_part_lacks_a_class():
    X, y, weights = mixed(600, 3)
    first, second = (
        learner("RandomForest", 3).fit(X, y, weights),
        learner("RandomForest", 3, n_estimators=3).fit(X[y != 1], y[y != 1], weights[y != 1]),
    )
    merged = fasttree.merge([first, second])
    assert merged.predict_proba(X) == pytest.approx(
        (2 * outputs(first, X) + np.insert(outputs(second, X), 1, 0, axis=1)) / 3
    )
    assert len(merged) == merged.n_estimators == 9 and len(first) == 6
    with pytest.raises(ValueError, match="forest 1 has other columns"):
        fasttree.merge([first, learner("RandomForest", 3).fit(X.iloc[:, :4], y, weights)])


@pytest.mark.parametrize("has_tqdm", [True, False])
def test_progress_shows_the_time_left(has_tqdm, capsys, monkeypatch):
    if not has_tqdm:
        monkeypatch.setitem(__import__("sys").modules, "tqdm.auto", None)
    learner("RandomForest", 2, verbose=1).fit(*numeric())
    learner("GradientBoosting", 2, verbose=1).fit(*numeric())
    shown = capsys.readouterr().err
    assert ("6/6 [00:0" if has_tqdm else "s left") in shown and "train loss 0." in shown


def test_flights_train_straight_from_read_csv(shared):
    import pandas as pd

    X = pd.read_csv(shared / "data/flights.csv.gz").sample(40_000, random_state=0)
    y = X.pop("arr_delay") > 15
    forest = learner("RandomForest", 2, n_estimators=20).fit(X[:30_000], y[:30_000])
    assert metrics.roc_auc_score(y[30_000:], forest.predict_proba(X[30_000:])[:, 1]) > 0.69
