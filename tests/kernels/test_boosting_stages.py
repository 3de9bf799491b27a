"""Boosting's histograms, subtraction, splits, partition and score updates, each against NumPy."""

import numpy as np
import pytest
from probes import sharing_work
from tables import learner, mixed, numeric, same_trees

from fasttree.builders.boosting import booster as booster_module
from fasttree.builders.boosting import grower as grower_module
from fasttree.builders.boosting.booster import Booster
from fasttree.builders.boosting.grower import TreeGrower
from fasttree.builders.boosting.params import resolve
from fasttree.builders.reader import Rows
from fasttree.data.communicator import LOCAL, Communicator
from fasttree.estimators.boosting.translation import BoostingJob
from fasttree.kernels.boosting.state import NONE
from fasttree.kernels.jit import SERIAL, use_threads


class TwoRanks(Communicator):
    """Makes the grower pause for every batch, with nothing to add."""

    size = 2


def rows_of(grower, index):
    """A node's rows, found by replaying the splits above it."""
    nodes, features = grower.tree.nodes, grower.bins.features
    if index == 0:
        return np.arange(grower.bins.n_rows)
    parent = nodes[nodes[index]["parent"]]
    rows = rows_of(grower, nodes[index]["parent"])
    bins = grower.matrix[rows, parent["feature"]]
    goes_right = np.where(bins == features[parent["feature"]]["n_bins"], parent["missing"], bins > parent["cut"])
    return rows[goes_right == index - parent["left"]]


def naive_histogram(grower, index):
    """(features, 256, 2)."""
    rows = rows_of(grower, index)
    derivatives = grower.stages.histograms.terms.grad_hess.reshape(-1, 2)[rows].T
    return np.array([np.transpose([np.bincount(bins, x, 256) for x in derivatives]) for bins in grower.matrix[rows].T])


def stored_histogram(grower, index):
    flat, starts = grower.tree.histogram_pool[grower.tree.nodes[index]["histogram"]], grower.features.groups.starts
    out = np.zeros((8 * (len(starts) - 1), 256, 2))
    for group, part in enumerate(np.split(flat[: starts[-1]], starts[1:-1])):
        out[8 * group : 8 * group + 8, : len(part) // 16] = part.reshape(-1, 8, 2).transpose(1, 0, 2)
    return out[np.argsort(grower.features.groups.features)]


def naive_best_gain(grower, index):
    histogram, best = naive_histogram(grower, index), 0.0
    for sums, n_bins in zip(histogram, grower.bins.features["n_bins"], strict=True):
        total, below = sums.sum(axis=0), sums[:n_bins].cumsum(axis=0)
        left = np.vstack([below, below + sums[n_bins]])
        left = left[np.minimum(left[:, 1], total[1] - left[:, 1]) >= 1]
        scores = sum(side[..., 0] ** 2 / (side[..., 1] + 1) for side in (left, total - left))
        best = max(best, scores.max(initial=0) - total[0] ** 2 / (total[1] + 1))
    return best


@pytest.mark.parametrize("communicator", [LOCAL, TwoRanks()], ids=["alone", "distributed"])
@pytest.mark.parametrize("max_depth", [4, 8], ids=["routed", "partitioned"])
@pytest.mark.parametrize(("n_rows", "n_features"), [(20_000, 11), (900, 140)], ids=["shards", "bands"])
def test_each_stage_of_a_tree(n_rows, n_features, max_depth, communicator, monkeypatch):
    X, y = numeric(n_rows, n_features=n_features)
    X[::7, :3], X[:, 4] = np.nan, X[:, 4].round()
    model, checked, growers = learner("GradientBoosting", 2, max_depth=max_depth), [], []
    raw = np.random.default_rng(0).normal(size=n_rows)
    job = BoostingJob(model, {0: Rows(X, y, base_margin=raw)})
    dataset = job.dataset
    dataset.bin(SERIAL)
    dataset.communicator = communicator

    def check_histograms():
        tree = grower.tree
        built = tree.pairs["smaller_child"][: tree.counts["n_pairs"][0]] if communicator.size > 1 else []
        for index in [*built, *tree.waiting[: tree.counts["n_waiting"][0]]]:
            if tree.nodes[index]["histogram"] != NONE and index not in checked:
                assert np.allclose(stored_histogram(grower, index), naive_histogram(grower, index), atol=1e-6)
                checked.append(index)

    monkeypatch.setattr(grower_module, "WORK_PER_CALL", 0)
    # Nodes then wait, with histograms built or subtracted.
    monkeypatch.setattr(TreeGrower, "_batch_size", lambda self, _: growers.append(self) or 1)
    with use_threads(2, 1e9) as threads:
        booster = Booster(
            threads, dataset, job.objective, resolve(job.params, dataset, job.objective, job.variant), seed=0
        )
        (grower,), p = growers, 1 / (1 + np.exp(-raw))
        grower.matrix = dataset.binned.matrix
        derivatives = grower.derivatives.grad_hess.reshape(-1, 2)[:n_rows]
        assert np.allclose(derivatives, np.column_stack([p - y, p * (1 - p)]))
        booster._reserve_round()
        while grower.growing(0):
            check_histograms()
        for step in grower.routing:
            step(0)
        booster.all_stages[0].update_scores(0)
    nodes, leaves = grower.nodes, grower.tree.rows.leaves
    assert np.array_equal(booster.scores.raw[:, 0], raw + 0.1 * nodes["leaf_value"][leaves])
    assert grower.tree.params.notes_leaves == (max_depth == 8)
    assert len(set(checked)) >= 3 and len(nodes) > 20
    for index, node in enumerate(nodes):
        rows = rows_of(grower, index)
        assert node["n_rows"] == len(rows)
        if node["left"] == NONE:
            assert np.array_equal(np.flatnonzero(leaves == index), rows)
        else:
            assert node["gain"] == pytest.approx(naive_best_gain(grower, index), rel=1e-5)


def best_gain_with_rows(x, gradients, hessians, least_rows, is_categorical):
    """Over the cuts of x, or of its categories in the order of their values, with missing values on either side."""
    is_missing = np.isnan(x)
    if is_categorical:
        codes = np.unique(np.nan_to_num(x, nan=-1), return_inverse=True)[1]
        x = (np.bincount(codes, gradients) / (np.bincount(codes, hessians) + 1))[codes]
    sides = [(x <= cut) | (is_missing & left) for cut in np.unique(x) for left in (False, not is_categorical)]
    score = lambda rows: gradients[rows].sum() ** 2 / (hessians[rows].sum() + 1)  # noqa: E731
    gains = [score(rows) + score(~rows) for rows in sides if least_rows <= rows.sum() <= len(x) - least_rows]
    return max(gains) - score(slice(None))


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True], ids=["by hessians", "by counts"])
def test_min_samples_leaf_gives_the_best_split_that_has_the_rows(is_weighted, is_categorical):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x, weights = rng.integers(0, 12, 120).astype(float), rng.lognormal(size=120) ** is_weighted
        y = rng.normal(size=120) + 5 * (x == seed % 12) + 3 * (np.arange(120) < 9)
        x[:9], least_rows = np.nan, int(rng.integers(2, 50))
        plain = {"cat_penalty": 0, "cat_smooth": 0, "min_child_weight": 0, "base_score": 0.0, "max_depth": 1}
        model = learner("GradientBoosting", 0, n_estimators=1, min_samples_leaf=least_rows, **plain)
        model.set_params(categorical_features=[0] * is_categorical).fit(x[:, None], y, weights)
        assert model._model.trees.sum_gains(1)[0, 0] == pytest.approx(
            best_gain_with_rows(x, -y * weights, weights, least_rows, is_categorical), rel=1e-5
        )


@pytest.mark.parametrize("options", [{}, {"subsample": 0.5}, {"max_leaf_nodes": 40, "max_depth": None}])
@pytest.mark.parametrize("round_cells", [0, 10**9], ids=["threads share a tree", "a tree to each"])
def test_every_leaf_has_min_samples_leaf_rows_on_any_threads(options, round_cells, monkeypatch):
    monkeypatch.setattr(booster_module, "SHARED_ROUND_CELLS", round_cells)
    X, y, weights = mixed(20_000, 3)
    one, two = (
        learner("GradientBoosting", 3, n_estimators=3, min_samples_leaf=0.01, n_jobs=n, **options) for n in (1, 2)
    )
    with sharing_work():
        assert same_trees(one.fit(X, y, weights), two.fit(X, y, weights))
    sizes = np.concatenate([np.unique(leaves, return_counts=True)[1] for leaves in one.apply(X).T])
    assert 200 <= sizes.min() < 250 / options.get("subsample", 1)


@pytest.mark.parametrize("count_range", [4.0, 64.0])
def test_counts_that_wrap_around_never_allow_a_leaf_of_too_few_rows(count_range, monkeypatch):
    """As in a table of millions of rows."""
    X, y, weights = mixed(6000, 2)
    monkeypatch.setattr(grower_module, "count_range", lambda *_: count_range)
    model = learner("GradientBoosting", 2, min_samples_leaf=20, max_depth=9).fit(X, y, weights**4)
    sizes = np.concatenate([np.unique(leaves, return_counts=True)[1] for leaves in model.apply(X).T])
    assert sizes.min() >= 20 and len(sizes) > 60


def test_best_first_growth_takes_the_highest_gain_each_time():
    X, y = numeric(3000, 0)
    whole = learner("GradientBoosting", 0, n_estimators=1, max_depth=None, min_samples_leaf=5).fit(X, y)[0, 0].tree_
    falls = whole.weight * whole.impurity
    gains = {k: falls[k] - falls[whole.children(k)].sum() for k in np.flatnonzero(whole.feature >= 0)}
    waiting, taken = [0], []
    for _ in range(149):
        waiting.remove(best := max(waiting, key=gains.get))
        waiting += [child for child in whole.children(best) if child in gains]
        taken.append(gains[best])
    model = learner("GradientBoosting", 0, n_estimators=1, max_depth=None, min_samples_leaf=5, max_leaf_nodes=150)
    assert model.fit(X, y)._model.trees.sum_gains(6).sum() == pytest.approx(sum(taken), rel=1e-9)


def test_vector_leaves_take_newtons_step_in_every_class():
    X, y, weights = mixed(5000, 4)
    model = learner(
        "GradientBoosting", 4, n_estimators=3, multi_strategy="multi_output_tree", reg_lambda=2, reg_alpha=1
    )
    *_, before, after = model.fit(X, y, weights).staged_decision_function(X)
    p, leaves = np.exp(before) / np.exp(before).sum(axis=1, keepdims=True), model.apply(X)[:, -1]
    gradients = p - np.eye(4)[y]
    for leaf in np.unique(leaves):
        rows = leaves == leaf
        G, H = weights[rows] @ gradients[rows], weights[rows] @ np.abs(gradients[rows])
        assert (after - before)[rows][0] == pytest.approx(-0.1 * np.sign(G) * (np.abs(G) - 1).clip(0) / (H + 2))
    assert model.n_trees_per_iteration_ == 1 and model.estimators_.shape == (3, 1) and len(np.unique(leaves)) > 20


@pytest.mark.parametrize("options", [{}, {"subsample": 0.6, "colsample_bytree": 0.7}], ids=str)
@pytest.mark.parametrize("n_features", [13, 75])
def test_packed_sums_are_the_sums_of_floats(n_features, options, monkeypatch):
    X, y = numeric(30_000, n_features=n_features)
    packed = learner("GradientBoosting", 2, n_estimators=3, **options).fit(X, y)
    steps, new_stages = [], TreeGrower._new_stages

    def keeping_rounding(grower, terms):
        steps.append(terms.rounding)
        return new_stages(grower, terms)

    monkeypatch.setattr(TreeGrower, "_new_stages", keeping_rounding)
    with monkeypatch.context() as patch:  # Blocks this small are summed as floats, with the same rounding.
        patch.setattr(grower_module, "PACKED_ROWS_PER_BIN", 10**6)
        assert same_trees(learner("GradientBoosting", 2, n_estimators=3, **options).fit(X, y), packed)
    assert steps[0]["is_packed"].all()
    monkeypatch.setattr(grower_module, "FEWEST_PACKED_ROWS", 10**9)
    fine = learner("GradientBoosting", 2, n_estimators=3, **options).fit(X, y)
    assert np.median(np.abs(fine.decision_function(X) - packed.decision_function(X))) < 1e-6


def test_one_huge_gradient_keeps_the_others_precise():
    X, y = numeric(30_000, 0)
    X[0], y[0] = 9, 1e7
    model = learner("GradientBoosting", 0, n_estimators=1, learning_rate=1, reg_lambda=0, base_score=0.0).fit(X, y)
    leaves = model.apply(X)[:, 0]
    assert model.predict(X) == pytest.approx((np.bincount(leaves, y) / np.bincount(leaves).clip(1))[leaves], abs=1e-5)


def test_gradient_based_sampling_is_unbiased_and_beats_uniform_sampling():
    X, y = numeric(8000, 0)
    y = y * np.exp(X[:, 4])

    def roots(**options):
        model = learner(
            "GradientBoosting", 0, n_estimators=100, max_depth=1, learning_rate=1e-9, base_score=0.0, **options
        )
        trees = [member.tree_ for member in model.fit(X, y).estimators_[:, 0]]
        return np.array([[tree.weight[0], tree.value[0, 0] * 1e9 * (tree.weight[0] + 1)] for tree in trees])

    by_size, uniform = roots(subsample=0.2, sampling_method="gradient_based"), roots(subsample=0.2) / 0.2
    assert by_size.mean(axis=0) == pytest.approx([len(y), y.sum()], abs=4 * by_size.std(axis=0).max() / 10)
    assert by_size[:, 1].std() < 0.7 * uniform[:, 1].std()


def test_levels_share_their_features_and_rounds_their_rows():
    X, y = numeric(3000, 0)
    model = learner("GradientBoosting", 0, colsample_bylevel=0.2, subsample=0.5, subsample_freq=3).fit(X, y)
    trees = [member.tree_ for member in model.estimators_[:, 0]]
    per_level = [
        [set(tree.feature[(tree.depth == depth) & (tree.feature >= 0)]) for depth in range(6)] for tree in trees
    ]
    assert all(len(level) <= 1 for levels in per_level for level in levels) and len(set().union(*per_level[0])) > 1
    assert [len({tree.weight[0] for tree in part}) for part in (trees[:3], trees[3:], trees)] == [1, 1, 2]
