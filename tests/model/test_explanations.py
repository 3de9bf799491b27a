import numpy as np
import plain
import pytest
import shap
from tables import VARIETY, VARIETY_IDS, fitted, learner, numeric, outputs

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
