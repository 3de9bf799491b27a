"""Optuna, FLAML, MLflow, shap and dtreeviz themselves."""

import importlib

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.special import expit
from tables import learner, mixed, numeric

import fasttree
from fasttree.compat import lightgbm as lgb
from fasttree.compat import xgboost as xgb

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["lightgbm.train", "lightgbm.cv", "xgboost.train", "xgboost.cv"])
def test_optuna_prunes(way):
    from optuna_integration import LightGBMPruningCallback, XGBoostPruningCallback

    X, y = numeric(400, 0)

    def objective(trial):
        params = {"learning_rate": trial.suggest_float("rate", 0.001, 0.3)}
        if way.startswith("lightgbm"):
            options = {"valid_sets": [lgb.Dataset(X, y)]} if way.endswith("train") else {"stratified": False}
            callbacks = [LightGBMPruningCallback(trial, "l2")]
            getattr(lgb, way[9:])(params, lgb.Dataset(X, y), 8, callbacks=callbacks, **options)
        else:
            options = {"evals": [(xgb.DMatrix(X, y), "test")]} if way.endswith("train") else {}
            callbacks = [XGBoostPruningCallback(trial, "test-rmse")]
            getattr(xgb, way[8:])(params, xgb.DMatrix(X, y), 8, callbacks=callbacks, **options)
        return 0.0

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, 2))
    for rate in 0.3, 0.001:
        study.enqueue_trial({"rate": rate})
    study.optimize(objective, 2)
    assert [(x.state.name, len(x.intermediate_values)) for x in study.trials] == [("COMPLETE", 8), ("PRUNED", 3)]


def test_flaml_searches_its_own_space():
    from flaml import AutoML
    from flaml.automl.model import LGBMEstimator

    class Ours(LGBMEstimator):
        def __init__(self, task="binary", **config):
            super().__init__(task, **config)
            self.estimator_class = lgb.LGBMClassifier

    X, y = numeric(3000, 2)
    search = AutoML()
    search.add_learner("ours", Ours)
    search.fit(X, y, task="classification", estimator_list=["ours"], max_iter=15, time_budget=-1, verbose=0)
    assert isinstance(search.model.estimator, lgb.LGBMClassifier) and np.mean(search.predict(X) == y) > 0.8
    assert max(x[1]["log_max_bin"] for x in search.config_history.values()) > 8


def test_mlflow_logs_and_loads(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow.set_tracking_uri((tmp_path / "runs").as_uri())
    X, y, _ = mixed()
    model = learner("GradientBoosting", 2).fit(X, y)
    with mlflow.start_run():
        options = {"serialization_format": "cloudpickle", "pip_requirements": ["fasttree"]}
        own = mlflow.sklearn.log_model(model, name="own", **options)
        theirs = mlflow.lightgbm.log_model(fasttree.to_lightgbm(model), name="theirs", pip_requirements=["lightgbm"])
    assert np.array_equal(mlflow.pyfunc.load_model(own.model_uri).predict(X), model.predict(X))
    assert np.array_equal(mlflow.sklearn.load_model(own.model_uri).predict_proba(X), model.predict_proba(X))
    found = mlflow.lightgbm.load_model(theirs.model_uri).predict(X.astype({"colour": "category", "size": "category"}))
    assert found == pytest.approx(model.predict_proba(X)[:, 1])


ESTIMATORS = {"lightgbm": lgb.LGBMClassifier(n_estimators=5, verbose=-1), "xgboost": xgb.XGBClassifier(n_estimators=5)}
libraries = pytest.mark.parametrize("library", ESTIMATORS)


def fitted(library):
    X, y = numeric(400, 2)
    X = pd.DataFrame(X, columns=[*"abcdef"])
    return ESTIMATORS[library].fit(X, y, eval_set=[(X, y)]), X, y


@libraries
def test_mlflows_own_flavours_take_the_estimators_and_their_boosters(library, tmp_path):
    flavour = getattr(importlib.import_module("mlflow"), library)
    model, X, _ = fitted(library)
    options = (
        {"skops_trusted_types": ["fasttree.compat.lightgbm.estimators.LGBMClassifier"]} if library == "lightgbm" else {}
    )
    flavour.save_model(model, str(tmp_path / "model"), pip_requirements=[library], **options)
    assert flavour.load_model(str(tmp_path / "model")).predict_proba(X) == pytest.approx(
        model.predict_proba(X), abs=1e-6
    )
    booster = model.booster_ if library == "lightgbm" else model.get_booster()
    flavour.save_model(booster, str(tmp_path / "booster"), pip_requirements=[library])
    found = importlib.import_module("mlflow").pyfunc.load_model(str(tmp_path / "booster")).predict(X)
    assert found == pytest.approx(model.predict_proba(X)[:, 1], abs=1e-6)


@libraries
def test_shap_dtreeviz_and_the_originals_plots_take_the_estimators(library):
    import dtreeviz
    import shap

    model, X, y = fitted(library)
    explainer = shap.TreeExplainer(model)
    found = expit(explainer.shap_values(X).sum(axis=1) + explainer.expected_value)
    assert found == pytest.approx(model.predict_proba(X)[:, 1], abs=1e-5)
    booster = model.booster_ if library == "lightgbm" else model
    picture = dtreeviz.model(booster, X, y, tree_index=0, feature_names=[*X], class_names=["no", "yes"])
    assert sum(x.nsamples() for x in picture.shadow_tree.leaves) == 400
    assert len(importlib.import_module(library).plot_importance(model).patches) >= 4
    assert library == "xgboost" or len(lgb.plot_metric(model).lines[0].get_xdata()) == 5
