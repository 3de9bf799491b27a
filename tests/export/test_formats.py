import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tl2cgen
import treelite
from tables import VARIETY, VARIETY_IDS, fitted, learner, mixed, numeric, outputs

from fasttree import embed, to_onnx, to_treelite
from fasttree.export import onnx_graph

pytestmark = pytest.mark.slow


def on_thresholds(model, X):
    """The rows, and copies with a value exactly on a threshold and just above it."""
    nodes = model._model.trees.nodes
    cuts = np.flatnonzero((nodes.feature >= 0) & (nodes.kind == 0))[:60]
    copies = [
        X[i : i + 1].assign(**{X.columns[nodes.feature[node]]: x})
        for i, node in enumerate(cuts)
        for x in (nodes.threshold[node], np.nextafter(nodes.threshold[node], np.inf))
    ]
    return pd.concat([X, *copies])


def run_onnx(proto, rows):
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"X": rows})


def run_treelite(model, rows, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return treelite.gtil.predict(to_treelite(model, **options), rows, nthread=1).reshape(len(rows), -1)


@pytest.mark.parametrize("case", VARIETY, ids=VARIETY_IDS)
def test_both_formats_reproduce_predictions(case):
    model, X = fitted(*case)
    X = on_thresholds(model, X)
    rows, expected = embed.encode(model, X), outputs(model, X)
    rows[::2][np.isnan(rows[::2, 1]), 1] = 77  # an unknown category is missing too
    found = run_onnx(to_onnx(model), rows)
    assert found[-1] == pytest.approx(expected, abs=1e-12)
    assert not case[1] or np.array_equal(found[0], model.predict(X))
    has_blends, is_whole = model._model.predictor.blends, ~np.isnan(embed.encode(model, X)).any(axis=1)
    for found in run_treelite(model, rows, gaps="nan"), run_onnx(to_onnx(model, gaps="nan"), rows)[-1]:
        is_answered = ~np.isnan(found[:, 0])
        assert is_answered[is_whole].all() and is_answered.all() != has_blends
        assert found[is_answered] == pytest.approx(expected[is_answered, -found.shape[1] :], abs=1e-7)


@pytest.mark.parametrize("opset", [15, 17, {"": 18, "ai.onnx.ml": 4}, 23], ids=str)
@pytest.mark.parametrize("case", [VARIETY[k] for k in (0, 2, 8, 11, 12)], ids=str)
def test_older_opsets_with_an_input_for_each_column(case, opset):
    model, X = fitted(*case)
    X = on_thresholds(model, X).astype(dict.fromkeys("abc", np.float32))
    proto = to_onnx(model, dtype=np.float32, target_opset=opset, named_inputs=True)
    onnx.checker.check_model(proto, full_check=True)
    assert proto.opset_import[0].version == (18 if isinstance(opset, dict) else min(opset, 21))
    inputs = {name: (X[[name]] if name in "abc" else X[[name]].fillna("")).to_numpy() for name in X}
    found = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)
    assert found[-1] == pytest.approx(outputs(model, X), abs=1e-5)
    with pytest.raises(ValueError, match="target_opset must be"):
        to_onnx(model, target_opset=12)


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_pooled_numeric_categories_and_float32_rows(family):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 400, 3000) * 3, rng.normal(size=3000)]).astype(np.float32)
    model = learner(family, 2, categorical_features=[0]).fit(X, np.where(X[:, 0] % 7 + X[:, 1] > 3, "晚", "early"))
    X[::9, 0] += 1
    labels, probabilities = run_onnx(to_onnx(model, dtype=np.float32), X)
    assert np.array_equal(labels, model.predict(X)) and probabilities == pytest.approx(model.predict_proba(X))
    assert run_treelite(model, X.astype(np.float64))[:, -1] == pytest.approx(probabilities[:, 1])


def test_lone_leaves_and_several_outputs():
    X, y = numeric(200, 0)
    for target in np.ones(200), np.column_stack([y, -y, X[:, 0]]):
        model, rows = learner("DecisionTree", 0).fit(X, target), X.astype(np.float64)
        assert run_onnx(to_onnx(model), rows)[0] == pytest.approx(outputs(model, X))
        assert run_treelite(model, rows) == pytest.approx(outputs(model, X))


def test_generated_c_reproduces_predictions(tmp_path):
    model, X = fitted("GradientBoosting", 3, {})
    X = on_thresholds(model, X)
    X = X[
        (embed.encode(model, X).view(np.int32) != -1).all(axis=1)
    ]  # tl2cgen's mark for a missing value; see docs/formats.md
    tl2cgen.export_lib(to_treelite(model), "gcc", tmp_path / "model.so")
    found = tl2cgen.Predictor(tmp_path / "model.so", nthread=1).predict(tl2cgen.DMatrix(embed.encode(model, X)))
    assert found.reshape(len(X), -1) == pytest.approx(model.predict_proba(X), abs=1e-7)


def test_what_a_format_cannot_express_is_refused_by_name():
    oblique = learner("RandomForest", 2, split_axis="oblique").fit(*numeric())
    for export in to_onnx, to_treelite:
        with pytest.raises(ValueError, match="cannot express oblique"):
            export(oblique)
    with pytest.raises(ValueError, match=r"cannot express fractional missing values.*'a' has missing values"):
        to_treelite(fitted("C45", 3, {})[0])
    with pytest.warns(UserWarning, match=r"fractional missing values.*NaN"):
        to_treelite(fitted("ID3", 3, {})[0])
    with pytest.raises(ValueError, match="cannot express the categories of 'x0'"):
        to_treelite(learner("ID3", 2).fit([[-1], [1]], [0, 1]))


@pytest.mark.parametrize("labels", [5e9 + np.arange(4), np.array([-1.5, 0.25, 2.5, 1e300]), 2**60 + np.arange(4)])
def test_onnx_takes_any_numbers_as_categories(labels):
    X = labels[np.arange(80) % 4, None]
    model = learner("GradientBoosting", 0, categorical_features=[0]).fit(X, np.resize([1.0, 7, 2, 9], 80))
    assert run_onnx(to_onnx(model), embed.encode(model, X))[0][:, 0] == pytest.approx(model.predict(X))


@pytest.mark.parametrize("case", VARIETY, ids=VARIETY_IDS)
def test_no_onnx_root_has_one_number_for_both_branches(case):
    """ONNX Runtime 1.23 takes such a root for a leaf. CI runs this file on that version too."""
    for seed in range(5):
        X, y, _ = mixed(40, case[1], seed)
        model = fitted(*case)[0] if case[0] == "ID3" else learner(*case[:2], **case[2]).fit(X, np.abs(y))
        (ensemble,) = (node for node in to_onnx(model, gaps="nan").graph.node if node.op_type == "TreeEnsemble")
        ids = {attribute.name: np.array(attribute.ints) for attribute in ensemble.attribute}
        assert (ids["nodes_truenodeids"] != ids["nodes_falsenodeids"])[ids["tree_roots"]].all()


@pytest.mark.parametrize("n_classes", [0, 3])
def test_an_onnx_model_past_the_limit_is_refused(n_classes, monkeypatch):
    model = learner("RandomForest", n_classes).fit(*mixed(3000, n_classes))
    size = to_onnx(model).ByteSize()
    monkeypatch.setattr(onnx_graph, "MAX_BYTES", int(1.1 * size))
    to_onnx(model)
    for limit in size - 1, size // 10:
        monkeypatch.setattr(onnx_graph, "MAX_BYTES", limit)
        with pytest.raises(ValueError, match="at most 2 GB"):
            to_onnx(model)
