"""`refit`, against LightGBM's and against the leaves worked out by hand."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from conftest import seeds
from sklearn.ensemble import HistGradientBoostingClassifier
from tables import learner, mixed, numeric, outputs, queried, sparse_counts

import fasttree

SPLITS = ["tree", "node", "feature", "threshold", "categories", "missing"]


def halve_the_rate(state):
    state.learning_rate *= 0.5


CASES = [
    (2, {}),
    (3, {"class_weight": "balanced"}),
    (3, {"multi_strategy": "multi_output_tree"}),
    (2, {"scale_pos_weight": 3.0, "reg_alpha": 0.5, "reg_lambda": 5.0, "max_delta_step": 0.4}),
    (0, {"callbacks": [halve_the_rate]}),
    (0, {"loss": lambda y, raw: (raw - y, np.ones(len(y)))}),
    (0, {"loss": "quantile", "quantile_alpha": [0.2, 0.7]}),
    *((0, {"loss": loss}) for loss in ("absolute_error", "huber", "poisson", "gamma", "tweedie", "mape")),
]


@pytest.mark.parametrize(("n_classes", "parameters"), CASES)
def test_the_training_rows_give_the_same_leaves_again(n_classes, parameters):
    X, y, weights = mixed(600, n_classes)
    y = y if n_classes else np.exp(y / 2)
    model = learner("GradientBoosting", n_classes, max_depth=3, **parameters).fit(X, y, weights)
    other = model.refit(X, np.roll(y, 1), 0.0)
    assert not np.allclose(outputs(other, X), outputs(model, X), atol=0.01)
    assert other.trees_to_dataframe()[SPLITS].equals(model.trees_to_dataframe()[SPLITS])
    assert np.allclose(outputs(other.refit(X, y, 0.0, sample_weight=weights), X), outputs(model, X), atol=1e-5)
    assert np.allclose(outputs(model.refit(X, np.roll(y, 1), 1.0), X), outputs(model, X), atol=1e-12)


@pytest.mark.parametrize("decay_rate", [0.0, 0.5, 0.9])
def test_leaves_agree_with_a_loop_by_hand(decay_rate):
    (X, y), (new, target) = numeric(500, 0), numeric(60, 0, seed=1)
    model, target = learner("GradientBoosting", 0, max_depth=4).fit(X, y), 2 * target + 5
    before, leaves, own_leaves = model.predict(X), model.apply(new), model.apply(X)
    level = decay_rate * y.mean(dtype=float) + (1 - decay_rate) * target.mean(dtype=float)
    raw, expected = np.full(60, level), np.full(500, level)
    for t, tree in enumerate(model.estimators_[:, 0]):
        values = tree.tree_.value[:, 0].copy()
        for leaf in np.unique(leaves[:, t]):
            residuals = (target - raw)[leaves[:, t] == leaf]
            values[leaf] = decay_rate * values[leaf] + (1 - decay_rate) * 0.1 * residuals.sum() / (len(residuals) + 1)
        raw, expected = raw + values[leaves[:, t]], expected + values[own_leaves[:, t]]
    refitted = model.refit(new, target, decay_rate)
    assert np.allclose(refitted.predict(X), expected, atol=1e-6) and np.array_equal(model.predict(X), before)
    assert refitted.train_loss_[-1] == pytest.approx(((raw - target) ** 2).mean() / 2)
    assert np.allclose(refitted.shap_values(X).sum(axis=1) + refitted.expected_value_, expected, atol=1e-6)


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_an_imported_model_is_refitted_about_as_lightgbm_does(objective):
    """LightGBM's first tree holds the intercept, and so takes a full step at every leaf."""
    (X, y), (new, target) = (numeric(3000, 2 * (objective == "binary"), seed) for seed in (0, 1))
    parameters = {"objective": objective, "learning_rate": 0.2, "num_leaves": 8, "lambda_l2": 1, "verbose": -1}
    original, shift = lightgbm.train(parameters, lightgbm.Dataset(X, y + 9 * (objective != "binary")), 40), 0.7
    target, new = target + 9 * (objective != "binary"), new + np.float32([shift, 0, 0, 0, 0, 0])
    ours = outputs(fasttree.from_model(original).refit(new, target), new)[:, -1]
    theirs = original.refit(new, target).predict(new)
    assert np.abs(ours - theirs).mean() < 0.2 * np.abs(original.predict(new) - theirs).mean()


@seeds(3)
@pytest.mark.parametrize("family", ["GradientBoosting", "AutoBoost"])
def test_constraints_hold_when_the_new_rows_contradict_them(family, seed):
    X, y, _ = mixed(600, 0, seed, gaps=0.05)
    X["size"] = pd.Categorical(X["size"], [*"SML"], ordered=True)
    y = y + X["size"].cat.codes
    options = {"effort": "low"} if family == "AutoBoost" else {"n_estimators": 30}
    model = learner(family, 0, monotonic_cst={"a": 1, "size": 1}, **options).fit(X, y)
    refitted = model.refit(X[:150], -y[:150] + 3 * np.sin(4 * X.a[:150].fillna(0)), 0.3 * seed)
    assert type(refitted) is type(model) and refitted.get_params() == model.get_params()
    by_a = np.array([refitted.predict(X.assign(a=a)) for a in np.linspace(-3, 3, 25)])
    by_size = np.array([refitted.predict(X.assign(size=size)) for size in "SML"])
    assert np.diff(by_a, axis=0).min() > -1e-12 and np.diff(by_size, axis=0).min() > -1e-12


def test_a_batch_may_lack_a_class_but_not_bring_one():
    X, y, _ = mixed(600, 3)
    model = learner("GradientBoosting", 3, n_estimators=20).fit(X, np.array([*"abc"])[y])
    before, after = model.predict_proba(X), model.refit(X[:50], ["b"] * 50).predict_proba(X)
    assert (after[:, 1] > before[:, 1]).mean() > 0.7 and np.abs(after - before).max() < 0.3
    with pytest.raises(ValueError, match="class that the model lacks, first in row 1"):
        model.refit(X[:2], ["b", "z"])
    with pytest.raises(ValueError, match="decay_rate must be"):
        model.refit(X, y, 1.5)
    with pytest.raises(ValueError, match="compact"):
        model.compact().refit(X, y)
    with pytest.raises(ValueError, match="the model has 1 score"):
        learner("GradientBoosting", 0).fit(X, y).refit(X, np.column_stack([y, y]))


def test_offsets_queries_times_and_sparse_rows(tmp_path):
    X, relevance, qid = queried(1000)
    ranker = fasttree.GradientBoostingRanker(8, max_depth=3).fit(X, relevance, qid=qid)
    assert np.allclose(ranker.refit(X, relevance, 0, qid=qid).predict(X), ranker.predict(X), atol=0.01)
    assert ranker.refit(X, 4 - relevance, 0, qid=qid).score(X, relevance, qid=qid) < 0.5

    margin, rng = np.log(1 + qid), np.random.default_rng(0)
    counts = rng.poisson(1e-2 * (1 + qid) * (1 + relevance))
    model = learner("GradientBoosting", 0, loss="poisson").fit(X, counts, base_margin=margin)
    tripled = model.refit(X, 3 * counts, 0, base_margin=margin)
    assert tripled.predict(X, base_margin=margin).sum() == pytest.approx(3 * counts.sum(), rel=0.1)

    times = pd.DataFrame({"event": rng.random(1000) < 0.8, "time": rng.exponential(np.exp(X[:, 0]))})
    for loss in "cox", "aft":
        model = fasttree.GradientBoostingSurvival(20, loss=loss).fit(X, times)
        model.refit(X, times.assign(time=10 * times.time), 0).save(tmp_path / "model")
        later = fasttree.load(tmp_path / "model").predict_survival_function(X, times=[10.0])
        assert np.allclose(later, model.predict_survival_function(X, times=[1.0]), atol=0.02)

    X, y = sparse_counts(600, 0)
    model = learner("GradientBoosting", 0).fit(X, y)
    assert np.allclose(model.refit(X, 1e9 * y, 0).predict(X) / 1e9, model.predict(X), atol=1e-5)


def test_a_warm_start_and_a_file_keep_each_rounds_rate(tmp_path):
    X, y = numeric(400, 0)
    model = learner("GradientBoosting", 0, learning_rate=0.5, warm_start=True).fit(X, y)
    model.set_params(n_estimators=12, learning_rate=0.05).fit(X, y).save(tmp_path / "model")
    assert np.allclose(fasttree.load(tmp_path / "model").refit(X, y, 0).predict(X), model.predict(X), atol=1e-5)


def test_coxs_baseline_is_blended_too():
    X, rng = numeric(2000)[0], np.random.default_rng(0)
    y = np.column_stack([rng.random(2000) < 0.8, rng.exponential(np.exp(X[:, 0]))])
    model = fasttree.GradientBoostingSurvival(30).fit(X, y)
    before, kept, nudged, later = (
        own.predict_survival_function(X, times=[0.5, 1, 3]).mean(axis=0)
        for own in (model, model.refit(X, y * [1, 3], 1), model.refit(X[:10], y[:10]), model.refit(X, y * [1, 3], 0.5))
    )
    assert kept == pytest.approx(before) and nudged == pytest.approx(before, abs=0.03) and (later > before + 0.05).all()


def test_an_imported_model_keeps_its_class_weights_and_needs_its_own_loss():
    X, y = numeric(3000)
    y = y * (np.arange(3000) % 4 == 0)
    options = {"n_estimators": 60, "max_depth": 3, "verbose": -1}
    for original in [
        lightgbm.LGBMClassifier(scale_pos_weight=9, **options),
        lightgbm.LGBMClassifier(is_unbalance=True, **options),
        lightgbm.LGBMClassifier(class_weight={0: 1, 1: 9}, **options),
        xgboost.XGBClassifier(scale_pos_weight=9, n_estimators=20, max_depth=3),
        HistGradientBoostingClassifier(class_weight="balanced", max_depth=3),
    ]:
        refitted = fasttree.from_model(original.fit(X, y)).refit(X, y)
        assert refitted.predict_proba(X)[:, 1].mean() == pytest.approx(original.predict_proba(X)[:, 1].mean(), abs=0.03)
    with pytest.raises(ValueError, match="lacks 'fair'"):
        fasttree.from_model(lightgbm.LGBMRegressor(objective="fair", **options).fit(X, y)).refit(X, y)


def test_records_serve_as_new_rows():
    X, y, _ = mixed()
    model = learner("GradientBoosting", 2).fit(X, y)
    assert np.array_equal(outputs(model.refit(X.to_dict("records"), 1 - y), X), outputs(model.refit(X, 1 - y), X))
