"""From a gradient booster's parameters and rows to the arguments of `fit_boosting`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...builders.boosting.callbacks import calling
from ...builders.boosting.fitting import Fold, fit_boosting
from ...builders.boosting.metrics import Metric
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.objectives.classification import class_objective
from ...builders.boosting.objectives.custom import Custom
from ...builders.boosting.objectives.ranking import LambdaRank, Pairwise
from ...builders.boosting.objectives.regression import REGRESSION
from ...builders.boosting.objectives.survival import AcceleratedFailure, Cox
from ...builders.boosting.params import NATIVE_VARIANT, BoostingParams, Variant
from ...builders.boosting.training import Callback
from ...builders.checkpoints import Checkpoint
from ...builders.examples import Examples, Target
from ...builders.folds import Split
from ...builders.params import copy_fields
from ...builders.reader import Partitions, Rows, read_eval_sets
from ...data.communicator import LOCAL, Communicator
from ...data.frames import Frame
from ...data.schema import Schema, learn_schema
from ...kernels.jit import use_threads
from ...model.fitted import Model
from ..base import adopt
from ..checkpoints import seed_and_checkpoint
from ..ensemble import earlier_model
from ..inputs import read_input
from ..parameters import check_parameter
from .eval_sets import read_metrics


class Conventions(NamedTuple):
    """Where other libraries differ from us in ways that no parameter names. `compat` follows theirs."""

    learn_schema: Callable[[Frame, Any, bool], Schema] = learn_schema
    objective: Callable[[Objective], Objective] = lambda ours: ours
    variant: Variant = NATIVE_VARIANT


NATIVE_CONVENTIONS = Conventions()


def objective_for(estimator: Any, target: Target) -> Objective:
    if estimator._estimator_type == "ranker":
        return Pairwise() if estimator.loss == "pairwise" else LambdaRank()
    loss = estimator.loss
    if estimator._estimator_type == "survival":
        return Cox() if loss == "cox" else AcceleratedFailure(estimator.aft_distribution, estimator.aft_scale)
    if estimator._estimator_type == "classifier":
        objective = class_objective(
            target, "log_loss" if callable(loss) else loss, getattr(estimator, "scale_pos_weight", 1)
        )
    else:
        kind = REGRESSION["squared_error" if callable(loss) else loss]
        names = list(inspect.signature(kind).parameters)[1:]
        objective = kind(target.n_outputs, *(getattr(estimator, name) for name in names))
        if np.size(estimator.quantile_alpha) > 1 and objective.link != "sorted":
            raise ValueError("a list in quantile_alpha needs loss='quantile'")
    return Custom(loss, objective) if callable(loss) else objective


class BoostingJob:
    """An estimator's parameters and training rows, checked and in the builders' terms."""

    def __init__(
        self,
        estimator: Any,
        partitions: Partitions,
        communicator: Communicator = LOCAL,
        conventions: Conventions = NATIVE_CONVENTIONS,
    ) -> None:
        self.estimator = estimator
        self.variant = conventions.variant
        self.start = earlier_model(estimator)
        self.dataset = read_input(
            estimator,
            partitions,
            communicator,
            schema=self.start and self.start.schema,
            learn_schema=conventions.learn_schema,
            objective_for=lambda target: objective_for(estimator, target),
        )
        self.objective = conventions.objective(objective_for(estimator, self.dataset.target))
        self.params = copy_fields(estimator, BoostingParams)
        self.metrics: Sequence[Metric] = read_metrics(estimator, self.dataset.classes)
        self.functions = [*(estimator.callbacks or ())]  # the user's callbacks

    def read_eval_sets(self, all_partitions: list[Partitions], needs_like_offsets: bool = True) -> list[Examples]:
        return read_eval_sets(all_partitions, self.dataset, self.objective, needs_like_offsets)

    def fit(
        self, eval_sets: list[Examples], callbacks: Sequence[Callback] = (), checkpoint: Checkpoint | None = None
    ) -> Model:
        """Fit one booster on all rows. A given `checkpoint` takes the place of the estimator's own."""
        seed, checkpoint = seed_and_checkpoint(self.estimator, self.dataset.communicator, checkpoint)
        return self._fit([Fold(self.dataset, self.params, seed, eval_sets)], callbacks, checkpoint=checkpoint)[0]

    def fit_folds(
        self, splits: list[Split], seed: int, callbacks: Sequence[Callback] = (), measures_training: bool = False
    ) -> list[Model]:
        """Fit a booster on each split, all on one binning."""
        with use_threads(self.params.n_jobs, self.dataset.n_cells) as threads:
            self.dataset.bin(threads)
        folds = []
        for kept, held in splits:
            part, test = self.dataset.take(kept), self.dataset.examples.take(held)
            folds.append(Fold(part, self.params, seed, [part.examples, test] if measures_training else [test]))
        return self._fit(folds, callbacks, set_names=["train", "test"] if measures_training else ["test"])

    def _fit(self, folds: list[Fold], callbacks: Sequence[Callback], **options: Any) -> list[Model]:
        callbacks = [*callbacks, calling(self.functions)] if self.functions else callbacks
        return fit_boosting(
            folds, self.objective, self.metrics, callbacks, start=self.start, variant=self.variant, **options
        )


def fit_booster(estimator: Any, rows: Rows, eval_rows: list[Rows], functions: Any) -> Any:
    """Fit the estimator in this process, and return it. `functions` are the callbacks that `fit` was given."""
    check_parameter("callbacks", functions)
    job = BoostingJob(estimator, {0: rows})
    job.functions += functions or ()
    return adopt(estimator, job.fit(job.read_eval_sets([{0: own} for own in eval_rows])))
