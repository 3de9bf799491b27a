"""Defaults have no unit, and rounding hides no row."""

import numpy as np
import pytest
from conftest import seeds
from sklearn.metrics import r2_score
from tables import learner, mixed, numeric, outputs

from fasttree import AutoBoostRegressor, C45Classifier, GradientBoostingClassifier, GradientBoostingRegressor
from fasttree.builders.boosting.grower import FEWEST_PACKED_ROWS
from fasttree.kernels.forest.state import SMALL_ROWS

# On both sides of each size at which a grower changes its method. Above 131,071 rows, counts in hessians wrap.
BOOSTED_SIZES = [500, FEWEST_PACKED_ROWS - 1, FEWEST_PACKED_ROWS, 131_071, 131_073]
TREE_SIZES = [16, 17, SMALL_ROWS, SMALL_ROWS + 1, 3000, 50_000, 50_001]
SCALING_LOSSES = ["squared_error", "absolute_error", "huber", "pseudo_huber", "quantile", "mape"]
SCALING_LOSSES += ["poisson", "gamma", "tweedie"]


def cells_of_all_sizes(n_rows, seed, spreads_weights):
    """Eight cells of one column. Their targets, or their weights, lie twelve orders of magnitude apart."""
    rng = np.random.default_rng(seed)
    cells, sizes = rng.permutation(n_rows) % 8, 10.0 ** rng.permutation([0, 0, 0, 4, 4, 8, 12, 12])
    means = rng.permutation(8) - 3.5
    weights = sizes[cells] * rng.uniform(1, 2, n_rows) if spreads_weights else None
    return cells, means * (1 if spreads_weights else sizes), weights


@seeds(2)
@pytest.mark.parametrize("spreads_weights", [False, True])
@pytest.mark.parametrize("min_samples_leaf", [1, 2])
@pytest.mark.parametrize("n_rows", BOOSTED_SIZES)
def test_a_booster_learns_small_targets_and_light_rows(n_rows, min_samples_leaf, spreads_weights, seed):
    cells, means, weights = cells_of_all_sizes(n_rows, seed, spreads_weights)
    model = GradientBoostingRegressor(20, learning_rate=1.0, max_depth=8, min_samples_leaf=min_samples_leaf)
    model.fit(cells[:, None] * 1.0, means[cells], weights)
    assert model.predict(np.arange(8.0)[:, None]) == pytest.approx(means, rel=0.01)


@seeds(2)
@pytest.mark.parametrize("spreads_weights", [False, True])
@pytest.mark.parametrize("n_rows", TREE_SIZES)
@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "ExtraTrees"])
def test_a_tree_learns_small_targets_and_light_rows(family, n_rows, spreads_weights, seed):
    cells, means, weights = cells_of_all_sizes(n_rows, seed, spreads_weights)
    model = learner(family, 0, **({"bootstrap": False} if family == "RandomForest" else {}))
    model.fit(cells[:, None] * 1.0, means[cells], weights)
    assert model.predict(np.arange(8.0)[:, None]) == pytest.approx(means, rel=1e-9)


@pytest.mark.parametrize("n_rows", BOOSTED_SIZES)
@pytest.mark.parametrize("options", [{}, {"min_samples_leaf": 2}, {"multi_strategy": "multi_output_tree"}])
def test_a_leaf_is_its_rows_weighted_mean(n_rows, options):
    X, y = numeric(n_rows, 0)
    weights = 10.0 ** (6 * np.sign(X[:, 0]) + 6) if n_rows % 2 else np.ones(n_rows)
    model = GradientBoostingRegressor(1, learning_rate=1, max_depth=4, reg_lambda=0, base_score=0, **options)
    found = model.fit(X, np.column_stack([y, y]) if "multi_strategy" in options else y, weights).predict(X)
    leaves = model.apply(X)[:, 0]
    expected = np.bincount(leaves, weights * y)[leaves] / np.bincount(leaves, weights)[leaves]
    assert found.reshape(n_rows, -1)[:, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("n_rows", BOOSTED_SIZES[1:3])
def test_light_rows_get_their_classes(n_rows):
    X = np.random.default_rng(0).integers(0, 2, (n_rows, 2)) * 1.0
    y = np.where(X[:, 0], np.arange(n_rows) % 2, X[:, 1])
    model = GradientBoostingClassifier().fit(X, y, np.where(X[:, 0], 1e7, 1.0))
    assert model.predict_proba(np.array([[0.0, 0], [0, 1]]))[:, 1] == pytest.approx([0, 1], abs=0.01)


@pytest.mark.parametrize("loss", SCALING_LOSSES)
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_targets_unit_only_scales_a_booster(loss, unit):
    X, signal = numeric(1000, 0)
    y = np.exp(signal / 3)
    plain, scaled = (GradientBoostingRegressor(40, loss=loss, max_depth=3).fit(X, y * x).predict(X) for x in (1, unit))
    assert np.corrcoef(y, plain)[0, 1] > 0.5 and r2_score(plain, scaled / unit) > 0.999


@pytest.mark.parametrize("loss", ["huber", "poisson", "tweedie", "squared_log_error"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_autoboost_learns_in_any_unit(loss, unit):
    X, signal = numeric(1000, 0)
    y = unit * np.exp(signal / 3)
    assert AutoBoostRegressor(loss=loss, effort="low", random_state=0).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, AutoBoostRegressor])
def test_the_squared_log_error_learns_targets_of_many_sizes(kind):
    X = numeric(4000, 0)[0]
    y = np.exp(3.0 * X[:, 0].clip(-3, 3) + 5)
    found = kind(loss="squared_log_error", random_state=0).fit(X[:3000], y[:3000]).predict(X[3000:])
    assert np.abs(np.log1p(found) - np.log1p(y[3000:])).mean() < 0.1


@pytest.mark.parametrize(
    ("family", "n_classes", "options"),
    [
        ("GradientBoosting", 0, {}),
        ("GradientBoosting", 2, {}),
        ("GradientBoosting", 3, {}),
        ("GradientBoosting", 3, {"multi_strategy": "multi_output_tree"}),
        ("GradientBoosting", 0, {"loss": "absolute_error"}),
        ("AutoBoost", 2, {"effort": "low"}),
        ("RandomForest", 0, {}),
        ("ExtraTrees", 3, {}),
        ("DecisionTree", 3, {}),
        ("DecisionTree", 2, {"pruning": "error_based"}),
        ("DecisionTree", 2, {"pruning": "entropy"}),
        ("DecisionTree", 2, {"pruning": "cost_complexity"}),
        ("DecisionTree", 2, {"pruning": "reduced_error"}),
        ("C45", 3, {}),
        ("C45", 3, {"variant": "textbook"}),
    ],
)
def test_small_weights_act_as_if_their_mean_were_1(family, n_classes, options):
    X, y, _ = mixed(400, n_classes)
    weights = np.tile([0.5, 1.5], 200)
    plain, tiny = (learner(family, n_classes, **options).fit(X, y, weights * x) for x in (1, 2.0**-40))
    assert np.ptp(outputs(plain, X)[:, 0]) > 0.1 and outputs(tiny, X) == pytest.approx(outputs(plain, X), abs=1e-6)


def test_a_tree_reports_the_weights_that_it_was_given():
    X, y, weights = mixed()
    assert C45Classifier().fit(X, y, weights / weights.sum()).tree_.weight[0] == pytest.approx(1)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson", "tweedie"])
def test_whole_weights_equal_repeated_rows(loss):
    X, signal = numeric(200, 0)
    X, y, counts = X.round(1), 1e-3 * np.exp(signal / 3), np.random.default_rng(0).integers(0, 5, 200)
    weighted = GradientBoostingRegressor(10, loss=loss, max_depth=2).fit(X, y, counts)
    repeated = GradientBoostingRegressor(10, loss=loss, max_depth=2).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.predict(X) == pytest.approx(repeated.predict(X), rel=1e-5)


def test_given_penalties_keep_their_unit():
    X, y = numeric(500, 0)
    weights = np.full(500, 1 / 500)
    assert np.ptp(GradientBoostingRegressor(3, min_child_weight=1).fit(X, y, weights).predict(X)) < 1e-9
    assert np.ptp(C45Classifier(min_samples_leaf=2).fit(X, y > 0, weights).predict_proba(X)[:, 0]) == 0


@pytest.mark.parametrize("what", ["target", "weight"])
def test_one_outlier_does_not_shift_autoboost(what):
    (X, y), (new, truth), weights = numeric(2000, 0), numeric(1000, 0, 1), np.ones(2000)
    (y if what == "target" else weights)[7] = 1e7
    with pytest.warns(UserWarning, match=f"the {what} of row 7"):
        model = AutoBoostRegressor(effort="low", random_state=0).fit(X, y, weights)
    assert model.score(new, truth) > 0.75


@pytest.mark.parametrize("n_rows", [1200, 1500, 2000, 5000])
def test_copied_rows_do_not_narrow_autoboosts_intervals(n_rows):
    (X, y), (new, truth) = numeric(1000, 0), numeric(4000, 0, 1)
    model = AutoBoostRegressor(intervals=True, effort="low", random_state=0)
    low, high = model.fit(np.resize(X, (n_rows, 6)), np.resize(y, n_rows)).predict_interval(new, 0.9).T
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.04)


def test_offsets_far_from_the_targets_level_get_an_intercept():
    X, signal = numeric(3000, 0)
    exposure = np.random.default_rng(0).uniform(1e5, 1e6, 3000)
    y = np.random.default_rng(1).poisson(1e-5 * exposure * np.exp(signal / 3))
    model = GradientBoostingRegressor(30, loss="poisson").fit(X, y, base_margin=np.log(exposure))
    assert model.predict(X, base_margin=np.log(exposure)).sum() == pytest.approx(y.sum(), rel=0.03)


@pytest.mark.parametrize("large", [1e4, 1e9, 1e12])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_default_penalties_hide_no_small_means_beside_large_ones(loss, large):
    X = np.column_stack([np.arange(4000) % 2, np.arange(4000) // 2 % 2])
    model = GradientBoostingRegressor(1000, loss=loss).fit(X, np.where(X[:, 0], large, 1.0 + X[:, 1]))
    assert np.allclose(model.predict([[0, 0], [0, 1], [1, 0]]), [1, 2, large], rtol=0.01)


@seeds(3)
@pytest.mark.parametrize("kind", [GradientBoostingRegressor, AutoBoostRegressor])
@pytest.mark.parametrize("loss", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile_alpha": [0.1, 0.9]}])
@pytest.mark.filterwarnings("ignore:the target of row")
def test_one_far_target_is_no_leafs_quantile(loss, kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 4))
    y = np.where(np.arange(600) == 5, 1e9, 2 * X[:, 0] + rng.normal(size=600))
    model = kind(**loss, random_state=0, **{"effort": "low"} if kind is AutoBoostRegressor else {}).fit(X, y)
    assert np.abs(model.predict(X)).max() < 20
