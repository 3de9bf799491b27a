"""Evaluation sets, metrics, callbacks and `cv`."""

import numpy as np
import pytest
from probes import interrupt_and_resume
from sklearn import metrics, model_selection
from tables import learner, mixed, numeric, outputs, same_trees

import fasttree


def one_against_rest(measure):
    def mean(y, p, sample_weight):
        return np.mean([measure(y == k, p[:, k], sample_weight=sample_weight) for k in range(3)])

    return mean


def of_second_class(measure):
    return lambda y, p, sample_weight: measure(y, p[:, 1], sample_weight=sample_weight)


TRUTHS = {
    0: {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "mape": metrics.mean_absolute_percentage_error,
        "pinball": lambda *rows, **weights: metrics.mean_pinball_loss(*rows, alpha=0.8, **weights),
        "poisson-deviance": metrics.mean_poisson_deviance,
        "gamma-deviance": metrics.mean_gamma_deviance,
        "tweedie-deviance": lambda *rows, **weights: metrics.mean_tweedie_deviance(*rows, power=1.5, **weights),
    },
    2: {
        "logloss": metrics.log_loss,
        "auc": of_second_class(metrics.roc_auc_score),
        "aucpr": of_second_class(metrics.average_precision_score),
    },
    3: {
        "mlogloss": metrics.log_loss,
        "merror": lambda y, p, **weights: metrics.zero_one_loss(y, p.argmax(axis=1), **weights),
        "auc": one_against_rest(metrics.roc_auc_score),
        "aucpr": one_against_rest(metrics.average_precision_score),
    },
}


@pytest.mark.parametrize("n_classes", TRUTHS)
def test_every_metric_on_every_set_is_scikit_learns(n_classes):
    sets = [(X, y if n_classes else np.exp(y), w) for X, y, w in (mixed(400, n_classes, seed) for seed in range(2))]
    options = {} if n_classes else {"loss": "gamma", "quantile_alpha": 0.8}
    model = learner("GradientBoosting", n_classes, eval_metric=list(TRUTHS[n_classes]), **options)
    model.fit(*sets[0], eval_set=[rows[:2] for rows in sets], sample_weight_eval_set=[rows[2] for rows in sets])
    assert list(model.evals_result_) == ["validation_0", "validation_1"]
    for (X, y, weights), found in zip(sets, model.evals_result_.values(), strict=True):
        stages = list(model.staged_predict_proba(X) if n_classes else model.staged_predict(X))
        for name, truth in TRUTHS[n_classes].items():
            assert found[name] == pytest.approx([truth(y, stage, sample_weight=weights) for stage in stages])
    axes = fasttree.plot_loss(model).figure.axes
    assert [each.get_ylabel() for each in axes] == ["loss", *TRUTHS[n_classes]]
    assert [len(each.lines) for each in axes[1:]] == [2] * len(TRUTHS[n_classes])


@pytest.mark.parametrize(("name", "n_classes"), [("f1_macro", 3), ("roc_auc", 2), ("neg_log_loss", 3), ("r2", 0)])
def test_a_scorer_is_maximised_and_the_last_metric_stops_the_fit(name, n_classes, tmp_path):
    (X, y, _), (X_val, y_val, _) = mixed(300, n_classes), mixed(300, n_classes, seed=1)
    y, y_val = (labels.astype(str) if n_classes else labels for labels in (y, y_val))
    scorer = metrics.get_scorer(name)
    model = learner(
        "GradientBoosting", n_classes, n_estimators=300, early_stopping_rounds=7, eval_metric=["loss", scorer]
    )
    model.fit(X, y, eval_set=[(X, y), (X_val, y_val)]).save(tmp_path / "model")
    *_, history = model.evals_result_["validation_1"].values()
    assert model.best_score_ == max(history) == pytest.approx(scorer(model, X_val, y_val))
    assert (
        len(history) == model.n_estimators_ + 7
        and fasttree.load(tmp_path / "model").evals_result_ == model.evals_result_
    )


def test_callbacks_see_each_round_set_the_rate_and_stop(tmp_path):
    X, y = numeric(300, 0)
    seen = []

    def halve(state):
        seen.append((state.iteration, state.metrics["validation_0"]["mae"]))
        state.learning_rate /= 2
        return state.iteration == 3

    model = learner("GradientBoosting", 0, eval_metric="mae").fit(X, y, eval_set=[(X, y)], callbacks=[halve])
    assert seen == list(enumerate(model.validation_loss_)) and model.n_estimators_ == 4
    by_hand = learner("GradientBoosting", 0, warm_start=True)
    for k in range(4):
        by_hand.set_params(n_estimators=k + 1, learning_rate=0.1 / 2**k).fit(X, y)
    assert same_trees(model, by_hand)
    job = learner("GradientBoosting", 0, eval_metric="mae", callbacks=[halve], checkpoint=tmp_path / "checkpoint")
    interrupt_and_resume(job, lambda: job.fit(X, y, eval_set=[(X, y)]))
    assert same_trees(job.fit(X, y, eval_set=[(X, y)]), model) and job.evals_result_ == model.evals_result_
    with pytest.raises(ValueError, match="after the callbacks: learning_rate must be"):
        model.fit(X, y, callbacks=[lambda state: setattr(state, "learning_rate", -1)])
    assert same_trees(model, by_hand)


def test_cv_is_the_mean_of_separate_fits_and_stops_on_it():
    X, y, weights = mixed(600)
    weights[::7] = 0
    folds, table = list(model_selection.KFold(3).split(X)), fasttree.BinnedDataset(X)
    model = learner("GradientBoosting", 2, n_estimators=60, learning_rate=0.3, eval_metric=["auc", "logloss"])
    curves = []
    for kept, held in folds:
        model.fit(
            table[kept], y[kept], weights[kept], X_val=X.iloc[held], y_val=y[held], sample_weight_val=weights[held]
        )
        curves.append(model.validation_loss_)
    before = outputs(model, X)
    found = fasttree.cv(model.set_params(early_stopping_rounds=10), table, y, weights, cv=folds)
    n_rounds = np.mean(curves, axis=0).argmin() + 1
    assert found["test-logloss-mean"] == pytest.approx(np.mean(curves, axis=0)[:n_rounds])
    assert found["test-logloss-std"] == pytest.approx(np.std(curves, axis=0)[:n_rounds])
    assert {*map(len, found.values())} == {n_rounds} and np.array_equal(outputs(model, X), before)
    assert len(fasttree.cv(model.set_params(callbacks=[lambda state: True]), X, y, cv=2)["train-loss-mean"]) == 1


X, Y = numeric(50, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"eval_set": [X]}, r"list of \(X, y\) pairs"),
        ({"eval_set": [(X, Y), (X, Y[1:])]}, r"eval_set\[1\]: X has 50 rows but y has 49"),
        ({"eval_set": [(X, Y)], "X_val": X, "y_val": Y}, "either eval_set"),
        ({"eval_set": [(X, Y)], "sample_weight_eval_set": Y}, "an entry for each of the 1 pair"),
        ({"base_margin": Y[1:]}, "base_margin has 49"),
        ({"base_margin": Y * np.nan}, "base_margin contains NaN"),
        ({"base_margin": X}, "base_margin has 6 column"),
        ({"base_margin": Y, "eval_set": [(X, Y)]}, "base_margin_eval_set"),
        ({"callbacks": print}, "callbacks must be a list of functions"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        learner("GradientBoosting", 0).fit(X, Y, **arguments)


@pytest.mark.parametrize(
    ("n_classes", "name"), [(2, "roc_auc"), (3, "f1_macro"), (3, "neg_log_loss"), (0, "neg_mean_absolute_error")]
)
def test_the_name_of_a_scorer_is_measured_as_scikit_learn_does_and_maximised(n_classes, name, tmp_path):
    from sklearn.metrics import get_scorer

    (X, y), (new, truth) = numeric(600, n_classes), numeric(300, n_classes, seed=1)
    model = learner("GradientBoosting", n_classes, n_estimators=60, eval_metric=name, early_stopping_rounds=5)
    model.fit(X, y, eval_set=[(new, truth)]).save(tmp_path / "model")
    assert model.best_score_ == max(model.evals_result_["validation_0"][name])
    assert get_scorer(name)(fasttree.load(tmp_path / "model"), new, truth) == pytest.approx(model.best_score_)
    with pytest.raises(ValueError, match=r"eval_metric must be .* the name of a scorer, but is 'rocauc'"):
        model.set_params(eval_metric="rocauc").fit(X, y)
