"""The examples of docs/guide/survival.md in 09f3282."""

import fasttree
from sklearn.model_selection import cross_val_score
from sksurv.datasets import load_gbsg2

X, y = load_gbsg2()
print(y[:3])
forest = fasttree.RandomSurvivalForest(300, min_samples_leaf=15, random_state=0)
for model in [
    forest,
    fasttree.GradientBoostingSurvival(max_depth=2, learning_rate=0.05),
    fasttree.GradientBoostingSurvival(max_depth=2, learning_rate=0.05, loss="aft"),
]:
    print(f"{getattr(model, 'loss', 'forest'):6} concordance {cross_val_score(model, X, y).mean():.2f}")

import matplotlib.pyplot as plt

patients = X.iloc[[0, 0, 0]].assign(pnodes=[1, 5, 20])
print("chance after three years:", forest.fit(X, y).predict_survival_function(patients, times=[1095])[:, 0].round(2))

figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
for nodes, curve in zip(patients.pnodes, forest.predict_survival_function(patients), strict=True):
    axes.step(curve.x, curve.y, where="post", label=f"{nodes} positive lymph nodes")
axes.set(xlabel="days", ylabel="chance of no recurrence")
axes.legend()
figure.savefig("survival.png")
