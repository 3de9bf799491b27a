"""What the three gradient boosters share: their parameters, and the course of a fit."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.boosting.eval_set import EvalSet
from ..builders.boosting.losses import LOG_LINK_STEP, Loss
from ..builders.boosting.params import BoostingParams
from ..builders.boosting.ranking import scores_for
from ..builders.boosting.rounds import Rounds
from ..builders.boosting.run import History, Patience, Run, watched
from ..builders.categories.encoding import BOOSTING_LABEL_ROWS, Encoding, derive_features
from ..builders.examples import Examples, Target
from ..data.binning import Binned
from ..data.layouts import bins_for_boosting
from ..data.schema import Schema, find_column
from ..kernels.jit import Array, Threads, use_threads
from ..kernels.nodes import MAX_BIT_SET
from ..memory import check_memory
from ..model.file import require
from ..model.fitted import Model, empty_booster
from .base import recorded, with_parameters
from .boosted import Boosted
from .checkpoints import Checkpoint
from .ensemble import Ensemble
from .parameters import LARGEST, check_parameter, count_rows, read_directions, spread_seed
from .progress import Progress
from .training import Training, read_training
from .watching import Given, call_back, latest_round, read_eval_set, read_metrics, with_companions

USUAL_VALIDATION_FRACTION = 0.1
SCORE_BYTES = 16  # for each row and column of scores, with one working copy


@with_parameters
class GradientBoosting(Boosted, Ensemble):
    _ranks: ClassVar[bool] = False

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
    subsample_freq: int = 1
    sampling_method: str = "uniform"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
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
    multi_strategy: str = "auto"
    importance_type: str = "total_gain"
    callbacks: Any = None
    n_jobs: int | None = None
    random_state: Any = None

    _zeroes_light_categories = False  # see `BoostingParams`; `compat` sets it

    train_loss_ = recorded("train_loss", "any parameters")
    validation_loss_ = recorded("validation_loss", "validation rows")
    best_iteration_ = recorded("best_iteration", "validation rows")
    best_score_ = recorded("best_score", "validation rows")

    @property
    def evals_result_(self) -> History:
        """Each evaluation set's metrics after each round."""
        found = self._model.records.get("evals_result") or {
            "validation_0": {str(self.eval_metric): self.validation_loss_}
        }
        return {name: {metric: x.tolist() for metric, x in columns.items()} for name, columns in found.items()}

    def _loss(self, target: Target) -> Loss:
        raise NotImplementedError

    def _held_out_share(self) -> float | None:
        return self.validation_fraction or (USUAL_VALIDATION_FRACTION if self.early_stopping_rounds else None)

    def _read(self, given: Given) -> Training:
        earlier = self._earlier_model()
        training = read_training(self, *given[:3], earlier.schema if earlier else None)
        target = with_companions(training.whole_target, given, self._loss(training.target))
        return dataclasses.replace(training, whole_target=target)

    def _read_and_fit(self, given: Given, eval_sets: list[Given], callbacks: Any) -> Self:
        check_parameter("callbacks", callbacks)
        training = self._read(given)
        held_out = [read_eval_set(training, rows, self._loss(training.target)) for rows in eval_sets]
        checkpoint = Checkpoint(self)
        if not held_out and (share := self._held_out_share()):
            training, rows = training.hold_out(share, checkpoint.seed)
            held_out = [rows]
        return self._fit(training, held_out, checkpoint, callbacks)

    def _fit(self, training: Training, held_out: list[Examples], checkpoint: Checkpoint, callbacks: Any = None) -> Self:
        earlier = self._earlier_model()
        self._check_training(training, earlier)
        with use_threads(self.n_jobs, training.n_cells * self.n_estimators, as_team=True) as threads:
            binned = training.binned(threads)
            checkpoint.check_data(training, binned, held_out)
            if finished := checkpoint.finished_model():
                return self._adopt(finished)
            run = self._start_run(threads, training, binned, held_out, checkpoint.saved or earlier, checkpoint.seed)
            if checkpoint.saved:
                run.rounds.learning_rate = checkpoint.saved.records.get("learning_rate", run.rounds.learning_rate)
            # Early stopping keeps all rounds of a model that is continued, so it chooses from their last on.
            first = earlier.n_rounds - 1 if earlier and self.early_stopping_rounds else 0
            is_maximised = bool(held_out) and run.eval_sets[-1].metrics[-1].is_maximised
            patience = Patience(self.early_stopping_rounds, first, is_maximised)
            self._boost(run, patience, checkpoint, [*(self.callbacks or ()), *(callbacks or ())])
        model = run.model_with(run.rounds.finish())
        model.records.update(seed=checkpoint.seed, has_gaps=training.has_missing)
        if held_out:
            best = patience.best_round(watched(run.history))
            model.records.update(best_iteration=best, best_score=watched(run.history)[best])
            if self.early_stopping_rounds:
                model = dataclasses.replace(model, trees=model.trees.slice(0, (best + 1) * model.trees_per_round))
        checkpoint.finish(model)
        return self._adopt(model)

    def _check_training(self, training: Training, earlier: Model | None) -> None:
        loss = self._loss(training.target)
        params = self._params(training, loss)
        training.communicator.together(lambda: loss.check_targets(training.whole_target.values))
        if earlier:
            self._check_continuation(earlier, training, earlier.n_rounds, len(loss.levels) or training.target.n_outputs)
            if earlier.link != loss.link:
                raise ValueError(
                    f"with warm_start, loss={loss.name!r} cannot continue a model with the {earlier.link} link"
                )
            if earlier.width > 1 and (earlier.trees_per_round == 1) != params.has_vector_leaves:
                raise ValueError("with warm_start, multi_strategy cannot change")

    def _weighted(self, target: Target) -> Target:
        """The target as it is trained on."""
        return target

    def _start_run(
        self,
        threads: Threads,
        training: Training,
        binned: Binned,
        held_out: list[Examples],
        start: Model | None,
        seed: int,
    ) -> Run:
        communicator, target = training.communicator, self._weighted(training.target)
        loss = self._loss(target)
        params = self._params(training, loss)
        if start is None:
            base = np.zeros(1) if self._ranks else loss.start(target, self.base_score, communicator)
            start = empty_booster(training.schema, training.classes, base, loss.link, params.has_vector_leaves)
        start = dataclasses.replace(start, schema=training.schema)
        n_bytes = SCORE_BYTES * training.n_rows * loss.width * (1 + params.has_vector_leaves)
        job = f"boosting {loss.width:,} score(s) for each of {training.n_rows:,} rows"
        communicator.together(lambda: check_memory(n_bytes, job, "use fewer rows or classes, or a forest"))
        encoding = self._encoding(training, binned)
        as_trained, table = encoding.as_trained(start, training.table)
        scores = scores_for(
            threads, loss, target, as_trained.raw_outputs(table, self.n_jobs, offsets=target.offsets), communicator
        )
        seeds = spread_seed(seed, (self.n_estimators + 1) * start.trees_per_round).reshape(-1, start.trees_per_round)
        bins = bins_for_boosting(threads, encoding.binned, communicator)
        rounds = Rounds(threads, bins, scores, params.for_features(encoding.sources), seeds, start.n_rounds)
        metrics = read_metrics(self, training.classes)
        eval_sets = communicator.together(lambda: [EvalSet(rows, start, loss, metrics, encoding) for rows in held_out])
        return Run(start, rounds, encoding, eval_sets)

    def _boost(self, run: Run, patience: Patience, checkpoint: Checkpoint, callbacks: list[Any]) -> None:
        rounds, communicator = run.rounds, run.rounds.scores.communicator

        def snapshot() -> Model:
            model = run.model_with(rounds.view())
            model.records["learning_rate"] = rounds.learning_rate
            return model

        with Progress(self.verbose * (communicator.rank == 0), self.n_estimators, "round", rounds.n_done) as progress:
            while rounds.n_done < self.n_estimators and not (run.eval_sets and patience.is_up(watched(run.history))):
                run.advance()
                if self.early_stopping_rounds:
                    run.check_watchable()
                if self.verbose:
                    progress.advance(1, str(latest_round(run.history, run.train_loss, rounds.learning_rate)))
                if callbacks:
                    state = latest_round(run.history, run.train_loss, rounds.learning_rate)
                    stops, rounds.learning_rate = call_back(callbacks, state, communicator)
                    if stops:
                        return
                checkpoint.offer(snapshot)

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
        is_auto = self.multi_strategy == "auto" and bool(loss.levels) and directions is None
        has_vector_leaves = loss.width > 1 and (is_auto or self.multi_strategy == "multi_output_tree")
        if directions is not None and has_vector_leaves:
            raise ValueError("monotonic_cst is not supported with multi_strategy='multi_output_tree'")
        if self.sampling_method == "gradient_based" and self._ranks:
            raise ValueError(
                "sampling_method='gradient_based' is not supported in ranking, which samples whole queries"
            )
        usual_step = LOG_LINK_STEP if loss.link == "exp" else 0.0
        numbers = "learning_rate reg_lambda reg_alpha gamma min_child_weight cat_penalty cat_smooth subsample"
        numbers += " colsample_bytree colsample_bylevel colsample_bynode"
        is_named = isinstance(self.interaction_cst, str)
        return BoostingParams(
            **{name: float(getattr(self, name)) for name in numbers.split()},
            min_samples_leaf=min(
                count_rows(self.min_samples_leaf, sum(training.communicator.gather(training.n_rows))), LARGEST
            ),
            has_vector_leaves=has_vector_leaves,
            zeroes_light_categories=self._zeroes_light_categories,
            subsample_freq=int(self.subsample_freq),
            sampling_method=self.sampling_method,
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
        for column in columns:
            members[find_column(schema.names or schema.keys, schema.n_features, column, "interaction_cst")] = True
    sets[-1:] = ~sets.any(axis=0)
    return sets
