import numpy as np
import plain
import pytest
import shap
from tables import VARIETY, VARIETY_IDS, fitted, learner, mixed, numeric, outputs

import fasttree
from fasttree.estimators.base import encode_rows

CASES = [pytest.param(*case, id=name) for case, name in zip(VARIETY, VARIETY_IDS, strict=True) if "hard" not in name]


@pytest.mark.parametrize(("family", "n_classes", "parameters"), CASES)
def test_shap_values_are_shapley_values_and_add_up(family, n_classes, parameters):
    model, X = fitted(family, n_classes, parameters | {"max_depth": 4})
    values, is_boosted = model.shap_values(X), family == "GradientBoosting"
    raw = model._model.raw_outputs(encode_rows(model, X), 1) if is_boosted else outputs(model, X)
    assert values.shape == (len(X), 5, raw.shape[1])[: 2 + (raw.shape[1] > 1)]
    assert (values.sum(axis=1) + model.expected_value_).reshape(raw.shape) == pytest.approx(raw, abs=1e-10)
    for row, found in zip(plain.codes_of(model, X[:6]), values, strict=False):
        if is_boosted:
            expected = sum(
                np.hstack([plain.shapley(plain.unfold(tree), row) for tree in line]) for line in model.estimators_
            )
        else:
            expected = np.mean(
                [plain.shapley(plain.unfold(tree), row) for tree in getattr(model, "estimators_", [model])], axis=0
            )
        assert found.reshape(expected.shape) == pytest.approx(expected, abs=1e-10)


def test_deep_trees_add_up_and_shap_plots_them():
    X, y = numeric(4000, 0, n_features=30)
    model = learner("RandomForest", 0).fit(X, y)
    values = model.shap_values(X[:40])
    assert values.sum(axis=1) + model.expected_value_ == pytest.approx(model.predict(X[:40]), abs=1e-9)
    axes = shap.plots.beeswarm(shap.Explanation(values, np.full(40, model.expected_value_), X[:40]), show=False)
    assert axes.get_yticklabels()[-1].get_text() == "Feature 0"


@pytest.mark.parametrize(
    ("parameters", "words"), [({"split_axis": "oblique"}, "oblique"), ({"voting": "hard"}, "hard")]
)
def test_unsupported_combinations_say_so(parameters, words):
    X, y = numeric()
    with pytest.raises(ValueError, match=f"not supported .*{words}"):
        learner("RandomForest", 2, **parameters).fit(X, y).shap_values(X)


def test_values_on_the_scale_of_probabilities_are_those_of_shap():
    import lightgbm

    X, y = numeric(500)
    X = X.astype(np.float64)
    original = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(X, y)
    theirs = shap.TreeExplainer(original, X[:30], model_output="probability")(X[25:60])
    ours = fasttree.from_model(original).explain(X[25:60], background=X[:30], model_output="probability")
    assert np.allclose(ours.values, theirs.values, atol=1e-6) and np.allclose(ours.base_values, theirs.base_values)


@pytest.mark.parametrize(
    ("family", "n_classes", "parameters"),
    [
        ("GradientBoosting", 3, {"learning_rate": 30}),
        ("GradientBoosting", 2, {"loss": "softmax"}),
        ("RandomForest", 3, {}),
    ],
)
def test_values_on_the_scale_of_probabilities_add_up_to_them(family, n_classes, parameters):
    X, y, _ = mixed(400, n_classes)
    model = learner(family, n_classes, **parameters).fit(X.assign(c=0.0), y)
    values, shares = model.shap_values(X[:40], background=X[30:50], model_output="probability"), model.predict_proba(X)
    assert np.allclose(values.sum(axis=1), shares[:40] - shares[30:50].mean(axis=0))
    assert np.allclose(values.sum(axis=2), 0) and not values[:, 4].any()
    explained = model.explain(X[:40], background=X[30:50], model_output="probability")
    assert np.allclose(
        explained.values.sum(axis=1) + explained.base_values, shares[:40, 1] if n_classes == 2 else shares[:40]
    )


def test_the_scale_of_probabilities_needs_classes_and_a_background():
    X, y = numeric(100)
    for n_classes, words in (2, "needs a background"), (0, "predicts probabilities"):
        with pytest.raises(ValueError, match=words):
            learner("GradientBoosting", n_classes).fit(X, y).shap_values(X, model_output="probability")
