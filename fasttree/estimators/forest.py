"""Random forests and extra trees."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.categories.encoding import FOREST_LABEL_ROWS, Encoding, Feature, derive_features
from ..builders.pruning import methods as pruning
from ..builders.tree.bagging import Bags, predict_out_of_bag
from ..builders.tree.forest import grow_trees
from ..builders.tree.params import TreeParams
from ..data.binning import Binned
from ..data.layouts import bins_for_trees
from ..data.tables import ALL, DerivedTable, Shuffled, Table, as_matrix
from ..kernels.jit import SERIAL, Array, use_threads
from ..model import quantiles as leaf_quantiles
from ..model.file import require
from ..model.fitted import Model
from ..model.paths import trace_paths
from ..model.trees import Trees
from .base import Results, recorded, with_parameters
from .cart import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .checkpoints import Checkpoint
from .docstrings import FOREST, documented
from .ensemble import Ensemble, have_same_classes
from .parameters import (
    CLASS_WEIGHTS,
    LARGEST,
    check_parameter,
    count_features,
    draw_seed,
    is_whole,
    one_of,
    spread_seed,
    whole,
)
from .progress import Progress
from .tasks import Classifier, Regressor, label_outputs, per_output
from .training import Training, read_training
from .tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor


@with_parameters
class Forest(CartGrowth, Ensemble):
    _member: ClassVar[type[DecisionTree]]
    _score_outputs: ClassVar[Callable[..., float]]

    max_bins: int | str | None = 255
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool | Callable[[Array, Array], float] = False

    oob_score_ = recorded("oob_score", "oob_score=True")
    _oob_outputs = recorded("oob_outputs", "oob_score=True", "the out-of-bag prediction")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        earlier = self._earlier_model()
        training = read_training(self, X, y, sample_weight, earlier.schema if earlier else None)
        return self._fit(training, Checkpoint(self))

    def _fit(self, training: Training, checkpoint: Checkpoint) -> Self:
        earlier = self._earlier_model()
        seeds = spread_seed(checkpoint.seed, self.n_estimators)
        bags = Bags(seeds, self._count_draws(training.n_rows), training.whole.shape[0], training.kept)
        records = {name: value for name, value in bags._asdict().items() if value is not None}
        if earlier:
            self._check_continuation(earlier, training, len(earlier.trees), training.target.n_outputs)
            if _drew_alike(earlier, bags):
                seeds[: len(earlier.trees)] = earlier.records["seeds"]
            elif self.oob_score:
                raise ValueError("with warm_start, oob_score needs the same rows and max_samples as before")
            else:
                records = {}
        start = checkpoint.saved or earlier
        trees, encoding = self._grow(training, bags, [start.trees] if start else [], checkpoint)
        model = Model(training.schema, trees, training.classes, records)
        records["has_gaps"] = training.has_missing
        if self.oob_score:
            records |= self._test_out_of_bag(*encoding.as_trained(model, training.whole, training.kept), training, bags)
        if getattr(self, "keep_samples", False):
            as_trained = encoding.as_trained(model, training.table)
            records |= leaf_quantiles.keep_samples(*as_trained, *training.target[:2], self.n_jobs)
        checkpoint.finish(model)
        return self._adopt(model)

    def _count_draws(self, n_rows: int) -> int:
        if not self.bootstrap:
            if self.oob_score or self.max_samples is not None:
                raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True")
            return 0
        amount = 1.0 if self.max_samples is None else self.max_samples
        if not is_whole(amount) and amount * n_rows > LARGEST:
            raise ValueError(f"max_samples={amount} asks for more than {LARGEST:,} rows")
        return int(amount) if is_whole(amount) else max(1, int(amount * n_rows))

    def _encoding(self, training: Training, binned: Binned) -> Encoding:
        if binned.is_exact or not training.schema.wide_columns:
            return Encoding(binned)
        features = derive_features(training.examples, training.schema, "auto", FOREST_LABEL_ROWS)
        if self.split_axis == "oblique":  # Groups must stay out of the weighted sums.
            features = [Feature(j, grouping and grouping._replace(is_ordered=False)) for j, grouping in features]
        return Encoding(binned, features)

    def _params_for(self, encoding: Encoding, params: TreeParams, training: Training) -> TreeParams:
        """`params` speaks of the user's columns, and the result of the encoding's features."""
        if encoding.is_plain:
            return params
        return dataclasses.replace(
            params,
            max_features=count_features(self.max_features, len(encoding.sources)),
            directions=None if params.directions is None else params.directions[encoding.sources],
            oblique_cells=params.oblique_cells and as_matrix(encoding.apply(training.table).cells(ALL)),
        )

    def _grow(
        self, training: Training, bags: Bags, parts: list[Trees], checkpoint: Checkpoint
    ) -> tuple[Trees, Encoding]:
        """All the trees, given the first ones. Processes that hold the same rows each grow their share."""
        balances = getattr(self, "class_weight", None) == "balanced_subsample"
        params = self._tree_params(training, n_draws=bags.n_draws, draws_break_ties=True, balances=balances)
        communicator = training.communicator
        n_done = sum(map(len, parts))

        def model_with(trees: list[Trees]) -> Model:
            return Model(training.schema, Trees.join(parts + trees), training.classes)

        def report(count: int, grown: Callable[[], Trees]) -> None:
            progress.advance(count)
            if communicator.size == 1:
                checkpoint.offer(
                    lambda: model_with([encoding.decode(self._pruned(grown(), training.target.n_classes))])
                )

        with (
            use_threads(self.n_jobs, training.n_cells * (len(bags.seeds) - n_done), as_team=True) as threads,
            Progress(
                self.verbose * (communicator.rank == 0),
                -(-len(bags.seeds) // communicator.size),
                "tree",
                n_done // communicator.size,
            ) as progress,
        ):
            binned = training.binned(threads)
            checkpoint.check_data(training, binned)
            encoding = self._encoding(training, binned)
            params = self._params_for(encoding, params, training)
            bins = bins_for_trees(threads, encoding.binned, params.may_be_sparse)

            def grow(seeds: Array) -> list[Trees]:
                if not len(seeds):
                    return []
                return [
                    encoding.decode(
                        self._pruned(
                            grow_trees(threads, bins, training.target, params, seeds, report), training.target.n_classes
                        )
                    )
                ]

            # Processes can save only where they meet, so with a checkpoint they meet after every batch.
            stride = (
                sum(communicator.gather(threads.n_threads))
                if communicator.size > 1 and self.checkpoint
                else len(bags.seeds)
            )
            for first in range(n_done, len(bags.seeds), stride):
                own = np.array_split(bags.seeds[first : first + stride], communicator.size)[communicator.rank]
                parts += [
                    trees
                    for theirs in communicator.gather(communicator.together(functools.partial(grow, own)))
                    for trees in theirs
                ]
                checkpoint.offer(lambda: model_with([]))
        return Trees.join(parts), encoding

    def _pruned(self, trees: Trees, n_classes: int) -> Trees:
        def stored(part: Trees) -> Trees:
            return part.listed() if n_classes > 2 else part

        if not self.ccp_alpha:
            return stored(trees)
        return Trees.join([stored(pruning.Path.of(trees[t]).pruned(self.ccp_alpha)) for t in range(len(trees))])

    def _test_out_of_bag(self, model: Model, table: Table, training: Training, bags: Bags) -> dict[str, Any]:
        outputs = predict_out_of_bag(model, table, bags, self._votes(model), self.n_jobs)
        if n_untested := np.isnan(outputs[:, 0]).sum():
            message = f"{n_untested} rows were in every tree's bag and have no OOB prediction; use more trees."
            warnings.warn(message, stacklevel=4)
        return {"oob_score": self._score_out_of_bag(outputs, training), "oob_outputs": outputs}

    def _score_out_of_bag(self, outputs: Array, training: Training) -> float:
        is_tested = ~np.isnan(outputs[:, 0])
        values, weights, *_ = training.whole_target
        classes = training.classes
        is_tested &= True if weights is None else weights > 0
        if not is_tested.any():
            return np.nan
        truth = values[is_tested]
        if classes is not None:
            truth = label_outputs(truth, classes) if truth.ndim == 2 else classes[truth]
        if callable(self.oob_score):
            return float(self.oob_score(truth, label_outputs(outputs[is_tested], classes)))
        return self._score_outputs(outputs[is_tested], classes, truth, None)

    def _bags(self) -> Bags:
        records = self._model.records
        if self._model.trees.is_compact:
            raise AttributeError("this forest is compact, so its trees' samples are unknown")
        if "seeds" not in records:
            raise AttributeError("this forest's trees were not all drawn from one table, so their samples are unknown")
        return Bags(records["seeds"], records["n_draws"], records["n_rows"], records.get("kept"))

    def oob_permutation_importance(self, X: Any, y: Any, n_repeats: int = 3, random_state: Any = None) -> Results:
        """How far the out-of-bag score falls when a column is shuffled. X and y must be the training rows.

        Gives `importances` (features, repeats), `importances_mean` and `importances_std`.
        """
        check_parameter("n_repeats", n_repeats, whole(1))
        check_parameter("random_state", random_state)
        model = self._model
        bags = self._bags()
        rng = np.random.default_rng(draw_seed(random_state))
        weights = None if bags.kept is None else np.bincount(bags.kept, minlength=bags.n_rows)
        training = read_training(self, X, y, weights, model.schema)
        if not bags.n_draws:
            raise ValueError("out-of-bag importance needs a forest with bootstrap=True")
        if training.whole.shape[0] != bags.n_rows or not have_same_classes(training.classes, model.classes):
            raise ValueError(f"out-of-bag importance needs the {bags.n_rows} rows that the forest was fitted on")
        whole_table = training.whole
        columns = [[j] for j in range(self.n_features_in_)]
        if model.trees.has_groups:
            encoding = self._encoding(training, training.binned(SERIAL))
            model, whole_table = encoding.as_trained(model, whole_table, training.kept)
            assert isinstance(whole_table, DerivedTable)
            for k, derived in list(enumerate(whole_table.columns))[len(columns) :]:
                columns[derived.source].append(k)
        shuffled = (Shuffled(whole_table, chosen, rng) for chosen in columns for _ in range(n_repeats))
        tables = itertools.chain([whole_table], shuffled)
        outputs = (predict_out_of_bag(model, table, bags, self._votes(), self.n_jobs) for table in tables)
        scores = np.array([self._score_out_of_bag(x, training) for x in outputs])
        falls = scores[0] - scores[1:].reshape(-1, n_repeats)
        return Results(importances=falls, importances_mean=falls.mean(axis=1), importances_std=falls.std(axis=1))

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the members' parameters."""
        shared = (name for name in self._member._defaults() if name in self._defaults() and self._model)
        return self._member(**{name: getattr(self, name) for name in shared if name != "class_weight"})

    @property
    def estimators_(self) -> list[Any]:
        """The trees, as fitted single-tree estimators that share the forest's arrays."""
        template = self.estimator_
        return [copy.copy(template)._adopt(member) for member in self._model.members]

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, in order, each as often as it was drawn."""
        bags = self._bags()
        return [np.repeat(np.arange(bags.n_rows), bags.times_drawn(t)) for t in range(len(bags.seeds))]

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """A sparse (rows, nodes of all trees) matrix of the nodes passed, and where each tree's nodes start."""
        self._model.trees.check_whole("decision_path")
        return trace_paths(self._model.trees, self.apply(X)), self._model.trees.starts[:, 0].copy()

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "seeds" in model.records:
            seeds, n_draws, n_rows = (model.records[name] for name in Bags._fields[:3])
            kept = model.records.get("kept")
            require(
                getattr(seeds, "dtype", None) == np.uint64 and np.shape(seeds) == (len(model.trees),),
                "seeds are missing",
            )
            require(
                whole(0, LARGEST).test(n_draws) and whole(1, LARGEST).test(n_rows), "the sample sizes are impossible"
            )
            is_inside = kept is None or (
                kept.dtype == np.int64 and kept.ndim == 1 and 0 <= kept.min() <= kept.max() < n_rows
            )
            require(is_inside, "a training row is out of range")
        if "oob_outputs" in model.records:
            require(
                np.shape(model.records["oob_outputs"])[1:] == (model.width,), "the out-of-bag predictions are uneven"
            )
        leaf_quantiles.check_samples(model)


def _drew_alike(earlier: Model, bags: Bags) -> bool:
    before: dict[str, Any] = earlier.records
    return all(np.array_equal(before.get(name), getattr(bags, name)) for name in Bags._fields[1:])  # type: ignore[arg-type]


@with_parameters
class ForestClassifier(Classifier, Forest):
    _own_rules = CLASSIFICATION_RULES | {"class_weight": one_of("balanced", "balanced_subsample") | CLASS_WEIGHTS}
    _member = DecisionTreeClassifier

    criterion: str = "gini"
    max_features: str | float | None = "sqrt"
    voting: str = "soft"

    def _votes(self, model: Model | None = None) -> bool:
        if self.voting == "soft":
            return False
        check_parameter("voting", self.voting)
        if (model or self._model).n_outputs > 1:
            raise ValueError("voting='hard' is not supported with several outputs")
        return True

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
        return leaf_quantiles.predict_quantiles(self._model, self._encode(X), quantiles, self._n_jobs())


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
