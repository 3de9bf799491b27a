"""Imported models against their originals."""

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn import ensemble, tree
from tables import labelled, mixed, numeric, outputs, queried

import fasttree
from fasttree.cli.main import main

XGB = {"n_estimators": 8, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "min_child_samples": 5}
# Each original, and its number of classes.
BOOSTERS = [
    (xgboost.XGBRegressor(**XGB), 0),
    (xgboost.XGBRegressor(objective="count:poisson", **XGB), 0),
    (xgboost.XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.8, **XGB), 0),
    (xgboost.XGBRegressor(booster="dart", rate_drop=0.3, **XGB), 0),
    (xgboost.XGBClassifier(**XGB), 2),
    (xgboost.XGBClassifier(num_parallel_tree=2, subsample=0.7, **XGB), 3),
    (lightgbm.LGBMRegressor(**LGB), 0),
    (lightgbm.LGBMRegressor(objective="tweedie", **LGB), 0),
    (lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.5, subsample_freq=1, **LGB), 0),
    (lightgbm.LGBMClassifier(sigmoid=0.7, **LGB), 2),
    (lightgbm.LGBMClassifier(**LGB), 3),
    (ensemble.HistGradientBoostingRegressor("gamma", max_iter=8), 0),
    (ensemble.HistGradientBoostingClassifier(max_iter=8), 2),
    (ensemble.HistGradientBoostingClassifier(max_iter=8), 3),
]
ON_NUMBERS = [
    (tree.DecisionTreeClassifier(), 3),
    (tree.ExtraTreeRegressor(), 0),
    (ensemble.RandomForestClassifier(4), 2),
    (ensemble.ExtraTreesClassifier(4), 4),
    (ensemble.RandomForestRegressor(4), 0),
    (ensemble.GradientBoostingRegressor(loss="huber", n_estimators=8), 0),
    (ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=8), 2),
    (ensemble.GradientBoostingClassifier(n_estimators=8), 3),
]


def name(case):
    return type(case).__name__


def assert_agree(original, imported, X):
    assert outputs(imported, X) == pytest.approx(outputs(original, X), abs=1e-5)


@pytest.mark.parametrize(("original", "n_classes"), BOOSTERS, ids=name)
def test_frames_with_labels_and_missing_values(original, n_classes, tmp_path):
    (X, y, _), new = mixed(1500, n_classes), mixed(400, seed=1, gaps=0.3)[0]
    X, new = (x.astype({"colour": "category", "size": "category"}).rename(columns={"a": "a b"}) for x in (X, new))
    new["colour"] = new["colour"].cat.reorder_categories(new["colour"].cat.categories[::-1])
    imported = fasttree.from_model(original.fit(X, y if n_classes else np.abs(y) + 0.1))
    imported.save(tmp_path / "model")
    for model in imported, fasttree.load(tmp_path / "model"), imported.compact():
        assert_agree(original, model, new)
    assert "red" in "".join(fasttree.export_text(imported, tree=t) for t in range(8))


@pytest.mark.parametrize(("original", "n_classes"), BOOSTERS + ON_NUMBERS, ids=name)
def test_rows_at_and_beside_every_threshold(original, n_classes):
    X, y = numeric(800, n_classes)
    X = X.astype(np.float64) * (np.abs(X) > 0.3) * 1.0000001
    if not name(original).startswith("Gradient"):
        X[::9, 2] = np.nan
    imported = fasttree.from_model(original.fit(X, y if n_classes else np.abs(y) + 0.1))
    nodes = imported._model.trees.nodes
    inner = np.flatnonzero((nodes.feature >= 0) & (np.abs(nodes.threshold) < 1e30))
    at, narrow = nodes.threshold[inner], nodes.threshold[inner].astype(np.float32)
    for values in at, *(np.nextafter(x, way) for x in (at, narrow) for way in (np.float32(-9), np.float32(9))), narrow:
        rows = np.resize(X, (len(inner), 6))
        rows[np.arange(len(inner)), nodes.feature[inner]] = values
        assert_agree(original, imported, rows)
    if not name(original).startswith("Gradient"):
        assert_agree(original, imported, np.where(np.eye(6, dtype=bool), np.nan, X[:6]))


@pytest.mark.parametrize("original", [xgboost.XGBRegressor(**XGB), lightgbm.LGBMRegressor(**LGB)], ids=name)
def test_shap_values_importances_wide_categories_and_sparse_rows(original):
    X, y = labelled(4000, n_labels=400)
    imported = fasttree.from_model(original.fit(X, y))
    assert_agree(original, imported, X)
    X, y = numeric(1500, 0)
    thin = sparse.csr_matrix(X * (np.abs(X) > 0.5))
    imported = fasttree.from_model(original.fit(thin, y))
    assert_agree(original, imported, thin)
    if isinstance(original, xgboost.XGBRegressor):
        shares = original.get_booster().predict(xgboost.DMatrix(thin[:30]), pred_contribs=True)
        gains = np.array([*original.get_booster().get_score(importance_type="total_gain").values()])
    else:
        shares, gains = (
            original.predict(thin[:30].toarray(), pred_contrib=True),
            original.booster_.feature_importance("gain"),
        )
    assert imported.shap_values(thin[:30]) == pytest.approx(shares[:, :-1], abs=1e-5)
    assert imported.expected_value_ == pytest.approx(shares[0, -1], abs=1e-5)
    assert imported.feature_importances_ == pytest.approx(gains / gains.sum(), abs=1e-4)


def test_rankers_several_outputs_text_classes_and_early_stopping():
    X, y, qid = queried(600)
    X, y, qid = (array[np.argsort(qid)] for array in (X, y, qid))
    Y, stopping = np.column_stack([y > 1, X[:, 0] > 0]) * 1, {"eval_set": [(X[:99], y[::-1][:99])]}
    for original in [
        xgboost.XGBRanker(**XGB).fit(X, y, qid=qid),
        lightgbm.LGBMRanker(**LGB).fit(X, y, group=np.unique(qid, return_counts=True)[1]),
        xgboost.XGBRegressor(**XGB).fit(X, Y),
        xgboost.XGBClassifier(**XGB).fit(X, Y),
        ensemble.RandomForestRegressor(3).fit(X, Y),
        xgboost.XGBRegressor(early_stopping_rounds=2, **XGB).fit(X, y, verbose=False, **stopping),
        lightgbm.LGBMRegressor(early_stopping_rounds=2, **LGB).fit(X, y, **stopping),
    ]:
        assert_agree(original, fasttree.from_model(original), X)
    labels = np.array(["no", "yes"])[Y[:, 0]]
    for original in (
        lightgbm.LGBMClassifier(**LGB).fit(X, labels),
        ensemble.RandomForestClassifier(3).fit(X, np.c_[labels, y.astype(str)]),
    ):
        assert np.array_equal(fasttree.from_model(original).predict(X), original.predict(X))


@pytest.mark.parametrize("file", ["model.json", "model.ubj", "model.txt"])
def test_files_and_the_command_line(file, tmp_path, capsys):
    X, y, _ = mixed(900)
    X = X.astype({"colour": "category", "size": "category"})
    original = lightgbm.LGBMClassifier(**LGB) if file.endswith("txt") else xgboost.XGBClassifier(**XGB)
    getattr(original.fit(X, y), "booster_", original).save_model(tmp_path / file)
    assert (
        main(["import", str(tmp_path / file), "-o", str(tmp_path / "ours")]) == 0
        and "colour" in capsys.readouterr().out
    )
    assert_agree(original, fasttree.load(tmp_path / "ours"), X)
    content = (tmp_path / file).read_bytes()
    for length in np.linspace(5, len(content) - 200, 40, dtype=int):
        (tmp_path / file).write_bytes(content[:length])
        assert main(["import", str(tmp_path / file), "-o", str(tmp_path / "ours")]) == 1
        assert "cannot import" in capsys.readouterr().err
    assert len(fasttree.load(tmp_path / "ours")) == 8


@pytest.mark.parametrize(
    ("original", "words"),
    [
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=2), "gblinear"),
        (xgboost.XGBClassifier(objective="binary:hinge", **XGB), "binary:hinge"),
        (xgboost.XGBRegressor(missing=0.0, **XGB), "missing=0.0"),
        (lightgbm.LGBMRegressor(linear_tree=True, **LGB), "linear_tree"),
        (lightgbm.LGBMRegressor(zero_as_missing=True, **LGB), "zero_as_missing"),
        (lightgbm.LGBMRegressor(reg_sqrt=True, **LGB), "reg_sqrt"),
        (ensemble.GradientBoostingRegressor(init=tree.DecisionTreeRegressor(), n_estimators=2), "init="),
        (ensemble.AdaBoostClassifier(n_estimators=2), "AdaBoostClassifier"),
    ],
    ids=name,
)
def test_what_cannot_be_exact_is_refused_by_name(original, words):
    with pytest.raises(ValueError, match=f"cannot import .*{words}"):
        fasttree.from_model(original.fit(*numeric()))
