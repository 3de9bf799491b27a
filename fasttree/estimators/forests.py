"""Random forests, extra trees and survival forests, and the merging of forests that were trained apart."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.checkpoints import Checkpoint
from ..builders.examples import Examples
from ..builders.params import copy_fields
from ..builders.reader import Partitions, Rows
from ..builders.tree.forest import (
    ForestParams,
    fit_forest,
    forest_encoding,
    has_same_rows,
    predict_out_of_bag,
    score_out_of_bag,
)
from ..data.archive import require
from ..data.communicator import LOCAL, Communicator
from ..data.schema import Schema
from ..data.tables import DerivedTable, Shuffled
from ..data.targets import have_same_classes, match_classes, unite_classes
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import SERIAL, Array
from ..kernels.nodes import FIRST_NODE, GROUP_SET
from ..kernels.survival import add_jumps, merge_jumps
from ..model import quantiles as leaf_quantiles
from ..model.bags import Bags
from ..model.fitted import Model
from ..model.outputs import label_outputs, per_output, trace_paths
from ..model.predictor import check_outputs
from ..model.trees import Trees
from .base import (
    Results,
    adopt,
    encode_rows,
    fitted_model,
    is_voting,
    n_jobs_of,
    predict_outputs,
    read_input,
    recorded,
    with_parameters,
)
from .ensemble import Ensemble, earlier_model
from .loading import seed_and_checkpoint
from .parameters import (
    CLASS_WEIGHTS,
    FOREST,
    NONE,
    Allowed,
    check_parameter,
    defaults_of,
    documented,
    draw_seed,
    one_of,
    whole,
)
from .tasks import SURVIVAL, Classifier, Regressor, Survival
from .trees import (
    CLASSIFICATION_RULES,
    REGRESSION_RULES,
    CartGrowth,
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)


def bags_of(model: Model) -> Bags:
    if model.trees.is_compact:
        raise AttributeError("this forest is compact, so its trees' samples are unknown")
    if model.bags is None:
        raise AttributeError("this forest's trees were not all drawn from one table, so their samples are unknown")
    return model.bags


def permutation_importance(forest: Any, X: Any, y: Any, n_repeats: int, random_state: Any) -> Results:
    check_parameter("n_repeats", n_repeats, whole(1))
    check_parameter("random_state", random_state)
    model = fitted_model(forest)
    bags = bags_of(model)
    rng = np.random.default_rng(draw_seed(random_state))
    weights = None if bags.kept is None else np.bincount(bags.kept, minlength=bags.n_rows)
    dataset = read_input(forest, {0: Rows(X, y, weights)}, schema=model.schema)
    table = dataset.whole.table
    if not bags.n_draws:
        raise ValueError("out-of-bag importance needs a forest with bootstrap=True")
    if table.shape[0] != bags.n_rows or not have_same_classes(dataset.classes, model.classes):
        raise ValueError(f"out-of-bag importance needs the {bags.n_rows} rows that the forest was fitted on")
    if not has_same_rows(model, dataset.whole):
        raise ValueError("out-of-bag importance needs the rows that the forest was fitted on, in the same order")
    schema = model.schema
    columns = [[j, *schema.parts.get(j, {}).values()] for j in range(schema.n_columns)]
    if model.trees.has_groups:
        if bags.row_weights is not None:
            weights = np.bincount(
                np.arange(bags.n_rows) if bags.kept is None else bags.kept, bags.row_weights, bags.n_rows
            )
            dataset = dataclasses.replace(
                dataset, whole=Examples(table, dataset.whole.target._replace(weights=weights))
            )
        dataset = dataset.in_order_of_time() if dataset.target.is_censored else dataset
        encoding = forest_encoding(SERIAL, dataset, forest.split_axis == "oblique")
        model, table = encoding.as_trained(model, table, dataset.kept)
        assert isinstance(table, DerivedTable)
        for k, derived in list(enumerate(table.columns))[schema.n_features :]:
            columns[derived.source].append(k)
    tables = itertools.chain([table], (Shuffled(table, chosen, rng) for chosen in columns for _ in range(n_repeats)))
    outputs = (predict_out_of_bag(model, own, bags, is_voting(forest), forest.n_jobs) for own in tables)
    scores = np.array([score_out_of_bag(x, dataset, forest.oob_score) for x in outputs])
    falls = scores[0] - scores[1:].reshape(-1, n_repeats)
    return Results(importances=falls, importances_mean=falls.mean(axis=1), importances_std=falls.std(axis=1))


@with_parameters
class Forest(CartGrowth, Ensemble):
    _member: ClassVar[type[DecisionTree]]

    max_bins: int | str | None = 255
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool | Callable[[Array, Array], float] = False

    oob_score_ = recorded("oob_score", "oob_score=True")
    _oob_outputs = recorded("oob_outputs", "oob_score=True", "the out-of-bag prediction")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return adopt(self, fit_forest_estimator(self, {0: Rows(X, y, sample_weight)}))

    def oob_permutation_importance(self, X: Any, y: Any, n_repeats: int = 3, random_state: Any = None) -> Results:
        """How far the out-of-bag score falls when a column is shuffled. X and y must be the training rows.

        Gives `importances` (features, repeats), `importances_mean` and `importances_std`.
        """
        return permutation_importance(self, X, y, n_repeats, random_state)

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the members' parameters."""
        shared = (name for name in defaults_of(self._member) if name in defaults_of(type(self)) and self._model)
        return self._member(**{name: getattr(self, name) for name in shared if name != "class_weight"})

    @property
    def estimators_(self) -> list[Any]:
        """The trees, as fitted single-tree estimators that share the forest's arrays."""
        template = self.estimator_
        return [adopt(copy.copy(template), member) for member in self._model.members]

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, in order, each as often as it was drawn."""
        bags = bags_of(self._model)
        return [np.repeat(np.arange(bags.n_rows), bags.times_drawn(t)) for t in range(len(bags.seeds))]

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """A sparse (rows, nodes of all trees) matrix of the nodes passed, and where each tree's nodes start."""
        self._model.trees.check_whole("decision_path")
        return trace_paths(self._model.trees, self.apply(X)), self._model.trees.starts[:, 0].copy()

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "oob_outputs" in model.records:
            require(
                np.shape(model.records["oob_outputs"])[1:] == (model.width,), "the out-of-bag predictions are uneven"
            )


def fit_forest_estimator(
    forest: Forest,
    partitions: Partitions,
    communicator: Communicator = LOCAL,
    checkpoint: Checkpoint | None = None,
    local: bool = False,
) -> Model:
    """Read the rows and call `fit_forest`. A given `checkpoint` takes the place of the estimator's own."""
    earlier = earlier_model(forest)
    max_bins = MAX_BINS if local and forest.max_bins == "auto" else forest.max_bins  # Exact bins need all rows.
    dataset = read_input(forest, partitions, communicator, schema=earlier and earlier.schema, max_bins=max_bins)
    seed, checkpoint = seed_and_checkpoint(forest, communicator, checkpoint)
    return fit_forest(dataset, copy_fields(forest, ForestParams, local=local), seed, earlier, checkpoint)


@with_parameters
class ForestClassifier(Classifier, Forest):
    _own_rules = CLASSIFICATION_RULES | {"class_weight": one_of("balanced", "balanced_subsample") | CLASS_WEIGHTS}
    _member = DecisionTreeClassifier

    criterion: str = "gini"
    max_features: str | float | None = "sqrt"
    voting: str = "soft"

    @property
    def oob_decision_function_(self) -> Any:
        parts = per_output(self._oob_outputs, self.classes_)
        return parts if len(parts) > 1 else parts[0]


@with_parameters
class ForestRegressor(Regressor, Forest):
    _own_rules = REGRESSION_RULES
    _member = DecisionTreeRegressor

    criterion: str = "squared_error"
    max_features: str | float | None = 1.0
    leaf_value: str = "auto"
    keep_samples: bool = False

    @property
    def oob_prediction_(self) -> Array:
        return label_outputs(self._oob_outputs, None)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """(rows, quantiles): quantiles of y given each row, by Meinshausen's method. Needs `keep_samples=True`."""
        return leaf_quantiles.predict_quantiles(self._model, encode_rows(self, X), quantiles, n_jobs_of(self))


@documented(FOREST)
@with_parameters
class RandomForestClassifier(ForestClassifier):
    """Breiman's random forest for classes."""


@documented(FOREST)
@with_parameters
class RandomForestRegressor(ForestRegressor):
    """Breiman's random forest for numbers."""


@documented(FOREST)
@with_parameters
class ExtraTreesClassifier(ForestClassifier):
    """A forest for classes that draws one random cut per feature."""

    splitter: str = "random"
    bootstrap: bool = False


@documented(FOREST)
@with_parameters
class ExtraTreesRegressor(ForestRegressor):
    """A forest for numbers that draws one random cut per feature."""

    splitter: str = "random"
    bootstrap: bool = False


@documented(f"`unique_times_` and {FOREST}", SURVIVAL)
@with_parameters
class RandomSurvivalForest(Survival, Forest):
    """A forest for the time until an event. Each node splits where its rows' log-rank scores differ most."""

    _member = DecisionTreeRegressor
    _own_rules: ClassVar[dict[str, Allowed]] = {
        "criterion": one_of("log_rank"),
        "missing": one_of("learn"),
        "monotonic_cst": NONE,
        "ccp_alpha": Allowed("0", lambda value: value == 0),
    }

    criterion: str = "log_rank"
    max_features: str | float | None = "sqrt"
    min_samples_split: float = 6
    min_samples_leaf: float = 3

    def predict(self, X: Any) -> Array:
        """Risks: each row's cumulative hazard, summed over the distinct times of the training events."""
        return predict_outputs(self, X)[:, 0]

    @property
    def oob_prediction_(self) -> Array:
        return self._oob_outputs[:, 0]

    @property
    def estimator_(self) -> Any:
        return super().estimator_.set_params(criterion="squared_error")

    def _curves(self, X: Any, times: Array, is_survival: bool, base_margin: Any) -> Array:
        """The mean over the trees of the leaf's Kaplan–Meier or Nelson–Aalen estimate."""
        if base_margin is not None:
            raise ValueError("base_margin is for boosting")
        ascending, order = np.unique(times, return_inverse=True)
        model, columns = self._model, ascending.searchsorted(self.unique_times_).astype(np.int32)
        leaves, records = self.apply(X) + model.trees.starts[:-1, FIRST_NODE], model.records
        check_outputs(len(leaves), len(times), 2)
        sums = np.zeros((len(leaves), len(ascending) + 1))
        jumps = np.array(records["jump_starts"]), columns[records["jump_places"]], np.array(records["jump_hazards"])
        merge_jumps(*jumps, is_survival)
        add_jumps(leaves, *jumps, sums)
        curves = sums.cumsum(axis=1, out=sums).take(order, axis=1)
        curves /= -len(model.trees) if is_survival else len(model.trees)
        return np.add(curves, 1, out=curves).clip(0, out=curves) if is_survival else curves

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "times" in model.records:
            starts, places, hazards = (model.records[f"jump_{name}"] for name in ("starts", "places", "hazards"))
            is_typed = (starts.dtype, places.dtype, hazards.dtype) == (np.int64, np.uint32, np.float64)
            is_rising = (
                starts.shape == (len(model.trees.nodes.feature) + 1,) and starts[0] == 0 <= np.diff(starts).min()
            )
            is_inside = places.shape == hazards.shape == (starts[-1],) and (places < len(model.records["times"])).all()
            require(is_typed and is_rising and is_inside, "a curve is out of range")


def _with_classes(model: Model, classes: Array) -> Trees:
    trees, places = model.trees, match_classes(model.classes, len(model.classes), classes, "classes_")
    if len(classes) <= 2:
        value = np.zeros((len(trees.nodes.value), len(classes)))
        value[:, places] = trees.nodes.value
        return Trees(trees.nodes._replace(value=value), trees.starts)
    shares = trees.listed().shares
    nodes = trees.nodes._replace(value=np.empty((0, len(classes))))
    return Trees(nodes, trees.starts, shares._replace(classes=places.astype(np.uint16)[shares.classes]))


def _with_codes_of(schema: Schema, model: Model) -> Model:
    """A wide column lists its rare categories last, and so in another order for other rows."""
    trees, categories = model.trees, dict(model.schema.categories)
    words = trees.nodes.categories.copy()
    for j in model.schema.wide_columns:
        codes, wanted = {label: code for code, label in enumerate(categories[j])}, schema.categories.get(j, [])
        tests = np.flatnonzero(trees.nodes.feature == j)
        if codes.keys() == set(wanted) and (trees.nodes.kind[tests] == GROUP_SET).all():
            categories[j], order = wanted, [codes[label] for label in wanted]
            for first in np.unique(words[trees.locate_sets(tests)]).tolist():
                words[first:].view(np.uint8)[: len(order)] = trees.groups_at(first, len(order))[order]
    trees = trees.with_nodes(trees.nodes._replace(categories=words))
    return dataclasses.replace(model, schema=dataclasses.replace(model.schema, categories=categories), trees=trees)


def merge(forests: Iterable[Any]) -> Any:
    """One forest of all the trees of forests that were trained apart, on like columns."""
    forests = list(forests)
    if not forests or not all(isinstance(forest, ForestClassifier | ForestRegressor) for forest in forests):
        raise TypeError("merge takes one or more fitted random forests or extra trees")
    models = [fitted_model(forest) for forest in forests]
    for model in models:
        model.trees.check_whole("merge")
    models = [_with_codes_of(models[0].schema, model) for model in models]
    classes = models[0].classes
    trees = [model.trees for model in models]
    is_one_class = all(isinstance(model.classes, np.ndarray) for model in models)
    for i, model in enumerate(models):
        if not model.schema.is_like(models[0].schema):
            raise ValueError(
                f"forest {i} has other columns or categories than forest 0. "
                "Give each text column one categorical type, with the same categories, before the table is divided."
            )
        if not is_one_class and (model.width != models[0].width or not have_same_classes(model.classes, classes)):
            raise ValueError(f"forest {i} has another task or other outputs than forest 0")
    if is_one_class:
        classes = unite_classes([model.classes for model in models])
        trees = [_with_classes(model, classes) for model in models]
    records: dict[str, Any] = {"has_gaps": np.any([model.has_missing for model in models], axis=0)}
    for name in "finer_than_float32", "tiny_columns":
        if columns := sorted({j for model in models for j in model.records.get(name, ())}):
            records[name] = columns
    empty = frozenset.intersection(*(model.schema.empty for model in models))
    model = Model(dataclasses.replace(models[0].schema, empty=empty), Trees.join(trees), classes, records)
    return adopt(copy.copy(forests[0]).set_params(n_estimators=len(model.trees)), model)
