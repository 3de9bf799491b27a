"""Boosting with offsets, several targets, several labels and lists of quantiles."""

import numpy as np
import onnxruntime
import pytest
import xgboost
from probes import interrupt_and_resume
from sklearn import metrics
from tables import learner, mixed, numeric, outputs, same_trees

import fasttree
from fasttree import embed

pytestmark = pytest.mark.slow

STRATEGIES = ["one_output_per_tree", "multi_output_tree"]
LEVELS = np.arange(1, 10) / 10


def coarse(n_classes, seed=0):
    """Few enough values that XGBoost has the same bins."""
    X, y = numeric(1500, n_classes, seed)
    return (X * 4).round().clip(-8, 8), y


@pytest.mark.parametrize(
    ("n_classes", "ours", "theirs"),
    [
        (0, {}, {}),
        (0, {"loss": "gamma"}, {"objective": "reg:gamma", "max_delta_step": 2}),
        (0, {"loss": "tweedie"}, {"objective": "reg:tweedie", "max_delta_step": 2}),
        (2, {"scale_pos_weight": 3.0}, {"scale_pos_weight": 3.0}),
        (3, {}, {}),
    ],
)
def test_offsets_ranges_and_importances_are_xgboosts(n_classes, ours, theirs):
    X, y = coarse(n_classes)
    y = np.exp(y / 3) if "loss" in ours else y
    margin = np.random.default_rng(0).normal(0, 0.3, (len(y), 3) if n_classes == 3 else len(y))
    common = {"n_estimators": 10, "max_depth": 3, "learning_rate": 0.3, "reg_lambda": 1, "min_child_weight": 1}
    reference = (xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor)(n_jobs=1, **common, **theirs)
    model = learner("GradientBoosting", n_classes, **common, **ours)
    for each in model, reference:
        each.fit(X, y, base_margin=margin)
    method = "predict_proba" if n_classes else "predict"
    for rounds in None, (0, 4), (3, 7):
        found, expected = (
            getattr(x, method)(X, base_margin=margin, iteration_range=rounds) for x in (model, reference)
        )
        assert found == pytest.approx(expected, abs=1e-4)
    for kind in "weight", "gain", "cover", "total_gain", "total_cover":
        expected = reference.get_booster().get_score(importance_type=kind)
        assert [*model.get_score(kind).values()] == pytest.approx(
            [expected.get(f"f{j}", 0) for j in range(6)], rel=1e-3
        )


@pytest.mark.parametrize(
    "loss", ["poisson", "absolute_error", "huber", "quantile", lambda y, raw: (raw - y, 1 + 0 * y)]
)
def test_offsets_reach_validation_stages_and_single_rows(loss):
    X, y = numeric(600, 0)
    margin = np.random.default_rng(0).normal(size=600)
    y = np.exp(y / 3 + margin) if loss == "poisson" else y + 9 * margin
    margin *= 1 if loss == "poisson" else 9
    model = learner("GradientBoosting", 0, loss=loss, n_estimators=40, eval_metric="mae")
    model.fit(X, y, base_margin=margin, eval_set=[(X, y)], base_margin_eval_set=[margin])
    predicted = model.predict(X, base_margin=margin)
    assert model.score(X, y, base_margin=margin) > 0.9
    assert model.validation_loss_[-1] == pytest.approx(np.abs(predicted - y).mean())
    assert [*model.staged_predict(X, base_margin=margin)][-1] == pytest.approx(predicted)
    assert model.predict(X[:1], base_margin=margin[:1]) == pytest.approx(predicted[:1])
    assert model.predict(X) == pytest.approx(model.predict(X, base_margin=0 * margin))
    assert model.set_params(early_stopping_rounds=5).fit(X, y, base_margin=margin).best_score_ < 1.5
    with pytest.raises(ValueError, match="no part of the model's"):
        model.predict(X, iteration_range=(0, 41))


@pytest.mark.parametrize(
    ("n_classes", "loss"), [(0, "squared_error"), (0, "absolute_error"), (0, "poisson"), (2, "log_loss")]
)
def test_a_tree_per_target_gives_the_separate_models(n_classes, loss):
    X, y, weights = mixed(400, 0)
    Y = np.column_stack([y > 0, y > 1, X.c > 0]) if n_classes else np.abs(np.column_stack([y, 1e3 * y**2, X.c]))
    model = learner("GradientBoosting", n_classes, loss=loss, reg_lambda=1, min_child_weight=1)
    separate = np.column_stack([outputs(model.fit(X, column, weights), X)[:, -1] for column in Y.T])
    assert outputs(model.fit(X, Y, weights), X) == pytest.approx(separate) and model.n_trees_per_iteration_ == 3
    assert model.predict(X).dtype == Y.dtype and model.predict(X).shape == Y.shape


def several(job):
    X, y = numeric(1500, 0)
    if job == "quantiles":
        return X, y * (1 + (X[:, 5] > 0)), 0, {"loss": "quantile", "quantile_alpha": [0.1, 0.5, 0.6]}
    Y = np.column_stack([y, X[:, 0] - y, np.abs(X[:, 4])])
    own_loss = {"loss": lambda y, raw: (raw - y, np.ones(y.shape))} if job == "function" else {}
    return (X, (Y > 0.5) * 1, 2, {}) if job == "labels" else (X, Y, 0, own_loss)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("job", ["targets", "labels", "quantiles", "function"])
def test_several_outputs_learn_resume_explain_and_export(job, strategy, tmp_path):
    X, y, n_classes, parameters = several(job)
    parameters |= {"n_estimators": 50, "multi_strategy": strategy, "subsample": 0.8, "min_samples_leaf": 5}
    parameters["eval_metric"] = {"labels": ["auc", "error"], "quantiles": "pinball"}.get(job, "rmse")
    model = learner("GradientBoosting", n_classes, **parameters, validation_fraction=0.2).fit(X, y)
    assert model.validation_loss_[-1] < 0.6 * model.validation_loss_[0]
    resumed = learner(
        "GradientBoosting", n_classes, **parameters, validation_fraction=0.2, checkpoint=tmp_path / "file"
    )
    interrupt_and_resume(resumed, lambda: resumed.fit(X, y))
    assert same_trees(resumed.fit(X, y), model)
    expected, rows = outputs(model, X), X.astype(np.float64)
    assert np.array_equal(outputs(fasttree.load(tmp_path / "file"), X), expected)
    assert np.vstack([outputs(model, row[None]) for row in X[:200]]) == pytest.approx(expected[:200])
    embed.predict_row(embed.arrays(model), rows[0], out := np.empty(3))
    assert out == pytest.approx(expected[0])
    raw = model.shap_values(X[:9]).sum(axis=1) + model.expected_value_
    assert (np.sort(raw) if job == "quantiles" else raw) == pytest.approx(
        model.decision_function(X[:9]) if n_classes else expected[:9]
    )
    if n_classes:
        with pytest.raises(ValueError, match="several outputs"):
            fasttree.to_onnx(model)
    else:
        session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString())
        assert session.run(None, {"X": rows})[0] == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_quantiles_never_cross_and_are_as_good_as_separate_ones(weighted):
    (X, y), (X_test, y_test) = (
        (X, y + X[:, 5] * np.random.default_rng(0).normal(size=len(y)))
        for X, y in (numeric(4000, 0), numeric(9000, 0, 1))
    )
    weights = np.random.default_rng(1).uniform(1, 2, len(y)) if weighted else None
    model = learner("GradientBoosting", 0, loss="quantile", n_estimators=100)
    separate = [model.set_params(quantile_alpha=level).fit(X, y, weights).predict(X_test) for level in LEVELS]
    joint = model.set_params(quantile_alpha=LEVELS).fit(X, y, weights).predict(X_test).T
    ours, theirs = (
        sum(metrics.mean_pinball_loss(y_test, p, alpha=a) for p, a in zip(x, LEVELS, strict=True))
        for x in (joint, separate)
    )
    assert (np.diff(joint, axis=0) >= 0).all() and ours < 1.02 * theirs and model.n_trees_per_iteration_ == 1
    assert model.predict(X_test, base_margin=np.full(9000, 1e3)).min() > 900
    with pytest.raises(ValueError, match="quantile_alpha"):
        fasttree.to_treelite(model)


@pytest.mark.parametrize(
    ("n_classes", "columns", "parameters", "words"),
    [
        (0, 1, {"loss": "quantile", "quantile_alpha": [0.9, 0.1]}, "an ascending list"),
        (0, 1, {"quantile_alpha": [0.1, 0.9]}, "needs loss='quantile'"),
        (0, 2, {"loss": "quantile", "quantile_alpha": [0.1, 0.9]}, "several targets"),
        (0, 2, {"multi_strategy": "multi_output_tree", "monotonic_cst": {0: 1}}, "monotonic_cst is not supported"),
        (3, 2, {}, "each to be 0 or 1"),
        (3, 1, {"scale_pos_weight": 2}, "scale_pos_weight is for"),
    ],
)
def test_what_cannot_be_done_is_named(n_classes, columns, parameters, words):
    X, y = numeric(50, n_classes)
    with pytest.raises(ValueError, match=words):
        learner("GradientBoosting", n_classes, **parameters).fit(X, np.column_stack([y, y]) if columns > 1 else y)
