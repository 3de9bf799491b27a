"""Gradient-boosted trees with XGBoost's objective."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.boosting.losses import LOG_LINK_STEP, Loss, class_loss, value_loss
from ..builders.boosting.metrics import EvalSet, raw_scores
from ..builders.boosting.params import BoostingParams
from ..builders.boosting.rounds import Rounds
from ..builders.boosting.scores import Scores
from ..builders.categories.encoding import BOOSTING_LABEL_ROWS, Encoding, derive_features
from ..builders.examples import Examples
from ..data.binning import Binned
from ..data.schema import Schema, find_column
from ..kernels.jit import Array, use_threads
from ..kernels.nodes import MAX_BIT_SET
from ..model.file import require
from ..model.fitted import Model, empty_booster
from ..model.trees import Trees
from .base import recorded, with_parameters
from .boosted import Boosted, BoostedClassifier
from .checkpoints import Checkpoint
from .ensemble import Ensemble
from .parameters import FUNCTION, LARGEST, Allowed, count_rows, one_of, read_directions, spread_seed
from .progress import Progress
from .tasks import Regressor
from .training import Training, read_training

USUAL_VALIDATION_FRACTION = 0.1


@with_parameters
class GradientBoosting(Boosted, Ensemble):
    loss: Any = ""
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    min_samples_leaf: float = 1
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
    cat_encoding: str = "auto"
    cat_penalty: float = 1.0
    cat_smooth: float = 10.0
    multi_strategy: str = "one_output_per_tree"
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
        params = self._params(training, loss)
        earlier = self._earlier_model()
        communicator.together(lambda: loss.check_targets(training.whole_target.values))
        if earlier:
            self._check_continuation(earlier, training, earlier.n_rounds)
            if earlier.width > 1 and (earlier.trees_per_round == 1) != params.has_vector_leaves:
                raise ValueError("with warm_start, multi_strategy cannot change")
            if earlier.link != loss.link:
                raise ValueError(
                    f"with warm_start, loss={loss.name!r} cannot continue a model with the {earlier.link} link"
                )
        start = checkpoint.saved or earlier
        if start is None:
            base = loss.start(training.target, self.base_score, communicator)
            start = empty_booster(training.schema, training.classes, base, loss.link, params.has_vector_leaves)
        start = dataclasses.replace(start, schema=training.schema)
        with use_threads(self.n_jobs, training.n_cells * self.n_estimators) as threads:
            binned = training.binned(threads)
            checkpoint.check_data(training, binned, held_out)
            if finished := checkpoint.finished_model():
                return self._adopt(finished)
            encoding = self._encoding(training, binned)
            raw = raw_scores(*encoding.as_trained(start, training.table), self.n_jobs)
            scores = Scores(threads, loss, training.target, raw, communicator)
            seeds = spread_seed(checkpoint.seed, (self.n_estimators + 1) * start.trees_per_round)
            rounds = Rounds(
                threads,
                encoding.binned.as_bins(threads),
                scores,
                params.for_features(encoding.sources),
                seeds.reshape(-1, start.trees_per_round),
                start.n_rounds,
            )
            eval_set = communicator.together(
                lambda: held_out and EvalSet(held_out, start, loss, self.eval_metric, encoding)
            )
            model = self._boost(start, rounds, encoding, eval_set, checkpoint)
        model = self._best_part(model, {"seed": checkpoint.seed, "has_gaps": training.has_missing})
        checkpoint.finish(model)
        return self._adopt(model)

    def _first_seed(self) -> int:
        earlier = self._earlier_model()
        return int(earlier.records["seed"]) if earlier else super()._first_seed()

    def _encoding(self, training: Training, binned: Binned) -> Encoding:
        if binned.is_exact or not training.schema.categories:
            return Encoding(binned)
        features = derive_features(
            training.examples,
            training.schema,
            self.cat_encoding,
            BOOSTING_LABEL_ROWS,
            communicator=training.communicator,
        )
        return Encoding(binned, features)

    def _boost(
        self, start: Model, rounds: Rounds, encoding: Encoding, eval_set: EvalSet | None, checkpoint: Checkpoint
    ) -> Model:
        communicator = rounds.scores.communicator
        histories = {"train_loss": [*start.records.get("train_loss", ())][: rounds.n_done]}

        def validate(measure: Callable[..., float], *arguments: Any) -> None:
            assert eval_set is not None
            histories["validation_loss"].append(communicator.together(functools.partial(measure, *arguments)))
            if eval_set.failure and self.early_stopping_rounds:
                raise ValueError(
                    f"the loss function fails on the validation rows ({eval_set.failure}); stop on an eval_metric"
                ) from eval_set.failure

        def model_with(trees: Trees) -> Model:
            records = {name: np.array(history, np.float64) for name, history in histories.items()}
            return dataclasses.replace(start, trees=Trees.join([start.trees, encoding.decode(trees)]), records=records)

        best_round = -1

        def is_over() -> bool:
            nonlocal best_round
            if eval_set and self.early_stopping_rounds and rounds.n_done - best_round > self.early_stopping_rounds:
                best_round = self._best_round(histories["validation_loss"])  # It matters only once patience may be up.
                if rounds.n_done - best_round > self.early_stopping_rounds:
                    return True
            return rounds.n_done >= self.n_estimators

        if eval_set:  # Earlier rounds are measured again, since the rows or the metric may have changed.
            histories["validation_loss"] = []
            for trees in start.rounds():
                validate(eval_set.after_earlier, trees)
        with Progress(self.verbose * (communicator.rank == 0), self.n_estimators, "round", rounds.n_done) as progress:
            while not is_over():
                rounds.run_one()
                histories["train_loss"].append(rounds.train_loss)
                if eval_set:
                    validate(eval_set.after, rounds, rounds.n_trees - start.trees_per_round)
                if self.verbose:
                    progress.advance(
                        1, ", ".join(f"{name.replace('_', ' ')} {x[-1]:.5g}" for name, x in histories.items())
                    )
                checkpoint.offer(lambda: model_with(rounds.view()))
        return model_with(rounds.finish())

    def _best_round(self, history: Any) -> int:
        """Early stopping keeps all rounds of a model that is continued, so it chooses from their last on."""
        earlier = self._earlier_model()
        first = earlier.n_rounds - 1 if earlier and self.early_stopping_rounds else 0
        values = np.array(history[first:]) * (-1 if self.eval_metric == "auc" else 1)
        return first + (len(values) - 1 if np.isnan(values).all() else int(np.nanargmin(values)))

    def _best_part(self, model: Model, records: dict[str, Any]) -> Model:
        """With early stopping, the rounds after the best are dropped."""
        records = records | model.records
        trees = model.trees
        if "validation_loss" in records:
            best = self._best_round(records["validation_loss"])
            records |= {"best_iteration": best, "best_score": float(records["validation_loss"][best])}
            trees = trees.slice(0, (best + 1) * model.trees_per_round) if self.early_stopping_rounds else trees
        return dataclasses.replace(model, trees=trees, records=records)

    def _params(self, training: Training, loss: Loss) -> BoostingParams:
        schema = training.schema
        for j in schema.categories:
            if training.is_exact and schema.n_codes(j) > MAX_BIT_SET:
                raise ValueError(
                    f"{schema.name_of(j)!r} has {schema.n_codes(j):,} categories, and exact boosting takes "
                    f"{MAX_BIT_SET}; max_bins=255 takes any number"
                )
        directions = read_directions(self.monotonic_cst, schema)
        if directions is not None and loss.link == "softmax":
            raise ValueError("monotonic_cst is not supported with the softmax loss, or more than two classes")
        usual_step = LOG_LINK_STEP if loss.link == "exp" else 0.0
        numbers = "learning_rate reg_lambda reg_alpha gamma min_child_weight cat_penalty cat_smooth subsample"
        numbers += " colsample_bytree colsample_bynode"
        is_named = isinstance(self.interaction_cst, str)
        return BoostingParams(
            **{name: float(getattr(self, name)) for name in numbers.split()},
            min_samples_leaf=min(
                count_rows(self.min_samples_leaf, sum(training.communicator.gather(training.n_rows))), LARGEST
            ),
            has_vector_leaves=self.multi_strategy == "multi_output_tree",
            max_depth=int(min(self.max_depth or LARGEST, LARGEST)),
            max_leaf_nodes=self.max_leaf_nodes and int(self.max_leaf_nodes),
            max_delta_step=float(usual_step if self.max_delta_step is None else self.max_delta_step) or math.inf,
            directions=np.zeros(schema.n_features) if directions is None else directions,
            interactions=_read_interactions(None if is_named else self.interaction_cst, schema),
            max_per_path=1 + (self.interaction_cst == "pairwise") if is_named else LARGEST,
        )

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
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
class GradientBoostingClassifier(BoostedClassifier, GradientBoosting):
    """Boosted trees for classes. docs/reference.md describes the parameters."""

    _own_rules: ClassVar[dict[str, Allowed]] = {
        "loss": one_of("log_loss", "logistic", "softmax") | FUNCTION,
        "eval_metric": one_of("loss", "logloss", "error", "auc") | FUNCTION,
    }

    loss: Any = "log_loss"

    def _loss(self, n_classes: int) -> Loss:
        return class_loss(self.loss, n_classes)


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
