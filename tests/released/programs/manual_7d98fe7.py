"""The examples of the manual of 7d98fe7, as they stood."""

import numpy as np
import pandas as pd
import fasttree

rng, n = np.random.default_rng(0), 60_000
X = pd.DataFrame({"hour": rng.integers(5, 24, n), "carrier": rng.choice(["AA", "DL", "EV", "UA"], n)})
X["distance"] = rng.lognormal(6.5, 0.4, n).round() * np.where(X.carrier == "EV", 0.5, 1)
X["wind"] = np.where(rng.random(n) < 0.1, np.nan, rng.gamma(3, 4, n))
y = X.hour * (1 + (X.carrier == "EV")) + X.wind.fillna(12) ** 2 / 40 + rng.logistic(-15, 6, n) > 15
X, y, X_test, y_test = X[10_000:], y[10_000:], X[:10_000], y[:10_000]

tree = fasttree.DecisionTreeClassifier(max_depth=2).fit(X, y)
print(fasttree.export_text(tree, class_names=["on time", "late"]))
print(fasttree.explain_split(tree, X, y))  # every column's best split at the root

auto = fasttree.AutoBoostClassifier(time_limit=10).fit(X, y)
print(auto.best_params_, auto.best_score_, auto.score(X_test, y_test))

from sklearn.model_selection import GridSearchCV

search = GridSearchCV(fasttree.GradientBoostingClassifier(50), {"max_depth": [4, 8]}, scoring="roc_auc", cv=3)
search.fit(fasttree.BinnedDataset(X), y)

model = fasttree.GradientBoostingClassifier(2000, learning_rate=0.3, early_stopping_rounds=10, random_state=0)
model.set_params(**search.best_params_).fit(X, y)
print(model.n_estimators_, model.score(X_test, y_test))
fasttree.plot_loss(model)

import optuna


def objective(trial):
    def report(state):
        trial.report(state.metrics["validation_0"]["logloss"], state.iteration)
        if trial.should_prune():
            raise optuna.TrialPruned

    booster = fasttree.GradientBoostingClassifier(30, eval_metric="logloss", callbacks=[report])
    booster.set_params(learning_rate=trial.suggest_float("rate", 0.03, 1, log=True))
    return booster.fit(X[:20_000], y[:20_000], eval_set=[(X[-5000:], y[-5000:])]).best_score_


optuna.create_study(pruner=optuna.pruners.MedianPruner(2)).optimize(objective, n_trials=8)

values = model.shap_values(X_test[:1000])  # (rows, features), in log odds
assert abs(values.sum(axis=1) + model.expected_value_ - model.decision_function(X_test[:1000])).max() < 1e-9
fasttree.plot_importances(model, values)

import shap

explanation = model.explain(X_test[:300])  # or against a background, as with background=X[:100]
shap.plots.waterfall(explanation[0], show=False)
shap.plots.scatter(explanation[:, "carrier"], show=False)
print(abs(model.shap_interaction_values(X_test[:300])).mean(axis=0).round(2))

forest = fasttree.RandomForestRegressor(20, max_features=0.3, min_samples_leaf=20, keep_samples=True)
forest.fit(X.drop(columns="distance"), X.distance)
low, high = forest.predict_quantiles(X_test[:5].drop(columns="distance"), [0.05, 0.95]).T

model.save("late.model")  # model.compact().save(...) is a quarter of the size, and can only predict
X_test[X_test.columns[::-1]].to_parquet("new.parquet")
assert (fasttree.load("late.model").predict(X_test) == model.predict(X_test)).all()

policies = pd.DataFrame({"age": rng.integers(18, 80, 50_000), "region": rng.choice(["city", "town", "land"], 50_000)})
years = rng.uniform(0.1, 1, 50_000)
rate = 0.1 * (1 + (policies.age < 25)) * (1 + 0.5 * (policies.region == "city"))
claims = rng.poisson(rate * years)

pricer = fasttree.GradientBoostingRegressor(500, loss="poisson", max_depth=2, early_stopping_rounds=10)
curves = fasttree.cv(pricer.set_params(eval_metric="poisson-deviance"), policies, claims, base_margin=np.log(years))
pricer.set_params(n_estimators=len(curves["test-poisson-deviance-mean"]), early_stopping_rounds=None)
pricer.fit(policies, claims, base_margin=np.log(years))
print(pricer.predict(policies[:3]))  # claims per year
print(pricer.predict(policies, base_margin=np.log(years)).sum(), claims.sum())

documents = rng.normal(size=(20_000, 8))
query = np.arange(20_000) // 25
grade = np.digitize(documents[:, 0] + documents[:, 1] * documents[:, 2] + rng.normal(size=20_000), [0.5, 1.5, 2.5])
old, new = query < 600, query >= 600

ranker = fasttree.GradientBoostingRanker(500, early_stopping_rounds=20, eval_metric=["map@10", "ndcg@10"])
ranker.fit(documents[old], grade[old], qid=query[old], eval_set=[(documents[new], grade[new])], eval_qid=[query[new]])
print(ranker.best_score_, np.argsort(-ranker.predict(documents[query == 700]))[:5])

from sklearn.feature_extraction.text import HashingVectorizer

texts = [" ".join(f"w{k}" for k in rng.zipf(1.3, 30)) for _ in range(3000)]
is_spam = np.array(["w7" in text.split() and "w9" not in text.split() for text in texts])
words = HashingVectorizer(alternate_sign=False).transform(texts)  # 3,000 × 1,048,576

spam_filter = fasttree.GradientBoostingClassifier(20).fit(words[500:], is_spam[500:])
print(spam_filter.score(words[:500], is_spam[:500]), spam_filter.shap_values(words[:5], sparse=True).nnz)

import numpy as np
import fasttree
from fasttree import compat as lgb  # was: import lightgbm as lgb

X = np.random.default_rng(0).normal(size=(6000, 6)).astype(np.float32)
y = X[:, 0] * X[:, 1] > 0
model = lgb.LGBMClassifier(n_estimators=500, num_leaves=63, feature_fraction=0.8)
model.fit(X[1000:], y[1000:], eval_set=[(X[:1000], y[:1000])], callbacks=[lgb.early_stopping(10)])
print(model.best_iteration_, model.best_score_["valid_0"]["binary_logloss"])
model.booster_.save("ported.model")

import xgboost

theirs = xgboost.XGBClassifier(n_estimators=20).fit(X, y)
ours = fasttree.from_model(theirs)
assert np.allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
theirs.save_model("theirs.json")
