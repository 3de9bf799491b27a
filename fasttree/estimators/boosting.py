"""Gradient-boosted trees with XGBoost's objective."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.boosting.losses import LOG_LINK_STEP, Loss, class_loss, value_loss
from ..builders.boosting.metrics import EvalSet, raw_scores
from ..builders.boosting.params import BoostingParams
from ..builders.boosting.rounds import Rounds
from ..builders.boosting.scores import Scores
from ..builders.examples import Examples
from ..data.schema import Schema, find_column
from ..kernels.jit import Array, use_threads
from ..kernels.nodes import MAX_BIT_SET, empty_nodes
from ..model.file import require
from ..model.fitted import Model, apply_link
from ..model.predictor import Predictor
from ..model.trees import Trees
from .base import as_shares, recorded, with_parameters
from .checkpoints import Checkpoint
from .ensemble import Ensemble
from .parameters import FUNCTION, LARGEST, Allowed, one_of, read_directions, spread_seed
from .progress import Progress
from .tasks import Classifier, Regressor, label_outputs
from .training import Training, read_training
from .tree import DecisionTreeRegressor

USUAL_VALIDATION_FRACTION = 0.1
NO_TREES = Trees(empty_nodes(0, 1, 0, 0), np.zeros((1, 2), np.int64))


@with_parameters
class GradientBoosting(Ensemble):
    loss: Any = ""
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float | None = None
    subsample: float = 1.0
    colsample_bytree: float = 1.0
    colsample_bynode: float = 1.0
    base_score: float | None = None
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping_rounds: int | None = None
    validation_fraction: float | None = None
    eval_metric: Any = "loss"
    max_bins: int | str | None = 255
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None

    train_loss_ = recorded("train_loss", "any parameters")
    validation_loss_ = recorded("validation_loss", "validation rows")
    best_iteration_ = recorded("best_iteration", "validation rows")
    best_score_ = recorded("best_score", "validation rows")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        earlier = self._earlier_model()
        training = read_training(self, X, y, sample_weight, earlier.schema if earlier else None)
        held_out = training.read_validation(X_val, y_val, sample_weight_val)
        checkpoint = Checkpoint(self)
        if held_out is None and (share := self._held_out_share()):
            training, held_out = training.hold_out(share, checkpoint.seed)
        return self._fit(training, held_out, checkpoint)

    def _loss(self, n_classes: int) -> Loss:
        raise NotImplementedError

    def _held_out_share(self) -> float | None:
        return self.validation_fraction or (USUAL_VALIDATION_FRACTION if self.early_stopping_rounds else None)

    def _fit(self, training: Training, held_out: Examples | None, checkpoint: Checkpoint) -> Self:
        loss = self._loss(training.target.n_classes)
        communicator = training.communicator
        plan = self._plan(training.schema, loss)
        earlier = self._earlier_model()
        communicator.together(lambda: loss.check_targets(training.whole_target.values))
        if earlier:
            self._check_continuation(earlier, training, len(earlier.trees) // earlier.width)
            if earlier.link != loss.link:
                raise ValueError(
                    f"with warm_start, loss={loss.name!r} cannot continue a model with the {earlier.link} link"
                )
        start = checkpoint.saved or earlier
        if start is None:
            base = loss.start(training.target, self.base_score, communicator)
            start = Model(training.schema, NO_TREES, training.classes, {}, base, loss.link)
        start = dataclasses.replace(start, schema=training.schema)
        with use_threads(self.n_jobs, training.n_cells * self.n_estimators) as threads:
            binned = training.binned(threads)
            checkpoint.check_data(training, binned, held_out)
            if finished := checkpoint.finished_model():
                return self._adopt(finished)
            scores = Scores(
                threads, loss, training.target, raw_scores(start, training.table, self.n_jobs), communicator
            )
            seeds = spread_seed(checkpoint.seed, (self.n_estimators + 1) * start.width).reshape(-1, start.width)
            rounds = Rounds(threads, binned.as_bins(threads), scores, plan, seeds, len(start.trees) // start.width)
            eval_set = communicator.together(
                lambda: held_out and EvalSet(held_out, start, loss, self.eval_metric, self.n_jobs)
            )
            model = self._boost(start, rounds, eval_set, checkpoint)
        model = self._best_part(model, {"seed": checkpoint.seed, "has_gaps": training.has_missing})
        checkpoint.finish(model)
        return self._adopt(model)

    def _first_seed(self) -> int:
        earlier = self._earlier_model()
        return int(earlier.records["seed"]) if earlier else super()._first_seed()

    def _boost(self, start: Model, rounds: Rounds, eval_set: EvalSet | None, checkpoint: Checkpoint) -> Model:
        communicator = rounds.scores.communicator
        width = start.width
        histories = {"train_loss": [*start.records.get("train_loss", ())][: rounds.n_done]}

        def validate(trees: Trees) -> None:
            assert eval_set is not None
            histories["validation_loss"].append(communicator.together(functools.partial(eval_set.after, trees)))
            if eval_set.failure and self.early_stopping_rounds:
                raise ValueError(
                    f"the loss function fails on the validation rows ({eval_set.failure}); stop on an eval_metric"
                ) from eval_set.failure

        def model_with(trees: Trees) -> Model:
            records = {name: np.array(history, np.float64) for name, history in histories.items()}
            return dataclasses.replace(start, trees=Trees.join([start.trees, trees]), records=records)

        def is_over() -> bool:
            if eval_set and self.early_stopping_rounds:
                waited = rounds.n_done - 1 - self._best_round(histories["validation_loss"])
                if waited >= self.early_stopping_rounds:
                    return True
            return rounds.n_done >= self.n_estimators

        if eval_set:  # Earlier rounds are measured again, since the rows or the metric may have changed.
            histories["validation_loss"] = []
            for first in range(0, len(start.trees), width):
                validate(start.trees.slice(first, first + width))
        with Progress(self.verbose * (communicator.rank == 0), self.n_estimators, "round", rounds.n_done) as progress:
            while not is_over():
                rounds.run_one()
                histories["train_loss"].append(rounds.train_loss)
                if eval_set:
                    validate(rounds.view(rounds.n_trees - width))
                if self.verbose:
                    progress.advance(
                        1, ", ".join(f"{name.replace('_', ' ')} {x[-1]:.5g}" for name, x in histories.items())
                    )
                checkpoint.offer(lambda: model_with(rounds.view()))
        return model_with(rounds.finish())

    def _best_round(self, history: Any) -> int:
        """Early stopping keeps all rounds of a model that is continued, so it chooses from their last on."""
        earlier = self._earlier_model()
        first = len(earlier.trees) // earlier.width - 1 if earlier and self.early_stopping_rounds else 0
        values = np.array(history[first:]) * (-1 if self.eval_metric == "auc" else 1)
        return first + (len(values) - 1 if np.isnan(values).all() else int(np.nanargmin(values)))

    def _best_part(self, model: Model, records: dict[str, Any]) -> Model:
        """With early stopping, the rounds after the best are dropped."""
        records = records | model.records
        trees = model.trees
        if "validation_loss" in records:
            best = self._best_round(records["validation_loss"])
            records |= {"best_iteration": best, "best_score": float(records["validation_loss"][best])}
            trees = trees.slice(0, (best + 1) * model.width) if self.early_stopping_rounds else trees
        return dataclasses.replace(model, trees=trees, records=records)

    def _plan(self, schema: Schema, loss: Loss) -> BoostingParams:
        for j in schema.categories:
            if schema.n_codes(j) > MAX_BIT_SET:
                raise ValueError(
                    f"{schema.name_of(j)!r} has {schema.n_codes(j):,} categories, and exact boosting takes "
                    f"{MAX_BIT_SET}; max_bins=255 pools the rare ones"
                )
        directions = read_directions(self.monotonic_cst, schema)
        if directions is not None and loss.link == "softmax":
            raise ValueError("monotonic_cst is not supported with the softmax loss, or more than two classes")
        usual_step = LOG_LINK_STEP if loss.link == "exp" else 0.0
        numbers = (
            "learning_rate reg_lambda reg_alpha gamma min_child_weight subsample colsample_bytree colsample_bynode"
        )
        is_named = isinstance(self.interaction_cst, str)
        return BoostingParams(
            **{name: float(getattr(self, name)) for name in numbers.split()},
            max_depth=int(min(self.max_depth or LARGEST, LARGEST)),
            max_leaf_nodes=self.max_leaf_nodes and int(self.max_leaf_nodes),
            max_delta_step=float(usual_step if self.max_delta_step is None else self.max_delta_step) or math.inf,
            directions=np.zeros(schema.n_features) if directions is None else directions,
            interactions=_read_interactions(None if is_named else self.interaction_cst, schema),
            max_per_path=1 + (self.interaction_cst == "pairwise") if is_named else LARGEST,
        )

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        model = self._model
        table = self._encode(X)
        raw = raw_scores(dataclasses.replace(model, trees=NO_TREES), table, None)
        for first in range(0, len(model.trees), model.width):
            Predictor(model.trees.slice(first, first + model.width), model.schema).add_values(
                table, self._n_jobs(), raw
            )
            yield raw.copy()

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return (label_outputs(apply_link(self._model.link, raw), self._model.classes) for raw in self._staged_scores(X))

    @property
    def n_estimators_(self) -> int:
        """The rounds that the model holds."""
        return len(self._model.trees) // self._model.width

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._model.width

    @property
    def estimators_(self) -> Array:
        """(rounds, trees per round): regression trees whose values are what they add to the raw score."""
        members = (DecisionTreeRegressor(n_jobs=self.n_jobs)._adopt(member) for member in self._model.members)
        return np.fromiter(members, object).reshape(-1, self._model.width)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        return as_shares(self._model.trees.sum_gains(self.n_features_in_).sum(axis=0))

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        n_classes = 0 if model.classes is None else len(model.classes)
        widths = {"logistic": n_classes == 2, "softmax": n_classes}.get(model.link, n_classes == 0)
        is_whole = model.trees.nodes.value.shape[1] == 1 and len(model.trees) % model.width == 0
        require(
            is_whole and model.width == widths and model.trees.nodes.gap.max() <= 1, "the trees do not fit the link"
        )
        require(
            type(model.records["seed"]) is int and np.ndim(model.records["train_loss"]) == 1, "the history is missing"
        )


def _read_interactions(choice: Any, schema: Schema) -> Array:
    """(sets, features). Columns that no set names form one more."""
    sets = np.zeros((0 if choice is None else len(choice) + 1, schema.n_features), bool)
    for members, columns in zip(sets, () if choice is None else choice, strict=False):
        members[
            [
                find_column(schema.names or schema.keys, schema.n_features, column, "interaction_cst")
                for column in columns
            ]
        ] = True
    sets[-1:] = ~sets.any(axis=0)
    return sets


@with_parameters
class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Boosted trees for classes. docs/reference.md describes the parameters."""

    _own_rules: ClassVar[dict[str, Allowed]] = {
        "loss": one_of("log_loss", "logistic", "softmax") | FUNCTION,
        "eval_metric": one_of("loss", "logloss", "error", "auc") | FUNCTION,
    }

    loss: Any = "log_loss"

    def _loss(self, n_classes: int) -> Loss:
        return class_loss(self.loss, n_classes)

    def _standings(self, X: Any) -> Array:
        raw = self._model.raw_outputs(self._encode(X), self._n_jobs())
        return raw if self._model.link == "softmax" else np.column_stack([np.zeros(len(raw)), raw])

    def decision_function(self, X: Any) -> Array:
        """The raw scores, before the link. For two classes, the log odds; for more, a score per row and class."""
        return _as_decisions(self._model.raw_outputs(self._encode(X), self._n_jobs()))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return (apply_link(self._model.link, raw) for raw in self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return map(_as_decisions, self._staged_scores(X))


def _as_decisions(raw: Array) -> Array:
    return raw[:, 1] - raw[:, 0] if raw.shape[1] == 2 else label_outputs(raw, None)


@with_parameters
class GradientBoostingRegressor(Regressor, GradientBoosting):
    """Boosted trees for numbers. docs/reference.md describes the parameters."""

    _own_rules: ClassVar[dict[str, Allowed]] = {
        "loss": one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        | FUNCTION,
        "eval_metric": one_of("loss", "rmse", "mae") | FUNCTION,
    }

    loss: Any = "squared_error"
    quantile_alpha: float = 0.5
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5

    def _loss(self, n_classes: int) -> Loss:
        return value_loss(self.loss, self.quantile_alpha, self.huber_slope, self.tweedie_variance_power)
