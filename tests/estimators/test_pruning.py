import numpy as np
import plain
import pytest
from sklearn import tree as theirs
from sklearn.model_selection import KFold
from tables import learner, mixed, numeric, same_trees

from fasttree import DecisionTreeRegressor

CLASSIFIERS = [("DecisionTree", 3, {}), ("C45", 3, {"variant": "textbook", "max_depth": 4})]
EVERY_KIND = [*CLASSIFIERS, ("DecisionTree", 0, {"missing": "fractional", "max_depth": 5})]
seeds = pytest.mark.parametrize("seed", range(3))


def grown_and_pruned(kind, seed, held_out=None, **pruning):
    (family, n_classes, parameters), rows = kind, mixed(140, kind[1], seed)
    validation = dict(zip(("X_val", "y_val", "sample_weight_val"), held_out or (), strict=False))
    grown = learner(family, n_classes, **parameters, pruning=None).fit(*rows)
    return grown, learner(family, n_classes, **parameters, **pruning).fit(*rows, **validation), rows


def assert_same(root, model, grown):
    assert plain.shape_of(root) == plain.shape_of(plain.unfold(model))
    assert model.get_n_leaves() < grown.get_n_leaves()


@seeds
@pytest.mark.parametrize("kind", EVERY_KIND, ids=str)
@pytest.mark.parametrize(
    ("method", "ties"), [("reduced_error", False), ("reduced_error", True), ("pre_validation", False)]
)
def test_validation_methods_agree_with_plain_ones(kind, method, ties, seed):
    X, y, weights = held_out = mixed(50, kind[1], seed + 10)
    grown, model, _ = grown_and_pruned(kind, seed, held_out, pruning=method, prune_ties=ties)
    root, coded = plain.unfold(grown), (plain.codes_of(grown, X), y, weights)
    plain.prune_in_advance(root, coded) if method == "pre_validation" else plain.prune_reduced_error(root, coded, ties)
    assert_same(root, model, grown)


@seeds
@pytest.mark.parametrize("kind", CLASSIFIERS, ids=str)
def test_entropy_pruning_minimises_its_cost(kind, seed):
    grown, model, _ = grown_and_pruned(kind, seed, pruning="entropy", alpha=4.0)
    root = plain.unfold(grown)
    plain.prune_by_cost(root, lambda node: -node.weight * sum(p * np.log2(p) for p in node.value if p), 4.0)
    assert_same(root, model, grown)


@seeds
@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("kind", CLASSIFIERS, ids=str)
def test_error_based_pruning_agrees_with_the_plain_one(kind, raises, seed):
    grown, model, (X, y, weights) = grown_and_pruned(kind, seed, pruning="error_based", subtree_raising=raises)
    root = plain.unfold(grown)
    plain.prune_by_estimate(root, plain.codes_of(grown, X), y, weights, raises)
    assert_same(root, model, grown)


@seeds
@pytest.mark.parametrize("kind", EVERY_KIND, ids=str)
def test_cost_complexity_table_holds_the_weakest_links_and_their_errors(kind, seed):
    X, y, weights = held_out = mixed(50, kind[1], seed + 10)
    grown, model, _ = grown_and_pruned(kind, seed, held_out, pruning="cost_complexity")
    table, root, cells = model.pruning_table_, plain.unfold(grown), plain.codes_of(grown, X)
    links = np.array([link for link in plain.weakest_links(root) if link[0] > 1e-10])
    assert np.column_stack([table.alpha, table.leaves])[-len(links) :] == pytest.approx(links)
    for alpha, error in zip(table.alpha, table.error, strict=True):
        plain.prune_by_cost(root, lambda node: node.weight * node.impurity / root.weight, alpha + 1e-11)
        assert error == pytest.approx(plain.error(root, cells, y, weights) / weights.sum())
    assert model.get_n_leaves() == table.leaves[table.error <= table.error.min() + 1e-12].min()


def test_cost_complexity_path_agrees_with_scikit_learn():
    X, y = numeric(700, 0)
    ours, reference = (
        kind().cost_complexity_pruning_path(X, y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor)
    )
    assert ours.ccp_alphas == pytest.approx(reference.ccp_alphas, abs=1e-12)
    assert ours.impurities == pytest.approx(reference.impurities, abs=1e-12)


def test_cross_validation_finds_the_true_size_with_any_threads():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = (X[:, 0] > 0) * 2.0 + (X[:, 1] > 0) + 0.5 * rng.normal(size=1500)
    alone, together = (
        learner("DecisionTree", 0, pruning="cost_complexity", one_standard_error=True, n_jobs=n).fit(X, y)
        for n in (1, 2)
    )
    assert same_trees(alone, together) and alone.get_n_leaves() == 4
    assert alone.pruning_table_.error.min() == pytest.approx(0.25, abs=0.04)
    assert alone.pruning_table_.standard_error[-4] == pytest.approx(0.25 * np.sqrt(2 / 1500), rel=0.5)


def test_cross_validation_takes_a_splitter(tmp_path):
    X, y = numeric(600, 0)
    model = learner("DecisionTree", 0, pruning="cost_complexity", cv=KFold(3)).fit(X, y)
    errors = [(y[held] - y[kept].mean()) ** 2 for kept, held in KFold(3).split(X)]
    assert model.pruning_table_.error[-1] == pytest.approx(np.mean(errors))
    model.save(tmp_path / "model")


def test_held_out_rows_are_stratified():
    X, _, weights = mixed(400)
    y = np.arange(400) < 40
    tree = (
        learner("DecisionTree", 2, pruning="reduced_error", validation_fraction=0.25).fit(X, y, weights * 0 + 2).tree_
    )
    assert tree.value[0] * tree.weight[0] == pytest.approx([540, 60])
