"""The examples of docs/migration.md in 09f3282, with the changelog's upgrade step for `booster_`."""

import numpy as np
import fasttree
from fasttree.compat import lightgbm as lgb  # was: import lightgbm as lgb

X = np.random.default_rng(0).normal(size=(6000, 6)).astype(np.float32)
y = X[:, 0] * X[:, 1] > 0
model = lgb.LGBMClassifier(n_estimators=500, num_leaves=63, feature_fraction=0.8)
model.fit(X[1000:], y[1000:], eval_set=[(X[:1000], y[:1000])], callbacks=[lgb.early_stopping(10)])
print(model.best_iteration_, model.best_score_["valid_0"]["binary_logloss"])
fasttree.from_model(model).save("ported.model")

booster = lgb.train({"objective": "binary", "num_leaves": 63}, lgb.Dataset(X, y), 50)
print(type(booster).__module__, booster.num_trees())

import xgboost

theirs = xgboost.XGBClassifier(n_estimators=20).fit(X, y)
ours = fasttree.from_model(theirs)
assert np.allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
theirs.save_model("theirs.json")
