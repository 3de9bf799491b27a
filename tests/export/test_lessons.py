"""Each node's impurity, gain and counts, in text, pictures and the table of nodes."""

import inspect

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from tables import VARIETY, fitted, labelled, learner, mixed, numeric, outputs

import fasttree

OUTLOOK = pd.DataFrame({"outlook": ["sunny"] * 5 + ["overcast"] * 4 + ["rain"] * 5})
PLAY = ["no"] * 3 + ["yes"] * 9 + ["no"] * 2
ALL = {"impurity": True, "gain": True, "counts": True}


@pytest.fixture(autouse=True)
def without_figures():
    plt.close("all")
    yield
    plt.close("all")


def test_text_and_dot_show_quinlans_figures():
    tree = fasttree.ID3Classifier().fit(OUTLOOK, PLAY)
    assert fasttree.export_text(tree, digits=3, **ALL).splitlines() == [
        "all rows [entropy=0.94; gain=0.247; no: 5, yes: 9]",
        "outlook = overcast: yes (n=4, 100%) [entropy=0; no: 0, yes: 4]",
        "outlook = rain: yes (n=5, 60%) [entropy=0.971; no: 2, yes: 3]",
        "outlook = sunny: no (n=5, 60%) [entropy=0.971; no: 3, yes: 2]",
    ]
    assert r"entropy=0.9403\ngain=0.2467\nno: 5, yes: 9" in fasttree.export_graphviz(tree, **ALL)


def texts(axes):
    return [text.get_text() for text in axes.texts]


def test_plot_tree_takes_every_argument_of_scikit_learn():
    assert {*inspect.signature(sklearn.tree.plot_tree).parameters} <= {
        *inspect.signature(fasttree.plot_tree).parameters
    }
    tree = fasttree.ID3Classifier().fit(OUTLOOK, PLAY)
    options = {"impurity": True, "counts": True, "node_ids": True, "proportion": True, "precision": 1, "label": "root"}
    axes = fasttree.plot_tree(decision_tree=tree, class_names=True, filled=False, rounded=False, fontsize=7, **options)
    assert texts(axes)[:4] == ["yes (n=100.0%, 64%)", "node=0", "entropy=0.9", "no: 0.4, yes: 0.6"]
    assert texts(axes)[4:8] == ["outlook = overcast", "yes (28.6%, 100%)", "1", "0"]
    assert {text.get_fontsize() for text in axes.texts} == {7}
    assert {patch.get_facecolor() for patch in axes.patches} == {(1, 1, 1, 1)}
    assert {type(patch.get_boxstyle()).__name__ for patch in axes.patches} == {"Square"}


def test_plot_tree_fills_empty_axes_and_spares_used_ones():
    tree, figure = fasttree.ID3Classifier().fit(OUTLOOK, PLAY), plt.figure(figsize=(20, 10))
    assert fasttree.plot_tree(tree).figure is figure and figure.get_size_inches().tolist() == [20, 10]
    assert fasttree.plot_tree(tree).figure is not figure
    _, axes = plt.subplots()
    assert fasttree.plot_tree(tree) is axes


def test_the_nodes_are_those_of_scikit_learn():
    X, y = numeric(300, 3)
    theirs = sklearn.tree.DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, y).tree_
    ours = learner("DecisionTree", 3, max_depth=2).fit(X, y).trees_to_dataframe()
    assert sorted(ours.impurity) == pytest.approx(sorted(theirs.impurity))
    sides = [theirs.children_left[0], theirs.children_right[0]]
    root = ours.iloc[0]
    assert root.gain == pytest.approx(theirs.impurity[0] - theirs.impurity[sides] @ theirs.n_node_samples[sides] / 300)
    assert (root.feature, root.threshold) == (f"x{theirs.feature[0]}", pytest.approx(theirs.threshold[0]))
    assert root[["value_0", "value_1", "value_2"]].tolist() == pytest.approx(theirs.value[0, 0])


def test_a_boosters_gains_are_those_of_lightgbm():
    original = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(*numeric(500, 0))
    gains = fasttree.from_model(original).trees_to_dataframe().gain.dropna()
    assert sorted(gains) == pytest.approx(sorted(original.booster_.trees_to_dataframe().split_gain.dropna()), rel=1e-4)


def walk(nodes, row, node=0):
    at = nodes[node]
    if at["left"] < 0:
        return np.array([x for name, x in at.items() if name.startswith("value")])
    x, children = row[at["feature"]], range(at["left"], at["right"] + 1)
    if pd.isna(x) and at["missing"] == "all":
        return sum(nodes[child]["weight"] / at["weight"] * walk(nodes, row, child) for child in children)
    if pd.isna(x):
        return walk(nodes, row, at[at["missing"]])
    if at["categories"] is None:
        return walk(nodes, row, at["left" if x <= at["threshold"] else "right"])
    if len(at["categories"]) == len(children) and at["missing"] == "all" and len(children) > 2:
        return walk(nodes, row, children[at["categories"].index(x)])
    return walk(nodes, row, at["left" if x in at["categories"] else "right"])


@pytest.mark.parametrize("case", [x for x in VARIETY if "voting" not in x[2] and x[0] != "ID3"], ids=str)
def test_the_table_of_nodes_is_enough_to_predict(case):
    model, X = fitted(*case)[0], mixed(40, seed=2)[0]
    trees = [part.to_dict("records") for _, part in model.trees_to_dataframe().groupby("tree")]
    found = np.array([[walk(nodes, row) for nodes in trees] for row in X.to_dict("records")])
    if case[0] == "GradientBoosting":
        sums, expected = found.reshape(40, len(model), -1).sum(axis=1), model.shap_values(X).sum(axis=1).reshape(40, -1)
        assert np.allclose(sums - sums[0], expected - expected[0])
    else:
        assert np.allclose(found.mean(axis=1), outputs(model, X))


def test_groups_of_categories_are_listed_by_label():
    X, y = labelled(3000, n_labels=400, strength=3)
    model = learner("DecisionTree", 0, max_depth=1).fit(X, y)
    known = X.dropna()
    assert (known.label.isin(model.trees_to_dataframe().categories[0]) == (model.apply(known) == 1)).all()
