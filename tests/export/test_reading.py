import io
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from conftest import require
from matplotlib import pyplot
from tables import VARIETY, VARIETY_IDS, fitted, learner, mixed, numeric, outputs

import fasttree
from fasttree import C45Classifier, DecisionTreeClassifier, export_graphviz, export_rules, export_text, plot_tree

AWKWARD = ['say "hi"', "<b>&amp;</b>", "two\nlines", "$\\frac$ \\", "西瓜"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("case", VARIETY, ids=VARIETY_IDS)
def test_rules_give_the_trees_own_predictions(case):
    model, X = fitted(*case)
    tree = np.ravel(model.estimators_)[1] if hasattr(model, "estimators_") else model
    rules = export_rules(model, tree=1 if tree is not model else None)
    assert len(rules) == tree.get_n_leaves() == len(str(rules).splitlines())
    assert rules.predict_proba(X) == pytest.approx(outputs(tree, X))
    assert sum(rule.support for rule in rules) == pytest.approx(tree.tree_.weight[0])
    assert all(len({x.feature for x in rule.conditions}) == len(rule.conditions) for rule in rules)


def test_the_fields_of_a_rule_suffice_to_apply_it():
    X, y, weights = mixed(n_classes=3)
    model = DecisionTreeClassifier().fit(X, y, weights)

    def holds(condition, x):
        if pd.isna(x) or condition.categories is not None:
            return condition.gap_share if pd.isna(x) else x in condition.categories
        return (condition.low is None or x > condition.low) and (condition.high is None or x <= condition.high)

    rules, new = export_rules(model), mixed(60, seed=2)[0]
    met = [
        [rule.prediction for rule in rules if all(holds(c, row[c.feature]) for c in rule.conditions)]
        for _, row in new.iterrows()
    ]
    assert met == model.predict(new)[:, None].tolist()


def test_text_and_rules_read_as_expected():
    X = pd.DataFrame({"age": [1, 2, 3, 4, 5, 6, np.nan]})
    model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes", "no", "no", "yes"])
    assert export_text(model).splitlines() == [
        "age <= 2.5: no (n=2, 100%)",
        "age > 2.5 or missing",
        "|   age <= 4.5 or missing: yes (n=3, 100%)",
        "|   age > 4.5: no (n=2, 100%)",
    ]
    assert str(export_rules(model)[1]) == "IF 2.5 < age <= 4.5 or missing THEN yes (support 3, confidence 1)"
    assert export_text(model, max_depth=1, feature_names=["A"], class_names=["N", "Y"]).endswith(
        "A > 2.5 or missing: Y (n=5, 60%) …\n"
    )


def test_dates_and_oblique_tests_are_spelled_out():
    days = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-01-03"])})
    assert export_text(DecisionTreeClassifier().fit(days, [0, 1])).startswith("day <= 2024-01-02: 0")
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    model = DecisionTreeClassifier(split_axis="oblique", max_bins=255).fit(X, X[:, 1] - X[:, 2] > 0.14)
    assert export_text(model, digits=1).startswith("0.7·x1 − 0.7·x2 <= 0.1")
    assert np.array_equal(export_rules(model).predict(X + 0.01 * X[::-1]), model.predict(X + 0.01 * X[::-1]))


@pytest.fixture
def awkward():
    return C45Classifier().fit(pd.DataFrame({'"<x>\n': AWKWARD * 4}), AWKWARD * 4)


def texts_of(svg):
    return " ".join(x.text for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text"))


def test_names_stay_text_in_notebooks_and_in_graphviz(awkward):
    require(shutil.which("dot"), "needs Graphviz")
    drawn = subprocess.run(["dot", "-Tsvg"], input=export_graphviz(awkward).encode(), capture_output=True, check=True)
    assert len(export_text(awkward).splitlines()) == 5
    for shown in texts_of(drawn.stdout), texts_of(awkward._repr_svg_()):
        assert all(f'"<x>\\n = {label}'.replace("\n", "\\n") in shown for label in AWKWARD)


def assert_legible(axes):
    axes.figure.draw_without_rendering()
    frames = [patch.get_window_extent() for patch in axes.patches]
    assert not any(a.overlaps(b) for i, a in enumerate(frames) for b in frames[:i])
    for text in axes.texts:
        extent = text.get_window_extent()
        assert text.get_fontsize() > 8 and any(
            frame.contains(*extent.p0) and frame.contains(*extent.p1) for frame in frames
        )


def test_pictures_draw_every_letter(awkward):
    from fasttree.export.plots import as_plain_text

    require(len(as_plain_text()["fontfamily"]) > 1, "needs a font with Chinese letters")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        axes = plot_tree(awkward)
        axes.figure.savefig(io.BytesIO())
    assert_legible(axes)


def test_large_and_wide_trees_stay_legible():
    assert_legible(axes := plot_tree(learner("DecisionTree", 3).fit(*mixed(3000, 3))))
    assert len(axes.patches) == 63
    assert_legible(axes := plot_tree(fasttree.ID3Classifier().fit(np.arange(200)[:, None], np.arange(200) % 3)))
    assert axes.texts[-1].get_text() == "… 188 lighter branches"


def test_charts_show_what_the_fit_recorded():
    X, y = numeric(400, 0)
    booster = learner("GradientBoosting", 0, validation_fraction=0.2).fit(X, y)
    assert np.array_equal(fasttree.plot_loss(booster).lines[1].get_ydata(), booster.validation_loss_)
    assert [bar.get_width() for bar in fasttree.plot_importances(booster, top=3).patches] == sorted(
        booster.feature_importances_
    )[-3:]
    assert fasttree.plot_importances(booster, booster.shap_values(X)).get_yticklabels()[-1].get_text() == "x0"
    tree = learner("DecisionTree", 0, pruning="cost_complexity").fit(X, y)
    assert fasttree.plot_pruning(tree).lines[-1].get_xdata() == [tree.get_n_leaves()]
    with pytest.raises(ValueError, match="6 trees; choose one"):
        export_text(booster)


@pytest.mark.parametrize(("n_classes", "column"), [(3, "gini"), (0, "impurity")])
def test_explain_split_shows_why_a_feature_won(n_classes, column):
    X, y, weights = mixed(n_classes=n_classes)
    model = learner("DecisionTree", n_classes).fit(X, y, weights)
    for node in 0, 1, 2:
        table, children = fasttree.explain_split(model, X, y, node, sample_weight=weights), model.tree_.children(node)
        best = min(table, key=lambda line: line[column])
        assert best["chosen"] and best["split"] in export_text(model) and best["split"] in str(table)
        assert best[column] == pytest.approx(
            np.average(model.tree_.impurity[children], weights=model.tree_.weight[children])
        )


def test_boosted_trees_show_rows_and_not_hessians():
    X = pd.DataFrame({"x": np.arange(400) % 4 > 0})
    model = learner("GradientBoosting", 2).fit(X, X.x)
    for text in export_text(model, tree=0), export_graphviz(model.estimators_[0, 0]), model[0, 0]._repr_svg_():
        assert "n=300" in text and "n=100" in text
    assert "(support 300)" in str(export_rules(model, tree=0))


@pytest.mark.parametrize("family", ["DecisionTree", "GradientBoosting"])
def test_a_branch_names_only_what_can_reach_it(family):
    X = pd.DataFrame({"c": [*"abcd", None] * 9})
    unpenalised = {"reg_lambda": 0, "cat_penalty": 0} if "Boost" in family else {}
    model = learner(family, 0, **unpenalised).fit(X, [0, 10, 100, 110, 1] * 9)
    tests = {line.strip("| ").partition(":")[0] for line in export_text(model, tree=0).splitlines()}
    assert tests - {"c is missing", "c = a"} == {
        "c in {c, d}",
        "c in {a, b} or missing",
        "c = b",
        "c = c",
        "c = d",
        "c = a or missing",
    }
