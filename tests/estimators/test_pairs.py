"""Options that were built apart, used together."""

import numpy as np
import pytest
from probes import interrupt_and_resume
from tables import learner, mixed, numeric, outputs, same_trees, sparse_counts

import fasttree

pytestmark = pytest.mark.slow


def test_offsets_with_early_stopping():
    (X, y), (X_val, y_val) = numeric(1500, 0), numeric(600, 0, seed=1)
    shift, shift_val = 5.0 * X[:, 4].astype(float), 5.0 * X_val[:, 4].astype(float)
    options = {"n_estimators": 300, "early_stopping_rounds": 4, "learning_rate": 0.4}
    plain = learner("GradientBoosting", 0, base_score=0.0, **options).fit(X, y, eval_set=[(X_val, y_val)])
    sets = {"eval_set": [(X_val, y_val + shift_val)], "base_margin_eval_set": [shift_val]}
    shifted = learner("GradientBoosting", 0, **options).fit(X, y + shift, base_margin=shift, **sets)
    assert shifted.best_iteration_ == plain.best_iteration_ < 290
    assert shifted.compact().predict(X, base_margin=shift) == pytest.approx(plain.predict(X) + shift, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "n_classes", "options", "is_sparse"),
    [
        ("GradientBoosting", 3, {"multi_strategy": "multi_output_tree", "subsample": 0.6, "subsample_freq": 4}, False),
        (
            "GradientBoosting",
            3,
            {"subsample": 0.6, "sampling_method": "gradient_based", "validation_fraction": 0.2},
            True,
        ),
        ("RandomForest", 3, {"ccp_alpha": 0.001}, False),
        ("RandomForest", 2, {}, True),
    ],
    ids=str,
)
def test_a_checkpoint_resumes(family, n_classes, options, is_sparse, tmp_path):
    X, y = sparse_counts(n_classes=n_classes) if is_sparse else mixed(n_classes=n_classes)[:2]
    job = learner(family, n_classes, checkpoint=tmp_path / "job", **options)
    interrupt_and_resume(job, lambda: job.fit(X, y))
    assert same_trees(job.fit(X, y), learner(family, n_classes, **options).fit(X, y))


def test_sparse_tables_with_vector_leaves_autoboost_cv_and_ranking():
    X, y = sparse_counts(n_classes=3)
    for job in [
        lambda x: outputs(learner("GradientBoosting", 3, multi_strategy="multi_output_tree").fit(x, y), x),
        lambda x: outputs(fasttree.AutoBoostClassifier(effort="low", random_state=0).fit(x, y), x),
        lambda x: fasttree.cv(learner("GradientBoosting", 3), x, y, cv=2)["test-loss-mean"],
        lambda x: fasttree.GradientBoostingRanker(4).fit(x, y, qid=np.arange(len(y)) // 20).predict(x),
    ]:
        assert job(X) == pytest.approx(job(X.toarray()), abs=1e-9)


def test_listed_classes_with_warm_start_merging_and_votes():
    X, y, _ = mixed(400, 4)
    whole = learner("RandomForest", 4).fit(X, y)
    assert same_trees(
        learner("RandomForest", 4, n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=6).fit(X, y),
        whole,
    )
    pair = learner("RandomForest", 2).fit(X, np.where(y > 1, 7, 1))
    expected = np.c_[outputs(whole, X), np.zeros(len(X))]
    expected[:, [1, 4]] += outputs(pair, X)
    merged = fasttree.merge([whole, pair])
    assert outputs(merged, X) == pytest.approx(expected / 2)
    assert merged.shap_values(X[:9]).sum(axis=1) + merged.expected_value_ == pytest.approx(expected[:9] / 2)
    voter = merged.set_params(voting="hard")
    assert np.array_equal(outputs(voter.compact(), X), outputs(voter, X))
