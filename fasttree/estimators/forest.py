"""Random forests and extra trees."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.bagging import Bags, predict_out_of_bag
from ..builders.growth import grow_trees
from ..kernels.compiler import Array
from ..kernels.parallel import gather_team
from ..model.fitted import Model
from ..model.paths import trace_paths
from ..model.trees import Trees
from .base import recorded, with_parameters
from .cart import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .parameters import LARGEST, check_parameter, draw_seed, is_whole, spread_seed
from .progress import Progress
from .tasks import Classifier, Regressor
from .training import Training, read_training
from .tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor


@with_parameters
class Forest(CartGrowth):
    _member: ClassVar[type[DecisionTree]]
    _oob_name: ClassVar[str]

    n_estimators: int = dataclasses.field(default=100, kw_only=False)
    max_bins: int | str | None = 255
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool = False
    warm_start: bool = False
    verbose: int = 0

    oob_score_ = recorded("oob_score", "oob_score=True")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        earlier = self._model if self.warm_start is True and self.__sklearn_is_fitted__() else None
        training = read_training(self, X, y, sample_weight, earlier.schema if earlier else None)
        n_draws = self._count_draws(training.n_rows)
        seeds = spread_seed(draw_seed(self.random_state), self.n_estimators)
        parts = []
        if earlier:
            self._check_continuation(earlier, training, n_draws)
            seeds[: len(earlier.trees)] = earlier.records["seeds"]
            parts.append(earlier.trees)
        if (n_done := sum(map(len, parts))) < len(seeds):
            parts.append(self._grow(training, n_draws, seeds, n_done))
        trees = Trees.join(parts) if len(parts) > 1 else parts[0]
        bags = Bags(seeds, n_draws, training.whole.shape[0], training.kept)
        records = {name: value for name, value in bags._asdict().items() if value is not None}
        if self.oob_score:
            records |= self._test_out_of_bag(trees, training, bags)
        return self._adopt(Model(training.schema, trees, training.classes, records))

    def _count_draws(self, n_rows: int) -> int:
        if not self.bootstrap:
            if self.oob_score or self.max_samples is not None:
                raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True")
            return 0
        amount = 1.0 if self.max_samples is None else self.max_samples
        if not is_whole(amount) and amount * n_rows > LARGEST:
            raise ValueError(f"max_samples={amount} asks for more than {LARGEST:,} rows")
        return int(amount) if is_whole(amount) else max(1, int(amount * n_rows))

    def _check_continuation(self, earlier: Model, training: Training, n_draws: int) -> None:
        if self.n_estimators < len(earlier.trees):
            raise ValueError(f"with warm_start, n_estimators={self.n_estimators} cannot be below the {len(earlier.trees)} trees fitted")
        if not np.array_equal(earlier.classes, training.classes):  # type: ignore[arg-type]
            raise ValueError(f"with warm_start, y must have the same classes as before: {earlier.classes}")
        before = earlier.records
        is_same = (before["n_draws"], before["n_rows"]) == (n_draws, training.whole.shape[0])
        if self.oob_score and not (is_same and np.array_equal(before.get("kept"), training.kept)):  # type: ignore[arg-type]
            raise ValueError("with warm_start, oob_score needs the same rows and max_samples as before")
        if self.n_estimators == len(earlier.trees):
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)

    def _grow(self, training: Training, n_draws: int, seeds: Array, n_done: int) -> Trees:
        growth = self._growth(training, n_draws=n_draws, draws_break_ties=True)
        with (
            gather_team(self.n_jobs, training.n_cells * (len(seeds) - n_done)) as team,
            Progress(self.verbose, len(seeds), "tree", n_done) as progress,
        ):
            bins = training.codes(team).as_bins(team)
            return grow_trees(team, bins, training.target, growth, seeds[n_done:], progress.advance)

    def _votes(self) -> bool:
        return False

    def _test_out_of_bag(self, trees: Trees, training: Training, bags: Bags) -> dict[str, Any]:
        outputs = predict_out_of_bag(Model(training.schema, trees, training.classes), training.whole, bags, self._votes(), self.n_jobs)
        is_tested = ~np.isnan(outputs[:, 0])
        if not is_tested.all():
            message = f"{(~is_tested).sum()} rows were in every tree's bag and have no OOB prediction; use more trees."
            warnings.warn(message, stacklevel=3)
        if training.kept is not None:
            is_tested &= training.whole_target.weights > 0  # type: ignore[operator]
        truth = training.whole_target.values[is_tested]
        score = self._score_outputs(outputs[is_tested], truth, None) if len(truth) else np.nan  # type: ignore[attr-defined]
        return {"oob_score": score, self._oob_name: outputs[:, 0] if training.classes is None else outputs}

    def _outputs(self, X: Any) -> Array:
        return self._model.outputs(self._encode(X), self._n_jobs(), self._votes())

    @property
    def estimators_(self) -> list[Any]:
        """The trees, as fitted single-tree estimators that share the forest's arrays."""
        shared = {name: getattr(self, name) for name in self._member._defaults() if name in self._defaults()}
        return [self._member(**shared)._adopt(member) for member in self._model.members]

    def apply(self, X: Any) -> Array:
        """(rows, trees): the leaf that each row reaches in each tree."""
        return self._model.predictor.find_leaves(self._encode(X), self._n_jobs())

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """A sparse (rows, nodes of all trees) matrix of the nodes passed, and where each tree's nodes start."""
        return trace_paths(self._model.trees, self.apply(X)), self._model.trees.starts[:, 0].copy()


@with_parameters
class ForestClassifier(Forest, Classifier):
    _own_rules = CLASSIFICATION_RULES
    _member = DecisionTreeClassifier
    _oob_name = "oob_decision_function"

    criterion: str = "gini"
    max_features: str | float | None = "sqrt"
    voting: str = "soft"

    oob_decision_function_ = recorded("oob_decision_function", "oob_score=True")

    def _votes(self) -> bool:
        if self.voting != "soft":
            check_parameter("voting", self.voting)
        return self.voting == "hard"


@with_parameters
class ForestRegressor(Forest, Regressor):
    _own_rules = REGRESSION_RULES
    _member = DecisionTreeRegressor
    _oob_name = "oob_prediction"

    criterion: str = "squared_error"
    max_features: str | float | None = 1.0

    oob_prediction_ = recorded("oob_prediction", "oob_score=True")


@with_parameters
class RandomForestClassifier(ForestClassifier):
    """Breiman's random forest for classes. docs/reference.md describes the parameters."""


@with_parameters
class RandomForestRegressor(ForestRegressor):
    """Breiman's random forest for numbers. docs/reference.md describes the parameters."""


@with_parameters
class ExtraTreesClassifier(ForestClassifier):
    """A forest for classes that draws one random cut per feature. docs/reference.md describes the parameters."""

    splitter: str = "random"
    bootstrap: bool = False


@with_parameters
class ExtraTreesRegressor(ForestRegressor):
    """A forest for numbers that draws one random cut per feature. docs/reference.md describes the parameters."""

    splitter: str = "random"
    bootstrap: bool = False
