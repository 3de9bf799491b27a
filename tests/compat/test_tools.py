"""Optuna, FLAML and MLflow themselves."""

import numpy as np
import optuna
import pytest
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
