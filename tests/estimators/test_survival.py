"""Survival against scikit-survival, XGBoost, SciPy and brute force."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from conftest import seeds
from scipy import stats
from sksurv import datasets, ensemble, nonparametric
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv
from tables import labelled, mixed, same_trees

import fasttree
from fasttree import GradientBoostingSurvival, RandomSurvivalForest, compat, embed
from fasttree.builders.examples import Target, deal_folds, hold_out
from fasttree.builders.survival import concordance
from fasttree.cli.main import main

MODELS = [
    RandomSurvivalForest(20, random_state=0),
    GradientBoostingSurvival(30, max_depth=2, random_state=0),
    GradientBoostingSurvival(30, max_depth=2, loss="aft", aft_distribution="extreme", aft_scale=1, random_state=0),
]


def censored(n=400, seed=0, decimals=1):
    X, signal, weights = mixed(n, 0, seed)
    times, ends = np.random.default_rng(seed).exponential(size=(2, n)) * [np.exp(-signal), np.full(n, 3)]
    return X, Surv.from_arrays(times < ends, np.minimum(times, ends).round(decimals) + 0.01), weights


@seeds(5)
def test_concordance_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    events, times, risks, weights = rng.integers([0, 0, 0, 1], [2, 9, 6, 4], (60, 4)).T
    repeated = (x.repeat(weights) for x in (events > 0, times, risks))
    found = concordance(risks, np.column_stack([events, times]) * 1.0, weights)
    assert found == pytest.approx(concordance_index_censored(*repeated)[0])


@seeds(3)
def test_each_split_has_the_best_log_rank_score(seed):
    _, y, weights = censored(120, seed)
    X = np.random.default_rng(seed).integers(0, 8, (120, 3)) + (y["time"] < 0.3)[:, None]
    options = {"bootstrap": False, "max_features": None, "max_depth": 3, "min_samples_leaf": 1}
    forest = RandomSurvivalForest(1, **options).fit(X, y, weights)
    tree, paths = forest[0].tree_, forest.decision_path(X)[0].toarray() > 0

    def statistic(rows, is_left):
        """Observed less expected events on the left, over the spread that permuting the rows would give."""
        (events, times), w = (y[name][rows] for name in y.dtype.names), weights[rows]
        at_risk = times >= np.unique(times)[:, None]
        failing = (times == np.unique(times)[:, None]) @ (w * events)
        excess = w @ (events * is_left) - failing @ (at_risk @ (w * is_left) / (at_risk @ w))
        return excess**2 / (w @ is_left) / (w @ ~is_left)

    for node in np.flatnonzero(tree.feature >= 0):
        rows = paths[:, node]
        best = max(statistic(rows, x <= cut) for x in X[rows].T for cut in np.unique(x)[:-1])
        assert statistic(rows, X[rows, tree.feature[node]] <= tree.threshold[node]) == pytest.approx(best)


def test_a_forests_curves_are_its_leaves_estimates():
    X, y, _ = censored(200)
    forest = RandomSurvivalForest(3, min_samples_leaf=10, random_state=0).fit(X, y)
    times, leaves, expected = forest.unique_times_, forest.apply(X), np.zeros((2, len(forest.unique_times_)))
    for t, drawn in enumerate(forest.estimators_samples_):
        own = y[drawn[leaves[drawn, t] == leaves[7, t]]]
        for k, estimate in enumerate([nonparametric.nelson_aalen_estimator, nonparametric.kaplan_meier_estimator]):
            steps, values = estimate(own["event"], own["time"])
            expected[k] += np.append(k, values)[steps.searchsorted(times, "right")] / 3
    hazards = forest.predict_cumulative_hazard_function(X, return_array=True)
    assert hazards[7] == pytest.approx(expected[0])
    assert forest.predict_survival_function(X)[7](times) == pytest.approx(expected[1])
    assert forest.predict_survival_function(X, times=[times[5], 0, 1e9])[7] == pytest.approx(
        [expected[1, 5], 1, expected[1, -1]]
    )
    assert forest.predict(X) == pytest.approx(hazards @ np.isin(times, y["time"][y["event"]]))
    assert len(forest._model.records["jump_hazards"]) <= 3 * y["event"].sum()


def test_a_forest_is_as_good_as_scikit_survivals():
    X, y = datasets.load_whas500()
    X, folds = X.astype(float), [np.arange(len(y)) % 4 == k for k in range(4)]
    ours, theirs = (
        np.mean([kind(100, random_state=0).fit(X[~held], y[~held]).score(X[held], y[held]) for held in folds])
        for kind in (RandomSurvivalForest, ensemble.RandomSurvivalForest)
    )
    assert ours > theirs - 0.01
    forest = RandomSurvivalForest(100, oob_score=True, random_state=0).fit(X, y)
    assert forest.oob_score_ == pytest.approx(ours, abs=0.03)
    assert X.columns[forest.oob_permutation_importance(X, y, 1, 0).importances_mean.argmax()] in ("age", "chf")


def test_cox_curves_are_breslows_and_ties_have_no_order():
    X, y, _ = censored()
    model = GradientBoostingSurvival(20, max_depth=2, ties="breslow").fit(X, y)
    raw = np.log(model.predict(X))
    expected = BreslowEstimator().fit(raw, y["event"], y["time"]).get_survival_function(raw[:3])
    assert model.predict_survival_function(X[:3], True) == pytest.approx(np.array([x.y for x in expected]))
    assert model.fit(X[::-1], y[::-1]).predict(X) == pytest.approx(np.exp(raw), 1e-3)


@pytest.mark.parametrize(
    ("name", "noise"), [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)]
)
def test_aft_is_the_likelihood_of_its_distribution(name, noise):
    X, y, weights = censored()
    model = GradientBoostingSurvival(5, loss="aft", aft_distribution=name, aft_scale=1.3).fit(X, y, weights)
    z = np.log(y["time"] * model.predict(X)) / 1.3
    likelihoods = np.where(y["event"], noise.logpdf(z) - np.log(1.3 * y["time"]), noise.logsf(z))
    assert model.train_loss_[-1] == pytest.approx(-np.average(likelihoods, weights=weights))
    assert model.predict_cumulative_hazard_function(X, times=y["time"]).diagonal() == pytest.approx(-noise.logsf(z))


@pytest.mark.parametrize("distribution", [None, "normal", "logistic", "extreme"])
def test_small_exact_cases_agree_with_xgboost(distribution):
    _, y, _ = censored(200, decimals=6)
    X = np.random.default_rng(0).integers(0, 5, (200, 3)) + (y["time"] < 0.3)[:, None]
    params, signed = {"objective": "survival:cox", "max_depth": 2}, np.where(y["event"], y["time"], -y["time"])
    matrix = xgboost.DMatrix(X, signed)
    if distribution:
        params |= {
            "objective": "survival:aft",
            "aft_loss_distribution": distribution,
            "aft_loss_distribution_scale": 1.5,
        }
        params["eval_metric"] = "aft-nloglik"  # Unless it is named, XGBoost measures with the default distribution.
        lower = y["time"] * np.resize([1, 1, 0.5, 0], 200) ** y["event"]  # exact, within an interval, and before a time
        matrix = xgboost.DMatrix(X, label_lower_bound=lower, label_upper_bound=np.where(y["event"], y["time"], np.inf))
    logs = {}, {}
    ours, theirs = (
        library.train(params, matrix, 5, [(matrix, "train")], evals_result=log, verbose_eval=False)
        for library, log in zip((compat.xgboost, xgboost), logs, strict=True)
    )
    assert ours.predict(matrix) == pytest.approx(theirs.predict(matrix), 2e-3)
    assert pd.DataFrame(logs[0]["train"]).to_numpy() == pytest.approx(pd.DataFrame(logs[1]["train"]).to_numpy(), 2e-3)
    assert fasttree.from_model(theirs).predict(X) == pytest.approx(theirs.predict(matrix), 1e-5)
    if not distribution:
        assert compat.XGBRegressor(n_estimators=5, **params).fit(X, signed).predict(X) == pytest.approx(
            theirs.predict(matrix), 2e-3
        )


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_saving_embedding_explaining_and_growing_further(model, tmp_path):
    X, y, weights = censored(900)
    X, weights = X.assign(label=labelled(900, n_labels=400)[0].label), weights * (np.arange(900) % 5 > 0)
    model = type(model)(**model.get_params()).fit(X, y, weights)
    assert model.score(X, y) > 0.73
    turned = pd.DataFrame({"days": y["time"], "died": y["event"] * 1})
    half = type(model)(**model.get_params() | {"n_estimators": 7, "warm_start": True}).fit(X, turned, weights)
    assert half.set_params(n_estimators=len(model)).fit(X, turned, weights).predict(X) == pytest.approx(
        model.predict(X)
    )
    model.save(tmp_path / "model")
    for other in half, fasttree.load(tmp_path / "model", mmap=True), model.compact():
        assert other.predict_survival_function(X[:9], True) == pytest.approx(
            model.predict_survival_function(X[:9], True)
        )
    embed.predict_row(embed.arrays(model), embed.encode(model, X)[3], out := np.empty(1))
    total = model.shap_values(X[3:4]).sum() + model.expected_value_
    assert out[0] == pytest.approx(model.predict(X)[3]) == (np.exp(total) if hasattr(model, "loss") else total)
    assert fasttree.to_lightgbm(model).predict(X.astype({"colour": "category", "size": "category"})) == pytest.approx(
        model.predict(X)
    )


def test_stopping_cross_validation_constraints_and_threads():
    (X, y, _), (X_val, y_val, _) = censored(), censored(seed=1)
    model = GradientBoostingSurvival(300, eval_metric="concordance", early_stopping_rounds=5, monotonic_cst={"a": 1})
    assert model.fit(X, y, eval_set=[(X_val, y_val)]).best_score_ == pytest.approx(model.score(X_val, y_val))
    assert model.n_estimators_ < 300 and (model.predict(X.assign(a=X.a + 1)) >= model.predict(X)).all()
    assert fasttree.cv(model, X, y)["test-concordance-mean"][-1] > 0.7
    assert same_trees(*(RandomSurvivalForest(30, n_jobs=k, random_state=0).fit(*censored(5000)[:2]) for k in (1, 2)))


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_bad_targets(model):
    X, y, _ = censored(50)
    for words, bad in [
        ("must not be negative, but row", np.column_stack([y["event"], y["time"] - 1])),
        ("no events", np.column_stack([np.zeros(50), y["time"]])),
        ("two columns", y["time"]),
        ("True or 1", np.column_stack([y["event"] + 1, y["time"]])),
        ("NaN", np.column_stack([y["event"], y["time"] * np.nan])),
    ]:
        with pytest.raises(ValueError, match=words):
            type(model)(**model.get_params()).fit(X, bad)


@pytest.mark.parametrize("learner", ["forest", "boosting"])
def test_the_command_line(learner, tmp_path, capsys):
    X, y, _ = censored()
    X.assign(days=y["time"], died=y["event"]).to_csv(data := str(tmp_path / "a.csv"), index=False)
    assert main(["fit", data, "--target", "days", "--event", "died", "--model", learner, "-o", f"{data}.model"]) == 0
    assert "score: concordance 0." in capsys.readouterr().out and main(["evaluate", f"{data}.model", data]) == 0
    assert f"concordance: {fasttree.load(f'{data}.model').score(X, y):.4g}" in capsys.readouterr().out
    assert main(["predict", f"{data}.model", data]) == 0


def patients(n, seed=0, effect=0.7):
    """Rows, their censored times, and their true times."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    times, ends = rng.exponential(np.exp(-effect * X[:, 0])), rng.exponential(2, n)
    return X, np.column_stack([times <= ends, np.minimum(times, ends)]), times


@pytest.mark.parametrize("loss", ["cox", "aft"])
@pytest.mark.parametrize("weight", [1e-6, 1, 1e3, 1e6])
def test_default_curves_beat_one_curve_for_everyone_under_any_weights(loss, weight):
    (X, y, _), (new, _, times), grid = patients(300), patients(4000, 1), np.array([0.25, 0.7, 1.5])
    model = GradientBoostingSurvival(loss=loss).fit(X, y, weight * np.random.default_rng(0).uniform(0.7, 1.5, 300))
    alive = times[:, None] > grid
    errors = (model.predict_survival_function(new, times=grid) - alive) ** 2
    assert errors.mean() < np.mean((alive.mean(axis=0) - alive) ** 2)


@pytest.mark.parametrize("scale", [0.05, 0.3, 2.0])
@pytest.mark.parametrize(
    ("name", "noise"), [("normal", stats.norm), ("logistic", stats.logistic), ("extreme", stats.gumbel_l)]
)
def test_the_scale_of_the_noise_is_estimated(name, noise, scale):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (3000, 2)) * 1.0
    times, ends = np.exp(X[:, 0] + scale * noise.rvs(size=3000, random_state=0)), np.exp(rng.normal(2, 1, 3000))
    model = GradientBoostingSurvival(loss="aft", aft_distribution=name)
    model.fit(X, np.column_stack([times < ends, np.minimum(times, ends)]))
    assert model.aft_scale_ == pytest.approx(scale, rel=0.15)
    assert -np.log(model.predict(X)) == pytest.approx(X[:, 0], abs=0.3 * scale + 0.02)


def test_curves_of_whole_periods_are_the_shares_that_survive():
    plan = np.arange(8000) % 2
    times = np.random.default_rng(0).geometric(np.where(plan, 0.6, 0.2))
    model = GradientBoostingSurvival().fit(plan[:, None], np.column_stack([times <= 4, times.clip(max=4)]))
    expected = np.array([[np.mean(times[plan == k] > t) for t in (1, 2, 3)] for k in (0, 1)])
    assert model.predict_survival_function([[0], [1]], times=[1, 2, 3]) == pytest.approx(expected, abs=0.02)


def test_each_fold_gets_its_share_of_the_events():
    target = Target(np.column_stack([np.arange(400) < 20, np.arange(400.0)]), None, 0)
    assert {target.values[held, 0].sum() for seed in range(9) for _, held in deal_folds(target, 5, seed)} == {4}
    assert {target.values[hold_out(target, 0.1, seed)[1], 0].sum() for seed in range(9)} == {2}


def test_a_constant_in_coxs_offsets_changes_no_curve():
    X, y, _ = patients(400)
    plain, shifted = (
        GradientBoostingSurvival(9).fit(X, y, base_margin=x).predict_survival_function(X, times=1, base_margin=x)
        for x in (X[:, 1], X[:, 1] + 800)
    )
    assert shifted == pytest.approx(plain, abs=1e-4)


def test_the_concordance_of_intervals_counts_the_pairs_whose_order_is_known():
    risks, first, width = np.random.default_rng(0).integers(0, 9, (3, 80))
    expected = ((risks[:, None] > risks) + 0.5 * (risks[:, None] == risks))[(first + width + 0.5)[:, None] < first]
    found = concordance(risks, np.column_stack([np.ones(80), first, first + width + 0.5]), None)
    assert found == pytest.approx(expected.mean())


def test_the_estimated_scale_follows_times_that_hardly_differ():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    times = np.exp(1e-4 * (X[:, 0] + rng.normal(size=2000)))
    model = GradientBoostingSurvival(loss="aft").fit(X, np.column_stack([np.ones(2000), times]))
    assert model.aft_scale_ == pytest.approx(1e-4, rel=0.15)


def test_folds_without_events_are_refused_as_such():
    y = np.column_stack([np.arange(300) == 0, np.arange(1, 301)])
    with pytest.raises(ValueError, match="too few events to hold any out"):
        fasttree.cv(GradientBoostingSurvival(5), np.arange(300)[:, None], y)
