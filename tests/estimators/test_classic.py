import json
import math

import numpy as np
import pandas as pd
import pytest
from tables import mixed

from fasttree import C45Classifier, ID3Classifier, criteria, explain_split

J48 = "contact_lenses credit_g diabetes diabetes_missing glass iris labor soybean vote weather_nominal weather_numeric"
J48_OPTIONS = {"default": {}, "no_raising": {"subtree_raising": False}, "unpruned": {"pruning": None}}


def textbook(shared, name):
    X = pd.read_csv(shared / f"reference/textbook/{name}.csv")
    return X, X.pop(X.columns[-1])


def nested(model, node=0):
    tree = model.tree_
    if tree.feature[node] < 0:
        return model.classes_[tree.value[node].argmax()]
    branches = zip(model.categories_[tree.feature[node]], tree.children(node), strict=True)
    return model.feature_names_in_[tree.feature[node]], {label: nested(model, child) for label, child in branches}


@pytest.mark.parametrize(
    ("name", "entropy", "gains"),
    [
        ("watermelon", 0.9975, [0.1081, 0.1427, 0.1408, 0.3806, 0.2892, 0.0060]),
        ("watermelon_missing", 0.9975, [0.2520, 0.1712, 0.1448, 0.4236, 0.2888, 0.0057]),
        ("loan", 0.9710, [0.0830, 0.3237, 0.4200, 0.3630]),
    ],
)
def test_textbook_gains(shared, name, entropy, gains):
    X, y = textbook(shared, name)
    X = X.iloc[:, : len(gains)]
    assert criteria.entropy(y) == pytest.approx(entropy, abs=5e-5)
    assert [criteria.information_gain(X[column], y) for column in X] == pytest.approx(gains, abs=5e-5)
    table = explain_split(C45Classifier(variant="textbook", pruning=None).fit(X, y), X, y)
    assert [line["gain"] for line in table] == pytest.approx(gains, abs=5e-5)


def test_textbook_split_entropies_and_cuts(shared):
    X, y = textbook(shared, "watermelon")
    assert [criteria.entropy(X[column]) for column in ("色泽", "触感")] == pytest.approx([1.5799, 0.8740], abs=5e-5)
    assert criteria.gain_ratio(X["色泽"], y) == pytest.approx(0.1081 / 1.5799, abs=1e-4)
    density, sugar = explain_split(C45Classifier(variant="textbook", pruning=None).fit(X, y), X, y)[6:]
    assert (density["split"], sugar["split"], sugar["chosen"]) == ("密度 <= 0.3815", "含糖率 <= 0.126", True)
    assert (density["gain"], sugar["gain"]) == pytest.approx((0.2624, 0.3493), abs=5e-5)


def test_textbook_id3_trees(shared):
    X, y = textbook(shared, "watermelon")
    colour = "色泽", {"青绿": "是", "浅白": "是", "乌黑": ("触感", {"硬滑": "是", "软粘": "否"})}
    root = "根蒂", {"蜷缩": "是", "硬挺": "否", "稍蜷": colour}
    expected = "纹理", {"模糊": "否", "稍糊": ("触感", {"硬滑": "否", "软粘": "是"}), "清晰": root}
    assert nested(ID3Classifier().fit(X.iloc[:, :6], y)) == expected
    expected = "owns_house", {"yes": "yes", "no": ("has_job", {"yes": "yes", "no": "no"})}
    assert nested(ID3Classifier().fit(*textbook(shared, "loan"))) == expected


@pytest.mark.parametrize(("pruning", "n_right"), [(None, 3), ("pre_validation", 5), ("reduced_error", 5)])
def test_textbook_pruning(shared, pruning, n_right):
    X, y = textbook(shared, "watermelon")
    X, y, is_held = (
        X[["脐部", "色泽", "根蒂", "敲声", "纹理", "触感"]],
        y == "否",
        X.index.isin([3, 4, 7, 8, 10, 11, 12]),
    )
    held_out = {"X_val": X[is_held], "y_val": y[is_held]} if pruning else {}
    model = ID3Classifier(pruning=pruning).fit(X[~is_held], y[~is_held], **held_out)  # the book's ties go to 是
    assert model.score(X[is_held], y[is_held]) == pytest.approx(n_right / 7)


@pytest.mark.parametrize("fit", J48_OPTIONS)
@pytest.mark.parametrize("name", J48.split())
def test_matches_j48_node_for_node(shared, name, fit):
    schema, reference = (
        json.loads((shared / f"reference/j48/{name}.{part}.json").read_text()) for part in ("schema", fit)
    )
    types = {x["name"]: pd.CategoricalDtype(x["categories"]) for x in schema["features"] if "categories" in x}
    X = pd.read_csv(
        shared / f"reference/j48/{name}.csv", keep_default_na=False, na_values="", dtype=types | {schema["target"]: str}
    )
    y = X.pop(schema["target"]).map(schema["classes"].index)
    model = C45Classifier(**J48_OPTIONS[fit]).fit(X, y)
    tree, stack = model.tree_, [(0, reference["tree"])]
    while stack:
        node, expected = stack.pop()
        assert tree.value[node] * tree.weight[node] == pytest.approx(
            np.take(expected["class_weights"], model.classes_), abs=1e-6
        )
        assert (X.columns[tree.feature[node]] if tree.feature[node] >= 0 else None) == expected.get("feature")
        assert tree.threshold[node] == pytest.approx(expected.get("threshold", 0))
        stack += zip(tree.children(node), expected.get("children", []), strict=True)
    assert model.predict_proba(X) == pytest.approx(np.array(reference["proba"])[:, model.classes_], abs=1e-6)


def test_measures_take_weights_gaps_and_bases():
    x, y, weights = ["a", "a", "b", "b", None, "c"], [0, 1, 1, 1, 0, 0], [2, 1, 1, 3, 1, 0]
    for measure in criteria.conditional_entropy, criteria.information_gain, criteria.gain_ratio, criteria.gini_index:
        assert measure(x, y, sample_weight=weights) == pytest.approx(
            measure(np.repeat(x, weights), np.repeat(y, weights))
        )
    assert criteria.entropy([0, 1], base=math.e) == pytest.approx(math.log(2))
    assert criteria.gini(y, sample_weight=weights) == pytest.approx(1 - (9 + 25) / 64)
    assert criteria.gini_index(x, y, sample_weight=weights) == pytest.approx(3 / 7 * 4 / 9)
    assert criteria.gain_ratio(x[:5], y[:5]) == pytest.approx(
        criteria.information_gain(x[:5], y[:5]) / criteria.entropy(list("aabb?"))
    )
    assert criteria.gain_ratio([1, 1], [0, 1]) == 0
    with pytest.raises(ValueError, match="x has 6 rows but y has 2"):
        criteria.information_gain(x, [0, 1])


@pytest.mark.parametrize(
    ("criterion", "measure"),
    [
        ("gain", criteria.information_gain),
        ("gain_ratio", criteria.gain_ratio),
        ("gini", lambda *a, **k: -criteria.gini_index(*a, **k)),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_id3_takes_the_best_feature_at_every_node(criterion, measure, seed):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.integers(0, [2, 3, 4, 7], (90, 4)), rng.integers(0, 3, 90), rng.uniform(0.5, 2, 90)
    model = ID3Classifier(criterion=criterion).fit(X, y, weights)
    for node, rows in enumerate(model.decision_path(X).toarray().T > 0):
        if model.tree_.feature[node] >= 0:
            scores = [measure(x, y[rows], sample_weight=weights[rows]) for x in X[rows].T]
            assert scores[model.tree_.feature[node]] == pytest.approx(max(scores))


def test_id3_limits():
    X, y, _ = mixed(gaps=0)
    X = X[["colour", "size"]]
    gain = criteria.information_gain(X.colour, y)
    assert [ID3Classifier(min_gain=gain + d).fit(X, y).get_depth() > 0 for d in (-1e-6, 1e-6)] == [True, False]
    assert (
        ID3Classifier(max_depth=1).fit(X, y).get_n_leaves()
        == ID3Classifier(min_samples_split=100).fit(X, y).get_n_leaves()
        == 5
    )


@pytest.mark.parametrize("X", [[[0.5], [1]], [["a"], [None]], [[1], [np.nan]]])
def test_id3_points_to_c45_for_fractions_and_gaps(X):
    with pytest.raises(ValueError, match=r"column 0 .*C45Classifier"):
        ID3Classifier().fit(X, [0, 1])


def test_explained_penalty_gives_the_choice_of_release_8():
    X, y, weights = mixed(400, 3)
    model = C45Classifier(pruning=None).fit(X, y, weights)
    for node in np.flatnonzero(model.tree_.feature >= 0)[:12].tolist():
        lines = [line for line in explain_split(model, X, y, node, sample_weight=weights) if line["split"] != "none"]
        average = np.mean([line["gain"] - line["penalty"] for line in lines])
        qualified = [line for line in lines if line["gain"] - line["penalty"] >= average - 0.001]
        assert max(qualified, key=lambda line: line["gain_ratio"])["chosen"]
