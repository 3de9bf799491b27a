"""AutoBoost with other losses, metrics, constraints and offsets, and its intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit
from tables import learner, mixed, numeric, outputs

import fasttree
from fasttree.builders.boosting.objectives.regression import REGRESSION
from fasttree.cli.main import main

pytestmark = pytest.mark.slow


def auto(n_classes=0, **options):
    return learner("AutoBoost", n_classes, effort="low", **options)


@pytest.mark.parametrize("loss", [*REGRESSION, lambda y, raw: (raw - y, np.ones(len(y)))], ids=lambda x: str(x)[:17])
def test_every_loss_learns_and_keeps_constraints(loss):
    (X, y, weights), (new, signal, _) = mixed(800, 0), mixed(500, 0, seed=1)
    y = 1 / (1 + np.exp(-y)) if loss == "cross_entropy" else 50 * np.exp(y / 3)
    model = auto(loss=loss, huber_slope=20, monotonic_cst={"c": -1}, interaction_cst=[["b", "size"], ["a"], ["colour"]])
    assert np.corrcoef(model.fit(X, y, weights).predict(new), signal)[0, 1] > 0.7
    assert (model.predict(new.assign(c=new.c + 0.5)) <= model.predict(new) + 1e-12).all()
    assert not model.shap_interaction_values(new[:20])[:, 0, 1:].round(10).any()


@pytest.mark.parametrize(
    ("n_classes", "options"), [(0, {"loss": "poisson"}), (0, {"loss": "tweedie"}), (0, {}), (2, {}), (3, {})]
)
def test_with_offsets_predictions_add_up(n_classes, options):
    X, y, weights = mixed(1500, n_classes)
    rng = np.random.default_rng(0)
    margin = rng.normal(4, 0.5, (1500, 3) if n_classes == 3 else 1500)
    y = y if n_classes else rng.poisson(np.exp(y / 2 + margin - 6))
    model = auto(n_classes, **options).fit(X, y, weights, base_margin=margin)
    found = (model.predict_proba if n_classes else model.predict)(X, base_margin=margin)
    assert weights @ found == pytest.approx(np.bincount(y, weights) if n_classes else weights @ y)
    assert model.best_params_["n_rounds"] < 300


def test_metrics_and_several_quantiles(tmp_path):
    (X, y), (new, truth) = numeric(2000, 0), numeric(2000, 0, seed=1)
    model = learner("AutoBoost", 2, eval_metric="auc").fit(X, y > 0)
    assert 0.9 < model.best_score_ < 1 and model.best_score_ == pytest.approx(model.trials_[-1]["loss"], abs=1e-3)
    levels = [0.1, 0.5, 0.9]
    auto(loss="quantile", quantile_alpha=levels).fit(X, y).save(tmp_path / "model")
    plain = fasttree.GradientBoostingRegressor(loss="quantile", quantile_alpha=levels).fit(X, y)
    errors = [truth[:, None] - outputs(x, new) for x in (fasttree.load(tmp_path / "model"), plain)]
    ours, theirs = (np.mean(x * (np.array(levels) - (x < 0)), axis=0) for x in errors)
    assert ours.mean() < theirs.mean() and (ours < 1.01 * theirs).all()


def uneven(n, seed):
    X, y = numeric(n, 0, seed)
    return X, y + np.exp(X[:, 4]) * np.random.default_rng(seed + 9).normal(size=n)


@pytest.mark.parametrize(
    "options", [{}, {"cv": TimeSeriesSplit(3)}, {"cv": [(range(2000), range(2000, 4000))]}], ids=len
)
def test_intervals_cover_and_adapt(options, tmp_path):
    (X, y), (new, truth) = uneven(4000, 0), uneven(8000, 1)
    auto(intervals=True, **options).fit(X, y).compact().save(tmp_path / "model")
    model = fasttree.load(tmp_path / "model")
    for coverage in 0.5, 0.9:
        lower, upper = model.predict_interval(new, coverage).T
        assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(
            coverage, abs=0.025 if coverage > 0.5 else 0.04
        )
    assert np.mean(upper - lower) < 2 * np.quantile(np.abs(truth - model.predict(new)), 0.9)
    assert np.corrcoef(np.log(upper - lower), new[:, 4])[0, 1] > 0.7


def test_intervals_hold_for_new_groups_and_follow_exposure():
    def clustered(seed):
        X, y = numeric(400, 0, seed)
        return X.repeat(8, axis=0), (y + np.random.default_rng(seed + 5).normal(size=400)).repeat(8) + np.arange(
            3200
        ) * 1e-6

    (X, y), (new, truth) = clustered(0), clustered(1)
    models = (auto(intervals=True).fit(X, y, groups=groups) for groups in (np.arange(3200) // 8, None))
    grouped, naive = (((x.predict_interval(new) < truth[:, None]).sum(axis=1) == 1).mean() for x in models)
    assert naive < 0.6 and 0.85 < grouped < 0.95
    margin = np.random.default_rng(0).uniform(0, 5, 3200)
    model = auto(intervals=True, loss="poisson").fit(
        X, np.random.default_rng(1).poisson(np.exp(margin)), base_margin=margin
    )
    bounds = model.predict_interval(new[:2], base_margin=[0, np.log(100)])
    assert bounds == pytest.approx(np.array([[0, 2.6], [83.5, 116.5]]), rel=0.04, abs=0.4)


def test_bad_requests_and_the_command_line(tmp_path):
    X, y, _ = mixed(300, 0)
    with pytest.raises(ValueError, match="intervals=True"):
        auto().fit(X, y).predict_interval(X)
    X.assign(y=y).to_csv(data := str(tmp_path / "a.csv"), index=False)
    assert (
        main(
            [
                "fit",
                data,
                *["--target", "y", "--model", "auto", "--set", "intervals=true", "--holdout", "0", "-o"],
                f"{data}.model",
            ]
        )
        == 0
    )
    assert main(["predict", f"{data}.model", data, "--interval", "0.8", "-o", f"{data}.csv"]) == 0
    model = fasttree.load(f"{data}.model")
    assert pd.read_csv(f"{data}.csv")[["lower", "upper"]].to_numpy() == pytest.approx(model.predict_interval(X, 0.8))
    assert np.isinf(model.predict_interval(X, 0.999)).all()
    with pytest.raises(ValueError, match=r"coverage must be a number in \(0, 1\)"):
        model.predict_interval(X, 1)
