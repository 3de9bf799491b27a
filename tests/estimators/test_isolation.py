import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.metrics import roc_auc_score
from tables import labelled, mixed, numeric, sparse_counts

import fasttree
from fasttree import IsolationForest, embed
from fasttree.cli.main import main


@pytest.mark.parametrize("options", [{}, {"max_samples": 0.5, "max_features": 0.5, "contamination": 0.1}])
def test_scores_are_scikit_learns_up_to_chance(options):
    X = numeric(600)[0]
    X[:30] *= 3
    X[:, 5] = 1
    ours, theirs = (
        kind(n_estimators=600, random_state=0, **options).fit(X) for kind in (IsolationForest, ensemble.IsolationForest)
    )
    assert np.abs(ours.score_samples(X) - theirs.score_samples(X)).mean() < 0.006
    assert ours.offset_ == pytest.approx(theirs.offset_, abs=0.01) and ours.max_samples_ == theirs.max_samples_
    assert (ours.predict(X) == theirs.predict(X)).mean() > 0.97
    assert theirs.get_params().keys() <= ours.get_params().keys()
    tree, rows = ours[3].tree_, ours.estimators_samples_[3]
    assert set(tree.feature) - {-1} <= set(ours.estimators_features_[3]) - {5}
    assert np.array_equal(
        np.bincount(ours.apply(X[rows])[:, 3], minlength=tree.node_count), tree.n_rows * (tree.feature < 0)
    )


def test_missing_values_and_categories(tmp_path):
    X = mixed(2000)[0].assign(label=labelled(2000, n_labels=400)[0].label, flag=np.arange(2000) % 3 == 0)
    X.loc[:19, "size"] = "XXL"
    forest = IsolationForest(200, random_state=0).fit(X)
    scores = forest.score_samples(X)
    assert roc_auc_score(np.arange(2000) >= 20, scores) > 0.85
    assert (forest.score_samples(X[20:].assign(size="new")) < scores[20:]).mean() > 0.95
    for t, rows in enumerate(forest.estimators_samples_[:20]):
        tree, leaves = forest[t].tree_, forest.apply(X.iloc[rows])[:, t]
        assert np.array_equal(np.bincount(leaves, minlength=tree.node_count), tree.n_rows * (tree.feature < 0))
    forest.save(tmp_path / "model")
    assert np.array_equal(fasttree.load(tmp_path / "model").decision_function(X), forest.decision_function(X))
    embed.predict_row(embed.arrays(forest), embed.encode(forest, X)[0], out := np.empty(1))
    values = forest.shap_values(X[:20])
    assert -scores[0] == pytest.approx(out[0]) == np.exp(values[0].sum() + forest.expected_value_)
    assert X.columns[values.mean(axis=0).argmax()] == "size"


def test_weights_warm_starts_and_tiny_tables():
    X = numeric(300)[0]
    forest = IsolationForest(5, warm_start=True, random_state=0).fit(X).set_params(n_estimators=12).fit(X)
    assert forest.score_samples(X) == pytest.approx(IsolationForest(12, random_state=0).fit(X).score_samples(X))
    assert (
        np.concatenate(IsolationForest().fit(X, sample_weight=np.arange(300) >= 200).estimators_samples_).min() == 200
    )
    for rows in X[:1], np.ones((9, 6)):
        assert IsolationForest().fit(rows).score_samples(X) == pytest.approx(-0.5)


def test_the_command_line(tmp_path):
    X = mixed()[0]
    X.to_csv(data := str(tmp_path / "a.csv"), index=False)
    assert main(["fit", data, "--model", "isolation", "--set", "contamination=0.1", "-o", f"{data}.model"]) == 0
    assert main(["predict", f"{data}.model", data, "-o", f"{data}.csv"]) == 0
    found = pd.read_csv(f"{data}.csv")
    assert found.anomaly_score.to_numpy() == pytest.approx(-fasttree.load(f"{data}.model").score_samples(X))
    assert (found.prediction == -1).sum() == 30


@pytest.mark.parametrize("n_labels", [5, 40, 150, 1500, 20_000, 70_000])
def test_a_column_of_many_categories_makes_no_more_outliers_than_its_codes(n_labels):
    n_rows = max(10_000, n_labels)
    X = pd.DataFrame(numeric(n_rows, n_features=4)[0]).add_prefix("x").assign(zip=np.arange(n_rows) % n_labels)
    as_codes, as_labels = (
        np.mean(IsolationForest(random_state=0).fit_predict(table) < 0) for table in (X, X.astype({"zip": str}))
    )
    assert as_labels < as_codes + 0.05


@pytest.mark.parametrize("labels", [["web", "shop", None], ["web", "shop"], [3, 7, None]])
def test_a_new_label_is_more_unusual_than_any_common_one(labels, tmp_path):
    import onnxruntime

    rng, other = np.random.default_rng(0), 99 if 3 in labels else "new"
    X = pd.DataFrame(
        {"channel": pd.Categorical(rng.choice(np.array(labels, object), 3000)), "x": rng.normal(size=3000)}
    )
    forest, new = (
        IsolationForest(random_state=0).fit(X),
        pd.DataFrame({"channel": pd.Categorical([*labels, other]), "x": 0.0}),
    )
    scores = forest.score_samples(new)
    assert scores[-1] < scores[:-1].min() and len(forest.categories_[0]) == 2
    forest.save(tmp_path / "model")
    assert np.array_equal(fasttree.load(tmp_path / "model").score_samples(new), scores)
    assert forest.score_samples([[other, 0.0]]) == pytest.approx(scores[-1])
    rows, session = (
        embed.encode(forest, new),
        onnxruntime.InferenceSession(fasttree.to_onnx(forest).SerializeToString()),
    )
    embed.predict_row(embed.arrays(forest), rows[-1], out := np.empty(1))
    assert out == pytest.approx(-scores[-1]) and session.run(None, {"X": rows})[0][:, 0] == pytest.approx(-scores)


def test_equal_rows_are_no_outliers_when_drawn_with_replacement():
    assert IsolationForest(bootstrap=True).fit(np.ones((300, 3))).score_samples(np.ones((1, 3))) == pytest.approx(-0.5)


def test_weights_act_as_repeated_rows():
    X, counts = np.vstack([numeric(150)[0], np.full(6, 6, np.float32)]), np.append(np.ones(150, int), 900)
    weighted = IsolationForest(400, random_state=0).fit(X, sample_weight=counts).score_samples(X)
    repeated = IsolationForest(400, random_state=0).fit(X.repeat(counts, axis=0)).score_samples(X)
    assert weighted == pytest.approx(repeated, abs=0.04)


def test_sparse_rows_stay_sparse():
    X = sparse_counts(600, n_features=60)[0]
    as_sparse, as_dense = (IsolationForest(600, random_state=0).fit(x).score_samples(x) for x in (X, X.toarray()))
    assert as_sparse == pytest.approx(as_dense, abs=0.02)
    X.resize(600, 2**18)
    tracemalloc.start()
    IsolationForest(2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("missing_share", [0, 0.1])
def test_new_labels_are_ordinary_where_most_labels_come_once(missing_share):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(8000) < missing_share, None, rng.integers(0, 20_000, 8000).astype(str))
    X = pd.DataFrame({"a": rng.normal(size=8000), "b": rng.normal(size=8000), "id": labels})
    model = IsolationForest(contamination=0.05, random_state=0).fit(X[:5000])
    assert (model.predict(X[5000:]) == -1).mean() < 0.1
