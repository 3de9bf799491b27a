"""What test_mpi.py runs on every rank. Each line that rank 0 prints is a check that passed on all."""

import copy
import os
import sys

import numpy as np
import pytest
from mpi4py import MPI
from tables import learner, mixed, numeric, outputs, queried, same_trees, sparse_counts

import fasttree
from fasttree.builders.checkpoints import Checkpoint

comm, folder = MPI.COMM_WORLD, sys.argv[1]
N_ROWS = 6000
own = slice(
    *[[0, 2500, N_ROWS], [0, 1000, 1000, N_ROWS]][comm.size - 2][comm.rank : comm.rank + 2]
)  # one of 3 is empty


def table(n_classes):
    """Sorted, so that the first rank lacks a class and a category."""
    X, y, weights = mixed(N_ROWS, n_classes)
    order = np.lexsort((X.colour == "red", y == 0))
    rng = np.random.default_rng(0)
    labels = (rng.integers(0, 500, N_ROWS) + 100 * (y[order] > 0)).astype(str)  # more than there are bins
    return X.iloc[order].assign(c=rng.normal(size=N_ROWS), label=labels), y[order], weights[order]


def passed(name, model=None):
    assert model is None or all(same_trees(model, theirs) for theirs in comm.allgather(model))
    comm.barrier()
    if comm.rank == 0:
        print(name, flush=True)


for family, n_classes, parameters in [
    (
        "RandomForest",
        3,
        {"oob_score": True, "n_estimators": 31, "class_weight": "balanced", "checkpoint": f"{folder}/a"},
    ),
    ("ExtraTrees", 0, {"n_estimators": 1}),
    ("GradientBoosting", 2, {"subsample": 0.6, "colsample_bynode": 0.6, "checkpoint": f"{folder}/b"}),
    ("GradientBoosting", 3, {"max_leaf_nodes": 9}),
    ("GradientBoosting", 0, {"loss": "absolute_error"}),
    ("GradientBoosting", 3, {"multi_strategy": "multi_output_tree", "min_samples_leaf": 30, "subsample": 0.7}),
]:
    X, y, weights = table(n_classes)
    weights[::7] = 0
    for whole in fasttree.BinnedDataset(X), X:
        expected = learner(family, n_classes, **parameters | {"checkpoint": None}).fit(whole, y, weights)
        model = learner(family, n_classes, **parameters | ({} if whole is X else {"checkpoint": None}))
        model = fasttree.mpi.fit(model, whole[own], y[own], sample_weight=weights[own])
        assert outputs(model, X) == pytest.approx(outputs(expected, X), abs=1e-7)
    assert getattr(model, "oob_score_", 0) == getattr(expected, "oob_score_", 0)
    passed("same as one process", model)

X, y, weights = table(3)
X.assign(y=y, w=weights)[own].to_parquet(path := f"{folder}/{comm.rank}.parquet")
options = {"target": "y", "weight": "w", "path_to_bins": f"{path}.bins"}
data = fasttree.BinnedDataset.from_parquet(path, **options) if own.stop > own.start else None
for family in "GradientBoosting", "RandomForest":
    model = fasttree.mpi.fit(learner(family, 3), data)
    assert outputs(model, X) == pytest.approx(outputs(learner(family, 3).fit(X, y, weights), X), abs=1e-7)
passed("each rank's own files", model)

X, y, weights = table(2)
weights[::7] = 0
numbers, counts = numeric(N_ROWS)[0], abs(sparse_counts(N_ROWS, n_features=200, has_missing=False)[0])
as_bytes = np.clip(numbers * 90 + 128, 0, 255).astype(np.uint8)
for family, parameters in (
    ("GradientBoosting", {"validation_fraction": 0.1}),
    ("GradientBoosting", {}),
    ("RandomForest", {}),
):
    for max_bins, whole, own_weights in [
        ("auto", X.drop(columns="label"), weights),
        ("auto", counts, np.ones(N_ROWS)),
        ("auto", as_bytes, np.ones(N_ROWS)),
        (255, as_bytes, np.ones(N_ROWS)),
        (255, (counts * 60).minimum(255).astype(np.uint8), weights),
    ]:
        expected = learner(family, 2, max_bins=max_bins, **parameters).fit(whole, y, own_weights)
        model = learner(family, 2, max_bins=max_bins, **parameters)
        fasttree.mpi.fit(model, whole[own], y[own], sample_weight=own_weights[own])
        assert np.array_equal(model._model.trees.nodes.threshold, expected._model.trees.nodes.threshold)
        assert outputs(model, whole) == pytest.approx(outputs(expected, whole), abs=1e-7)
Y = np.column_stack([y, numbers[:, 0] > 0])
expected = learner("RandomForest", 2, class_weight="balanced").fit(X, Y)
assert same_trees(fasttree.mpi.fit(learner("RandomForest", 2, class_weight="balanced"), X[own], Y[own]), expected)
with pytest.warns(UserWarning, match="allows only 4 of max_leaf_nodes"):
    fasttree.mpi.fit(learner("GradientBoosting", 2, max_depth=2, max_leaf_nodes=9), X[own], y[own])
weights = np.where(np.arange(N_ROWS) < 2500, 0.0, 1.0)  # The first rank has no weight.
expected, model = learner("GradientBoosting", 2), learner("GradientBoosting", 2)
expected.fit(X, y, weights, eval_set=[(X, y)], sample_weight_eval_set=[weights])
rows = {"X": X[own], "y": y[own], "sample_weight": weights[own]}
fasttree.mpi.fit(model, **rows, eval_set=[(X[own], y[own])], sample_weight_eval_set=[weights[own]])
assert model.validation_loss_ == pytest.approx(expected.validation_loss_)
with pytest.raises(ValueError, match="X has 0 rows but y has 6000"):
    fasttree.mpi.fit(model, X if comm.rank else None, y)
with pytest.raises(RuntimeError, match="division by zero"):
    fasttree.mpi.fit(learner("RandomForest", 2, n_estimators=30, oob_score=lambda *_: 1 / comm.rank), X[own], y[own])
passed("exact splits, bytes and several outputs", model)

X, y, weights = table(0)
y = np.column_stack([np.arange(N_ROWS) % 3 > 0, np.exp(y).round(1) + 0.1])
for job in fasttree.GradientBoostingSurvival(4), fasttree.RandomSurvivalForest(4, random_state=0):
    expected = copy.copy(job).fit(X, y, weights).predict_survival_function(X[:50], True)
    fasttree.mpi.fit(job, X[own], y[own], sample_weight=weights[own])
    assert job.predict_survival_function(X[:50], True) == pytest.approx(expected, abs=1e-7)
passed("censored times", job)

X, y = sparse_counts(N_ROWS, n_features=200)
for family, parameters in ("GradientBoosting", {"subsample": 0.7, "colsample_bynode": 0.6}), ("RandomForest", {}):
    for shard in X[own], fasttree.BinnedDataset(X)[own]:
        model = fasttree.mpi.fit(learner(family, 2, **parameters), shard, y[own])
        assert outputs(model, X) == pytest.approx(outputs(learner(family, 2, **parameters).fit(X, y), X), abs=1e-7)
model = fasttree.mpi.fit(learner("GradientBoosting", 2, early_stopping_rounds=3), X[own], y[own])
passed("sparse tables", model)

(X, y, _), (X_val, y_val, _) = table(2), mixed(20_000, seed=1)
X = X.drop(columns="label")
stopping = {"n_estimators": 400, "early_stopping_rounds": 5}
expected = learner("GradientBoosting", 2, **stopping).fit(X, y, X_val=X_val, y_val=y_val)
part = slice(comm.rank, None, comm.size)
model = fasttree.mpi.fit(
    learner("GradientBoosting", 2, **stopping), X[own], y[own], X_val=X_val[part], y_val=y_val[part]
)
assert model.best_iteration_ == expected.best_iteration_ < 399
model = fasttree.mpi.fit(learner("GradientBoosting", 2, **stopping, random_state=None), X[own], y[own])
assert model.n_estimators_ < 400 and model.score(X_val, y_val) > expected.score(X_val, y_val) - 0.015
passed("early stopping", model)

X, y, qid = queried(N_ROWS)
X, y, qid = (array[np.argsort(qid, kind="stable")] for array in (X, y, qid))
whole = (qid >= qid[own.start]) & (qid < np.append(qid, N_ROWS)[own.stop])
Y, margin = np.column_stack([y, X[:, 0] > 0]), np.random.default_rng(0).normal(size=(N_ROWS, 2))
for job, target, arguments in [
    (fasttree.GradientBoostingRanker(6, subsample=0.7, random_state=0), y, {"qid": qid}),
    (learner("GradientBoosting", 0, multi_strategy="multi_output_tree"), Y, {"base_margin": margin}),
    (learner("GradientBoosting", 2, callbacks=[lambda state: state.iteration == 3]), Y > 0, {}),
    (learner("GradientBoosting", 0, loss="quantile", quantile_alpha=[0.2, 0.7]), X[:, 0], {}),
]:

    def rows_of(rows, target=target, arguments=arguments):
        found = {name: x[rows] for name, x in arguments.items()}
        found |= {"eval_qid" if name == "qid" else f"{name}_eval_set": [x] for name, x in found.items()}
        return found | {"X": X[rows], "y": target[rows], "eval_set": [(X[rows], target[rows])]}

    expected = copy.copy(job).fit(**rows_of(slice(None)))
    assert outputs(fasttree.mpi.fit(job, **rows_of(whole)), X) == pytest.approx(outputs(expected, X), abs=1e-7)
    assert job.validation_loss_ == pytest.approx(expected.validation_loss_)
ranker = fasttree.GradientBoostingRanker(early_stopping_rounds=3)
assert fasttree.mpi.fit(ranker, X[whole], y[whole], qid=qid[whole]).best_score_ > 0.8
with pytest.raises(ValueError, match="keep it on one"):
    fasttree.mpi.fit(ranker, X, y, qid=qid)
passed("queries, offsets and several targets", ranker)

X, y, _ = mixed(90_000)
forest = learner("RandomForest", 2, n_estimators=40, min_samples_leaf=30)
expected = forest.fit(X, y).score(X_val, y_val)
assert fasttree.mpi.fit(forest, X[part], y[part], local=True).score(X_val, y_val) == pytest.approx(expected, abs=0.003)
assert len(forest) == 40 and forest[0].tree_.weight[0] == 90_000 // comm.size
passed("local forests", forest)

(X, y, _), is_last = mixed(n_classes=0), comm.rank == comm.size - 1
for parameters, rows, words in [
    ({}, (X, y * np.nan), "y contains NaN"),
    ({}, (X, y[1:]), "inconsistent"),
    ({}, (X.drop(columns="a"), y), "different columns"),
    ({}, (X.assign(a="text"), y), "column 'a' is of the kind"),
    ({"max_depth": -1}, (X, y), "max_depth must be"),
    ({"max_depth": 2}, (X, y), "max_depth is 6 on rank 0"),
]:
    with pytest.raises(ValueError, match=words):
        fasttree.mpi.fit(learner("GradientBoosting", 0, **parameters if is_last else {}), *rows if is_last else (X, y))
with pytest.raises(ValueError, match="at least 0"):
    fasttree.mpi.fit(learner("GradientBoosting", 0, loss="poisson"), X, y if is_last else np.abs(y))
with pytest.raises(ValueError, match="no rows"):
    fasttree.mpi.fit(learner("RandomForest", 0), None, None)
labels = (y > 0) * 1
for theirs in labels.astype(str), labels.astype(str).astype(object), labels > 0:
    with pytest.raises(ValueError, match="classes are of different types"):
        fasttree.mpi.fit(learner("GradientBoosting", 2), X, theirs if is_last else labels)
with pytest.raises(ValueError, match="'size' has categories such as"):
    sizes = X.assign(size=labels) if is_last else X
    fasttree.mpi.fit(learner("GradientBoosting", 0, categorical_features=["size"]), sizes, y)
with pytest.raises(ValueError, match="loss is 'squared_error' on rank 0"):
    own_loss = {"loss": lambda y, raw: (raw - y, np.ones(len(y)))} if is_last else {}
    fasttree.mpi.fit(learner("GradientBoosting", 0, **own_loss), X, y)
for family in "GradientBoosting", "RandomForest":
    with pytest.raises(ValueError, match="the model to continue is"):
        earlier = learner(family, 0, warm_start=True).fit(X, y + is_last)
        fasttree.mpi.fit(earlier.set_params(n_estimators=9), X, y)
passed("errors reach every rank")

os.makedirs(f"{folder}/node{comm.rank}")
os.chdir(f"{folder}/node{comm.rank}")  # Only rank 0 sees the checkpoint.
for family, parameters in ("GradientBoosting", {"subsample": 0.5, "validation_fraction": 0.2}), ("RandomForest", {}):
    job = learner(family, 0, random_state=None, checkpoint=family, **parameters)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyError):
        offer = Checkpoint.offer
        patch.setattr(Checkpoint, "offer", lambda *given, offer=offer: (offer(*given), {}["interrupted"]))
        fasttree.mpi.fit(job, X, y)
    assert comm.rank or len(fasttree.load(family)) < job.n_estimators
    seed = comm.bcast(fasttree.load(family)._model.records["seed"] if comm.rank == 0 else None)
    expected = fasttree.mpi.fit(learner(family, 0, random_state=seed, **parameters), X, y)
    assert all(same_trees(fasttree.mpi.fit(job, X, y), expected) for _ in range(2))
    assert os.path.exists(family) == (comm.rank == 0)
passed("resumes without a seed")
