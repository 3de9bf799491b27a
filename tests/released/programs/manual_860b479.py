"""The examples of the manual of 860b479, as they stood."""

import pandas as pd
import fasttree

X = pd.read_csv("../shared/data/flights.csv.gz").drop(columns="tailnum").sample(frac=1, random_state=0)
y = X.pop("arr_delay") > 15
X, y, X_test, y_test = X[50_000:], y[50_000:], X[:50_000], y[:50_000]

tree = fasttree.DecisionTreeClassifier(max_depth=2).fit(X, y)
print(fasttree.export_text(tree, class_names=["on time", "late"]))
print(fasttree.explain_split(tree, X, y))  # every column's best split at the root

from sklearn.model_selection import GridSearchCV

search = GridSearchCV(fasttree.GradientBoostingClassifier(50), {"max_depth": [4, 8]}, scoring="roc_auc", cv=3)
search.fit(fasttree.BinnedDataset(X), y)

model = fasttree.GradientBoostingClassifier(2000, learning_rate=0.3, early_stopping_rounds=10, random_state=0)
model.set_params(**search.best_params_).fit(X, y)
print(model.n_estimators_, model.score(X_test, y_test))
fasttree.plot_loss(model)

values = model.shap_values(X_test[:1000])  # (rows, features), in log odds
assert abs(values.sum(axis=1) + model.expected_value_ - model.decision_function(X_test[:1000])).max() < 1e-9
fasttree.plot_importances(model, values)

forest = fasttree.RandomForestRegressor(20, max_features=0.3, min_samples_leaf=20, keep_samples=True)
forest.fit(X.drop(columns="distance"), X.distance)
low, high = forest.predict_quantiles(X_test[:5].drop(columns="distance"), [0.05, 0.95]).T

model.save("late.model")
X_test[X_test.columns[::-1]].to_parquet("new.parquet")
assert (fasttree.load("late.model").predict(X_test) == model.predict(X_test)).all()
