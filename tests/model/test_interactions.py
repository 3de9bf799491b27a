"""Interaction and interventional values against XGBoost, shap and brute force; and shap's own plots."""

import itertools
import math

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
import xgboost
from tables import fitted, learner, mixed, numeric, outputs

import fasttree

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("n_classes", [0, 3])
def test_interaction_values_match_xgboost(n_classes):
    X, y = numeric(1500, n_classes)
    X[::6, 1] = np.nan
    theirs = (xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor)(n_estimators=8, n_jobs=1).fit(X, y)
    expected = theirs.get_booster().predict(xgboost.DMatrix(X[:21]), pred_interactions=True)[..., :-1, :-1]
    found = fasttree.from_model(theirs).shap_interaction_values(X[:21])
    assert found == pytest.approx(np.moveaxis(expected, 1, -1) if n_classes else expected, abs=2e-5)


@pytest.mark.parametrize("case", [("RandomForest", 2, {}), ("C45", 3, {}), ("GradientBoosting", 3, {})], ids=str)
def test_interaction_values_are_symmetric_and_sum_to_shap_values(case):
    model, X = fitted(*case)
    pairs = model.shap_interaction_values(X[:19])
    assert pairs.sum(axis=2) == pytest.approx(model.shap_values(X[:19])) and pairs == pytest.approx(
        pairs.swapaxes(1, 2)
    )


@pytest.mark.parametrize(("family", "n_classes"), [("RandomForest", 2), ("C45", 3), ("GradientBoosting", 0)])
def test_interventional_values_are_shapleys(family, n_classes):
    X, y, weights = mixed(n_classes=n_classes, gaps=0.1 * (family != "C45"))
    model, background, n = learner(family, n_classes).fit(X, y, weights), X[100:107], X.shape[1]
    for row in range(3):
        expected = np.zeros((n, max(1, n_classes)))
        for taken in itertools.product([False, True], repeat=n):
            worth = outputs(model, background.assign(**X.iloc[row][list(taken)])).mean(axis=0)
            for j, is_taken in enumerate(taken):
                expected[j] += (2 * is_taken - 1) * worth / (n * math.comb(n - 1, sum(taken) - is_taken))
        assert model.shap_values(X[:3], background=background)[row].reshape(n, -1) == pytest.approx(expected, abs=1e-12)


def test_a_background_is_refused_where_missing_values_blend():
    model, X = fitted("C45", 3, {})
    with pytest.raises(ValueError, match="fractional"):
        model.shap_values(X, background=X)


@pytest.mark.parametrize(
    ("family", "n_classes"), [("RandomForest", 2), ("GradientBoosting", 0), ("GradientBoosting", 3)]
)
def test_shaps_plots_take_an_explanation_and_show_labels(family, n_classes):
    model, X = fitted(family, n_classes, {})
    scores = model.decision_function(X) if n_classes == 3 else outputs(model, X)[:, -1]
    for explanation in model.explain(X, background=X[:10]), model.explain(X):
        assert explanation.values.sum(axis=1) + explanation.base_values == pytest.approx(scores)
    explanation = explanation[:, :, 1] if n_classes == 3 else explanation
    for plot, label in [
        (lambda: shap.plots.waterfall(explanation[1], show=False), f"{X['size'][1]} = size"),
        (lambda: shap.plots.beeswarm(explanation, show=False), "colour"),
        (lambda: shap.plots.scatter(explanation[:, "colour"], show=False), "green"),
    ]:
        plot()
        shown = [text.get_text() for axes in plt.gcf().axes for text in axes.get_xticklabels() + axes.get_yticklabels()]
        plt.close("all")
        assert any(label in text for text in shown), shown


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_a_notebooks_summary_keeps_text_as_text(family):
    X, y, weights = mixed()
    model = learner(family, 2)
    assert model._repr_html_() is None
    page = model.fit(X.rename(columns={"a": "<i>a"}), np.array(["<u>", "&"])[y], weights)._repr_html_()
    assert "&lt;i&gt;a" in page and "<i>" not in page and "<u>" not in page and "6, with" in page
    assert f"{model.feature_importances_.max():.1%}" in page and "importance" not in model.compact()._repr_html_()
