"""What follows a fit of AutoBoost: its booster, its predictions out of fold, its evaluation sets and its curves."""

import pickle

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from tables import labelled, learner, mixed, numeric

import fasttree


def auto(n_classes, **parameters):
    return learner("AutoBoost", n_classes, **{"effort": "low"} | parameters)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_its_booster_has_the_chosen_settings_and_about_its_score(n_classes, tmp_path):
    (X, y, weights), (new, truth, _) = mixed(2000, n_classes), mixed(2000, n_classes, seed=1)
    model = auto(n_classes, interaction_cst=[["b", "size"]]).fit(X, y, 1000 * weights)
    model.save(tmp_path / "model")
    booster, chosen = fasttree.load(tmp_path / "model").to_booster(), model.best_params_
    assert not booster.__sklearn_is_fitted__() and booster.interaction_cst == [["b", "size"]]
    assert (booster.n_estimators, booster.max_depth) == (chosen["n_rounds"], chosen["max_depth"])
    assert booster.reg_lambda == pytest.approx(1000 * weights.mean() * (2 if n_classes else 5))
    assert booster.fit(X, y, 1000 * weights).score(new, truth) == pytest.approx(model.score(new, truth), abs=0.025)


def test_out_of_fold_predictions_cover_every_row_and_have_not_seen_it():
    X, y = numeric(1500)
    model = auto(2, keep_predictions=True).fit(X, y)
    assert log_loss(y, model.oof_predictions_) == pytest.approx(model.best_score_)
    assert log_loss(y, model.predict_proba(X)) < 0.8 * model.best_score_
    assert np.array_equal(pickle.loads(pickle.dumps(model)).oof_predictions_, model.oof_predictions_)
    X, y = labelled(3000, 2, strength=0)
    noise = auto(2, keep_predictions=True, effort="medium", time_limit=1e-3).fit(X[["label"]], y)
    assert roc_auc_score(y, noise.oof_predictions_[:, 1]) < 0.55
    assert not hasattr(auto(2).fit(X, y), "oof_predictions_")


def test_out_of_fold_predictions_with_offsets_weightless_rows_and_a_splitter():
    X, signal = numeric(1200, 0)
    margin, weights = np.linspace(0, 3, 1200), np.arange(1200) % 10 > 0
    y = np.random.default_rng(0).poisson(np.exp(margin + signal / 3 - 1))
    model = auto(0, loss="poisson", keep_predictions=True).fit(X, y, weights, base_margin=margin)
    assert model.oof_predictions_.sum() == pytest.approx(y.sum(), rel=0.1)
    assert np.allclose(model.oof_predictions_[::10], model.predict(X, base_margin=margin)[::10])
    in_time = auto(0, keep_predictions=True, cv=TimeSeriesSplit(3)).fit(X, signal).oof_predictions_
    assert np.isnan(in_time).tolist() == [True] * 300 + [False] * 900


def test_the_last_evaluation_set_decides_and_is_not_trained_on():
    (X, y), (new, truth) = numeric(1500, 0), numeric(500, 0, seed=1)
    model = auto(0, intervals=True).fit(X, y, eval_set=[(X, y), (new, truth)])
    assert model.best_score_ == pytest.approx(np.sqrt(((model.predict(new) - truth) ** 2).mean()))
    fresh, values = numeric(3000, 0, seed=2)
    low, high = model.predict_interval(fresh).T
    assert ((low <= values) & (values <= high)).mean() == pytest.approx(0.9, abs=0.04)
    labels = [line.get_label() for line in fasttree.plot_loss(model).get_lines()]
    assert labels == ["training loss", "validation 0 loss", "validation 1 loss", "best round"]
    opposed = auto(0, effort="medium").fit(X, y, eval_set=[(new, 3 - truth)])
    assert abs(opposed.predict(X).mean() - y.mean()) < 0.1 and opposed.predict(X).std() < 0.1
    with pytest.raises(ValueError, match="eval_set"):
        auto(0).fit(X, y, eval_set=[(new[:, :2], truth)])


def test_plot_loss_draws_the_mean_of_the_folds(tmp_path):
    X, y = numeric(800)
    auto(2, eval_metric="auc").fit(X, y).save(tmp_path / "model")
    model = fasttree.load(tmp_path / "model")
    axes = fasttree.plot_loss(model)
    best, (curve,) = axes.get_lines()[-1].get_xdata()[0], axes.figure.axes[1].get_lines()
    assert best == model.best_params_["n_rounds"] and curve.get_ydata()[best - 1] == model.trials_[-1]["loss"]


@pytest.mark.parametrize("n_classes", [0, 2])
def test_several_targets_are_each_fitted_as_if_alone(n_classes, tmp_path):
    X, y = labelled(1500, n_labels=300)
    Y = np.column_stack([1e6 * np.random.default_rng(5).normal(size=1500), y, X.x**2 - 1])
    Y, weights = (Y > 0) * 1 if n_classes else Y, np.arange(1500) % 7
    auto(n_classes, keep_predictions=True).fit(X, Y, weights).save(tmp_path / "model")
    model = fasttree.load(tmp_path / "model")
    for k in range(3):
        alone = auto(n_classes, keep_predictions=True).fit(X, Y[:, k], weights)
        assert np.allclose(model.predict(X)[:, k], alone.predict(X))
        assert np.allclose(model.oof_predictions_[:, k], alone.oof_predictions_.reshape(1500, -1)[:, -1])
        assert np.allclose(model.shap_values(X[:9])[..., k], alone.shap_values(X[:9]))
        assert np.allclose(
            model.refit(X[:500], Y[:500]).predict(X)[:, k],
            alone.refit(X[:500], Y[:500, k]).predict(X),
            atol=0.05,
            rtol=0.05,
        )
    assert model.to_booster().fit(X, Y).predict(X).shape == Y.shape
    assert auto(n_classes).fit(X, Y, eval_set=[(X[:99], Y[:99])]).n_outputs_ == 3
