"""LambdaMART."""

import itertools

import numpy as np
import pytest
import xgboost
from probes import derivatives_of, interrupt_and_resume
from sklearn import metrics, model_selection
from tables import queried, same_trees

import fasttree
from fasttree import GradientBoostingRanker
from fasttree.builders.boosting.objectives.ranking import LambdaRank, Ranking
from fasttree.builders.examples import Target
from fasttree.builders.reader import Rows
from fasttree.estimators.boosting.translation import BoostingJob


def lambdas_by_pairs(scores, y):
    order = np.argsort(-scores, kind="stable")
    gains, discounts = 2.0**y - 1, 1 / np.log2(np.argsort(order) + 2)
    ideal = (np.sort(gains)[::-1] / np.log2(np.arange(len(y)) + 2))[:30].sum()
    gradients, hessians, total = np.zeros(len(y)), np.zeros(len(y)), 0.0
    for high, low in itertools.permutations(range(len(y)), 2):
        if y[high] > y[low] and (high in order[:30] or low in order[:30]):
            change = (gains[high] - gains[low]) * abs(discounts[high] - discounts[low]) / ideal
            change /= 0.01 + abs(scores[high] - scores[low]) if np.ptp(scores) else 1
            p = 1 / (1 + np.exp(scores[high] - scores[low]))
            gradients[[high, low]] += -change * p, change * p
            hessians[[high, low]] += change * p * (1 - p)
            total += 2 * change * p
    return np.array([gradients, hessians]) * (np.log2(1 + total) / total if total else 0)


@pytest.mark.parametrize("spread", [0, 2])
def test_the_stage_of_lambdas_sums_all_pairs(spread):
    rng = np.random.default_rng(0)
    qid = rng.permutation(np.repeat(np.arange(8), [1, 2, 7, 8, 9, 17, 31, 60]))
    y, raw = rng.integers(0, 4, len(qid)) * (qid != 3) * 1.0, (spread * rng.normal(size=(len(qid), 1))).round(1)
    target, n_drawn = Target(y, None, 0, queries=qid), 0
    whole, sampled = (derivatives_of(LambdaRank(), target, raw, share).T for share in (1.0, 0.5))
    for rows in (qid == query for query in range(8)):
        assert whole[:, rows] == pytest.approx(lambdas_by_pairs(raw[rows, 0], y[rows]), rel=1e-7, abs=1e-9)
        n_drawn += sampled[:, rows].any()
        assert np.array_equal(sampled[:, rows], whole[:, rows] * sampled[:, rows].any())
    assert 0 < n_drawn < 6


def test_metrics_are_scikit_learns_and_xgboosts():
    X, y, qid = queried()
    scores = X[:, 0].astype(float)
    ranking = Ranking(Target(y * 1.0, None, 0, queries=qid))
    parts = [(2.0 ** y[qid == q] - 1, scores[qid == q]) for q in np.unique(qid)]
    assert ranking.ndcg(scores, 5) == pytest.approx(np.mean([metrics.ndcg_score([a], [b], k=5) for a, b in parts]))
    order = np.argsort(qid)
    rows = xgboost.DMatrix(X[order], y[order] > 0, qid=qid[order], base_margin=scores[order])
    theirs = xgboost.Booster({"objective": "rank:map", "eval_metric": "map@5"}, [rows]).eval(rows)
    assert ranking.mean_average_precision(scores, 5) == pytest.approx(float(theirs.split(":")[1]))


def test_it_ranks_stops_resumes_and_explains(tmp_path):
    (X, y, qid), (X_test, y_test, qid_test) = queried(9000), queried(seed=1)
    watch = {"qid": qid.astype(str), "eval_set": [(X_test, y_test)], "eval_qid": [qid_test]}
    settings = {"early_stopping_rounds": 10, "subsample": 0.7, "random_state": 0, "eval_metric": ["map@3", "ndcg@10"]}
    model = GradientBoostingRanker(300, n_jobs=1, **settings).fit(X, y, **watch)
    assert model.best_score_ == pytest.approx(model.score(X_test, y_test, qid=qid_test)) and model.best_score_ > 0.93
    job = GradientBoostingRanker(300, n_jobs=2, checkpoint=tmp_path / "model", **settings)
    interrupt_and_resume(job, lambda: job.fit(X, y, **watch))
    assert same_trees(job.fit(X, y, **watch), model) and same_trees(fasttree.load(tmp_path / "model"), model)
    assert model.shap_values(X[:5]).sum(axis=1) + model.expected_value_ == pytest.approx(model.predict(X[:5]))


def test_validation_and_cv_keep_queries_whole():
    X, y, qid = queried()
    model = GradientBoostingRanker(10, validation_fraction=0.2, random_state=0)
    training, held_out = BoostingJob(model, {0: Rows(X, y, qid=qid)}).dataset.hold_out(0.2, 0)
    assert len({*held_out.target.queries}) == 30 and not {*held_out.target.queries} & {*training.target.queries}
    assert model.fit(X, y, qid=qid).best_score_ > 0.8
    for cv in 3, model_selection.GroupKFold(3):
        assert fasttree.cv(model, X, y, qid=qid, cv=cv)["test-ndcg@10-mean"][-1] > 0.8
    with pytest.raises(ValueError, match="divides a query"):
        fasttree.cv(model, X, y, qid=qid, cv=[(range(100), range(100, 200))])


X, Y, QID = queried(100)


@pytest.mark.parametrize(
    ("y", "arguments", "words"),
    [
        (Y, {}, "ranking needs qid"),
        (Y, {"qid": QID[1:]}, "qid has 99"),
        (Y, {"qid": np.where(QID[3] == QID, np.nan, QID)}, "qid has a missing value"),
        (Y, {"qid": QID, "eval_set": [(X, Y)]}, "ranking needs eval_qid"),
        (Y - 1, {"qid": QID}, "relevances from 0 to 31"),
    ],
)
def test_bad_input_is_named(y, arguments, words):
    with pytest.raises(ValueError, match=words):
        GradientBoostingRanker().fit(X, y, **arguments)
