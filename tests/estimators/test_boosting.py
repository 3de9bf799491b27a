import numpy as np
import plain
import pytest
import xgboost
from probes import derivatives_of
from sklearn import metrics
from tables import learner, mixed, numeric, same_trees

from fasttree import GradientBoostingClassifier, GradientBoostingRegressor
from fasttree.builders.boosting.scores import Scores
from fasttree.builders.examples import Target
from fasttree.estimators.boosting.translation import objective_for
from fasttree.kernels.jit import SERIAL


def coarse(n_classes, n=3000):
    X, y = numeric(n, n_classes)
    rng = np.random.default_rng(1)
    return np.where(rng.random(X.shape) < 0.1, np.nan, X.round(1)), y, rng.uniform(0.5, 2, n).astype(np.float32)


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"reg_lambda": 20.0},
        {"reg_alpha": 3.0},
        {"gamma": 4.0},
        {"min_child_weight": 25.0},
        {"max_delta_step": 0.3},
        {"monotonic_cst": (1, 0, -1, 0, 0, 0)},
        {"max_leaf_nodes": 9},
    ],
    ids=str,
)
def test_matches_xgboost(n_classes, parameters):
    X, y, weights = coarse(n_classes)
    common = {"n_estimators": 15, "max_depth": 4, "learning_rate": 0.3, "base_score": 0.4}
    renamed = {
        {"monotonic_cst": "monotone_constraints", "max_leaf_nodes": "max_leaves"}.get(k, k): x
        for k, x in parameters.items()
    }
    renamed |= {"grow_policy": "lossguide"} if "max_leaves" in renamed else {}
    reference = (xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor)(
        tree_method="hist", n_jobs=1, **common, **renamed
    )
    reference.fit(X, y, sample_weight=weights)
    ours = learner("GradientBoosting", n_classes, **common, **parameters).fit(X, y, weights)
    method = "predict_proba" if n_classes else "predict"
    assert getattr(ours, method)(X) == pytest.approx(getattr(reference, method)(X), abs=1e-4)
    gains = reference.get_booster().get_score(importance_type="total_gain")
    assert ours.feature_importances_ == pytest.approx(
        [gains.get(f"f{j}", 0) / sum(gains.values()) for j in range(6)], abs=1e-3
    )


def test_softmax_matches_xgboost():
    X, y, weights = coarse(3)
    common = {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "base_score": 0.5}
    reference = xgboost.XGBClassifier(n_jobs=1, **common).fit(X, y, sample_weight=weights)
    assert GradientBoostingClassifier(**common).fit(X, y, weights).predict_proba(X) == pytest.approx(
        reference.predict_proba(X), abs=1e-4
    )


@pytest.mark.parametrize(
    "name",
    ["logistic", "softmax", "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"],
)
def test_derivatives_agree_with_differences_of_the_loss(name):
    n_classes, rng, h = {"logistic": 2, "softmax": 3}.get(name, 0), np.random.default_rng(0), 1e-4
    settings = {} if n_classes else {"quantile_alpha": 0.3, "huber_slope": 0.8, "tweedie_variance_power": 1.4}
    estimator = learner("GradientBoosting", n_classes, loss=name, **settings)
    for _ in range(20):
        y = rng.integers(0, n_classes, 1).astype(np.uint16) if n_classes else rng.uniform(0.1, 4, 1)
        raw, target = rng.normal(size=(1, 3 if name == "softmax" else 1)), Target(y, None, n_classes)
        objective, shift = objective_for(estimator, target), h * np.eye(1, raw.shape[1])
        below, at, above = (objective.measure(Scores(SERIAL, target, raw + k * shift))() for k in (-1, 0, 1))
        gradient, hessian = derivatives_of(objective, target, raw)[0]
        second = (above - 2 * at + below) / h**2
        expected = {"softmax": 2 * second, "absolute_error": 1, "quantile": 1, "huber": gradient / (raw[0, 0] - y[0])}
        expected["gamma"] = max(second, 0.5)
        assert gradient == pytest.approx((above - below) / (2 * h), rel=1e-5, abs=1e-6)
        assert hessian == pytest.approx(expected.get(name, second), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "measure"),
    [
        ("absolute_error", metrics.mean_absolute_error),
        ("quantile", lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8)),
        ("poisson", lambda y, p: metrics.mean_poisson_deviance(y, p) / 2),
        ("gamma", lambda y, p: metrics.mean_gamma_deviance(y, p) / 2),
        ("tweedie", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5) / 2),
    ],
)
def test_training_lowers_the_loss_that_it_reports(loss, measure):
    X, y = numeric(2000, 0)
    y = np.exp(y / 2)
    model = GradientBoostingRegressor(60, loss=loss, quantile_alpha=0.8).fit(X, y)
    assert model.train_loss_ == pytest.approx([measure(y, stage) for stage in model.staged_predict(X)])
    assert model.train_loss_[-1] < 0.4 * model.train_loss_[0]
    assert loss != "quantile" or np.mean(y <= model.predict(X)) == pytest.approx(0.8, abs=0.05)


def test_a_users_loss_gives_the_built_in_model():
    X, y, weights = mixed(n_classes=0)
    own = learner("GradientBoosting", 0, loss=lambda y, raw: (raw - y, np.ones(len(y)))).fit(X, y, weights)
    assert same_trees(own, learner("GradientBoosting", 0).fit(X, y, weights))


@pytest.mark.parametrize(
    ("parameters", "y", "words"),
    [
        ({"loss": lambda y, raw: (raw[:-1], raw)}, 1.0, r"gradients have the shape \(499,\)"),
        ({"loss": lambda y, raw: raw}, 1.0, r"must return \(gradients, hessians\)"),
        ({"loss": lambda y, raw: (raw * np.nan, raw)}, 1.0, "NaN"),
        ({"loss": "poisson"}, -1.0, "of at least 0, but has -1.0 in row 0"),
        ({"loss": "gamma"}, 0.0, "above 0"),
        ({"learning_rate": 1e30, "n_estimators": 50}, 1.0, "overflowed"),
    ],
)
def test_impossible_losses_are_refused(parameters, y, words):
    with pytest.raises(ValueError, match=words):
        learner("GradientBoosting", 0, **parameters).fit(numeric()[0], y * np.arange(1, 501))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_targets_and_weights_of_any_size_give_the_same_splits(scale):
    X, y, weights = mixed(n_classes=0)
    model = learner("GradientBoosting", 0, reg_lambda=0, min_child_weight=0, max_depth=3)
    expected = model.fit(X, y, weights).predict(X)
    assert model.fit(X, y * scale, weights).predict(X) / scale == pytest.approx(expected, abs=1e-5)
    assert model.fit(X, y, weights * scale).predict(X) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_first_tree_has_the_best_subsets_and_missing_directions(seed):
    X, y, weights = mixed(150, 0, seed)
    unpenalised = dict.fromkeys(["reg_lambda", "min_child_weight", "cat_penalty", "cat_smooth"], 0)
    booster = GradientBoostingRegressor(1, max_depth=3, **unpenalised).fit(X, y, weights)
    cells = plain.codes_of(booster, X)
    for node, own in plain.visits(plain.unfold(booster.estimators_[0, 0]), cells, weights):
        assert node.weight == pytest.approx(own.sum(), rel=1e-5)
        if node.children:
            gain = node.weight * node.impurity - sum(child.weight * child.impurity for child in node.children)
            assert gain == pytest.approx(plain.best_gain("squared_error", cells, y, own, {1, 3}, False), rel=1e-4)


@pytest.mark.parametrize(("metric", "measure"), [("loss", metrics.log_loss), ("auc", metrics.roc_auc_score)])
def test_early_stopping_keeps_the_best_round(metric, measure):
    (X, y, _), (X_val, y_val, _) = mixed(), mixed(seed=1)
    model = GradientBoostingClassifier(500, early_stopping_rounds=5, eval_metric=metric).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    assert model.n_estimators_ == model.best_iteration_ + 1 == len(model.validation_loss_) - 5 < 100
    assert model.best_score_ == (max if metric == "auc" else min)(model.validation_loss_)
    assert model.best_score_ == pytest.approx(measure(y_val, model.predict_proba(X_val)[:, 1]))
    assert 1 / (1 + np.exp(-model.decision_function(X))) == pytest.approx(model.predict_proba(X)[:, 1])
    assert model.fit(X, y).n_estimators_ < 100 and model.estimators_[0, 0].tree_.n_node_samples[0] == 270


def features_by_path(tree):
    paths = {0: frozenset()}
    for node in np.flatnonzero(tree.feature >= 0):
        paths |= dict.fromkeys(tree.children(node), paths[node] | {tree.feature[node]})
    return set(paths.values())


def test_interaction_constraints_hold_on_every_path():
    def paths(choice):
        model = learner("GradientBoosting", 0, n_estimators=20, interaction_cst=choice).fit(*numeric(2000, 0))
        return set().union(*(features_by_path(member.tree_) for member in model.estimators_[:, 0]))

    assert all(path <= {0, 2} or path <= {2, 3} or path <= {1, 4, 5} for path in paths([[0, 2], [2, 3]]))
    assert [max(map(len, paths(choice))) for choice in ("no_interactions", "pairwise")] == [1, 2]


def test_rows_and_columns_are_sampled():
    X, y = numeric(5000, 0)
    trees = [
        member.tree_
        for member in learner("GradientBoosting", 0, subsample=0.3, colsample_bytree=0.5).fit(X, y).estimators_[:, 0]
    ]
    used = [frozenset(tree.feature[tree.feature >= 0]) for tree in trees]
    assert [tree.weight[0] for tree in trees] == pytest.approx([1500] * 6, rel=0.1)
    assert max(map(len, used)) == 3 and len(set(used)) > 2
    stumps = learner("GradientBoosting", 0, n_estimators=30, colsample_bynode=0.2, max_depth=1, learning_rate=1e-3).fit(
        X, y
    )
    assert np.count_nonzero(stumps.feature_importances_) >= 5


@pytest.mark.parametrize("change", ["rows", "metric"])
def test_continued_training_keeps_its_trees_and_measures_anew(change):
    (X, y), (X_val, y_val) = numeric(3000, 0), numeric(1000, 0, seed=1)
    model = GradientBoostingRegressor(20, warm_start=True, early_stopping_rounds=5, eval_metric="mae")
    before = model.fit(
        X, y / 100 if change == "rows" else y, X_val=X_val, y_val=y_val / 100 if change == "rows" else y_val
    )
    first = before._model.trees.nodes.value
    model.set_params(n_estimators=60, eval_metric="mae" if change == "rows" else "rmse")
    model.fit(X, y, X_val=X_val, y_val=y_val)
    measure = metrics.mean_absolute_error if change == "rows" else metrics.root_mean_squared_error
    assert model.n_estimators_ > 40 and np.array_equal(model._model.trees.nodes.value[: len(first)], first)
    expected = [measure(y_val, stage) for stage in model.staged_predict(X_val)]
    assert model.validation_loss_[: len(expected)] == pytest.approx(expected)
    kept = model.n_estimators_
    assert model.set_params(n_estimators=99).fit(X, y, X_val=X_val, y_val=-y_val).n_estimators_ == kept


def test_a_users_loss_stops_on_itself():
    (X, y), (X_val, y_val) = numeric(1000, 0), numeric(1000, 0, seed=1)
    y, y_val = (np.random.default_rng(0).poisson(np.exp(signal / 3)) for signal in (y, y_val))
    model = GradientBoostingRegressor(300, loss=lambda y, raw: (np.exp(raw) - y, np.exp(raw)), early_stopping_rounds=9)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    losses = np.array([np.mean(np.exp(raw) - y_val * raw) for raw in model.staged_predict(X_val)])
    assert np.diff(model.validation_loss_[: len(losses)]) == pytest.approx(np.diff(losses), abs=1e-9)
    assert model.best_iteration_ == losses.argmin() < 290
    with pytest.raises(ValueError, match="eval_metric"):
        model.set_params(loss=lambda _, raw: (raw - y, np.ones(len(y)))).fit(X, y, X_val=X_val[:9], y_val=y_val[:9])


@pytest.mark.parametrize("cuts", [[3.6], [0, 1, 2, 3, 3.6, 4]])
@pytest.mark.parametrize(
    "parameters", [{"learning_rate": 0.3}, {"learning_rate": 1}, {"learning_rate": 0.5, "subsample": 0.5}], ids=str
)
def test_no_classifier_diverges_without_penalties(cuts, parameters):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6)).astype(np.float32)
    y = np.digitize(X[:, 0] + 0.5 * rng.normal(size=len(X)), cuts)
    model = learner("GradientBoosting", 2, n_estimators=40, reg_lambda=0, min_child_weight=0, **parameters).fit(X, y)
    shares = np.bincount(y) / len(y)
    assert model.train_loss_[-1] < model.train_loss_[0] < -shares @ np.log(shares)
    assert model.train_loss_[-1] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)), rel=0.02)


@pytest.mark.parametrize("weight", [None, 1e-30, 1e-300, 1e-320, 1e99])
@pytest.mark.parametrize("penalty", [0, 1])
def test_vanishing_residuals_and_tiny_weights_are_no_overflow(weight, penalty):
    X = (np.arange(20_000) % 2)[:, None].astype(np.float32)
    model = GradientBoostingRegressor(150, learning_rate=1, reg_lambda=penalty, min_child_weight=penalty, gamma=0)
    is_outweighed = penalty and weight and weight < 1
    assert model.fit(X, X[:, 0], weight).predict(X[:2]) == pytest.approx(
        [0.5, 0.5] if is_outweighed else [0, 1], abs=1e-6
    )
    assert model.fit(X, np.ones(len(X)), weight).predict(X[:2]) == pytest.approx(1)


def test_two_classes_under_softmax_have_one_decision():
    X, y = numeric()
    model = GradientBoostingClassifier(3, loss="softmax").fit(X, y)
    assert 1 / (1 + np.exp(-model.decision_function(X))) == pytest.approx(model.predict_proba(X)[:, 1])
    assert np.array_equal([*model.staged_decision_function(X)][-1], model.decision_function(X))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("bounds", [{"max_delta_step": 0.3}, {"monotonic_cst": [1, -1, 1, 0, 0, 0]}], ids=str)
def test_an_l1_penalty_with_bounds_reaches_the_least_objective(bounds, seed):
    """By brute force over every cut and a fine grid of leaf values. XGBoost's split is sometimes worse."""
    X, y = numeric(60, 0, seed)
    X, alpha, limit = X.round(1), 6.0, bounds.get("max_delta_step", 3)
    grid, directions = np.linspace(-limit, limit, 1201), bounds.get("monotonic_cst", [0] * 6)

    def costs(targets, values):
        return 0.5 * ((targets[:, None] - values) ** 2).sum(axis=0) + 0.5 * values**2 + alpha * np.abs(values)

    least = costs(y, grid).min()
    for j, direction in enumerate(directions):
        for cut in np.unique(X[:, j])[:-1]:
            left, right = costs(y[X[:, j] <= cut], grid), costs(y[X[:, j] > cut], grid)
            if (right.argmin() - left.argmin()) * direction >= 0:
                least = min(least, left.min() + right.min())
    model = GradientBoostingRegressor(1, max_depth=1, learning_rate=1, base_score=0, reg_alpha=alpha, **bounds).fit(
        X, y
    )
    leaves, values = model.apply(X)[:, 0], model.predict(X)
    found = sum(costs(y[leaves == leaf], values[leaves == leaf][:1])[0] for leaf in np.unique(leaves))
    assert found == pytest.approx(least, abs=1e-3)
