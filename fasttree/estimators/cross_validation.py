"""Cross-validating a booster, with its folds in step."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from ..builders.boosting.run import History, Patience, Run, watched
from ..data.communicator import LOCAL
from ..kernels.jit import Array, use_threads
from .base import Results
from .gradient_boosting import GradientBoosting
from .parameters import check_parameter, draw_seed
from .progress import Progress
from .training import Training
from .watching import Given, call_back, latest_round

HELD = "validation_0"


def _deal(training: Training, cv: Any, groups: Any, qid: Any, seed: int) -> list[tuple[Array, Array]]:
    if groups is not None and qid is not None:
        raise ValueError("pass groups or qid, not both")
    folds = training.read_folds(cv, seed, qid if groups is None and hasattr(cv, "split") else groups)
    queries = training.target.queries
    if queries is not None and any(np.isin(queries[held], queries[kept]).any() for kept, held in folds):
        raise ValueError("a fold of cv divides a query; use an int, or a splitter of groups")
    return folds


def cv(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    base_margin: Any = None,
    qid: Any = None,
) -> Results:
    """Grow a booster on each fold, round by round and on one binning. The estimator itself is left as it is.

    Gives arrays by round, named like "test-rmse-mean", "test-rmse-std" and "train-loss-mean". Callbacks and early
    stopping see the folds' means, and with early stopping the arrays end at the best round.
    """
    if not isinstance(estimator, GradientBoosting):
        raise TypeError(f"cv takes a gradient booster, but not {type(estimator).__name__}")
    check_parameter("cv", cv)
    model: GradientBoosting = copy.copy(estimator).set_params(warm_start=False)
    training = model._read(Given(X, y, sample_weight, base_margin, qid))
    model._check_training(training, None)
    seed = draw_seed(model.random_state)
    folds = _deal(training, cv, groups, qid, seed)
    with use_threads(model.n_jobs, training.n_cells * model.n_estimators, as_team=True) as threads:
        binned = training.binned(threads)
        training = dataclasses.replace(
            training, whole=training.table, whole_target=training.target, whole_binned=binned
        )
        runs = []
        for kept, held in folds:
            part = training.take(kept)
            runs.append(
                model._start_run(threads, part, part.binned(threads), [training.examples.take(held)], None, seed)
            )
        n_rounds = _run_in_step(model, runs)
    columns = {"train-loss": [run.train_loss for run in runs]}
    columns |= {f"test-{name}": [run.history[HELD][name] for run in runs] for name in runs[0].history[HELD]}
    summaries: dict[str, Any] = {"mean": np.mean, "std": np.std}
    return Results(
        {f"{name}-{kind}": f(x, axis=0)[:n_rounds] for name, x in columns.items() for kind, f in summaries.items()}
    )


def _run_in_step(model: GradientBoosting, runs: list[Run]) -> int:
    """Returns the number of rounds to report."""
    means: History = {"test": {name: [] for name in runs[0].history[HELD]}}
    train_loss: list[float] = []
    patience = Patience(model.early_stopping_rounds, 0, runs[0].eval_sets[0].metrics[-1].is_maximised)
    stops = False
    with Progress(model.verbose, model.n_estimators, "round") as progress:
        while len(train_loss) < model.n_estimators and not stops and not patience.is_up(watched(means)):
            for run in runs:
                run.advance()
                if model.early_stopping_rounds:
                    run.check_watchable()
            train_loss.append(sum(run.train_loss[-1] for run in runs) / len(runs))
            for name, column in means["test"].items():
                column.append(sum(run.history[HELD][name][-1] for run in runs) / len(runs))
            state = latest_round(means, train_loss, runs[0].rounds.learning_rate)
            progress.advance(1, str(state))
            stops, learning_rate = call_back(model.callbacks or [], state, LOCAL)
            for run in runs:
                run.rounds.learning_rate = learning_rate
    return patience.best_round(watched(means)) + 1 if model.early_stopping_rounds else len(train_loss)
