"""How each learner divides its work among processes."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

import numpy as np

from ..data.peers import SOLO
from ..estimators.boosting import GradientBoosting
from ..estimators.forest import Forest
from ..estimators.parameters import draw_seed
from ..estimators.training import Training
from ..model.fitted import Model
from ..model.trees import Trees
from .agreement import Shard, check_alike, join_training, read_shard, share_validation
from .ranks import Ranks

NEED_ALL_ROWS = ("oob_score", "keep_samples", "checkpoint", "warm_start")


def _check(estimator: Any, has_validation: bool, local: bool) -> dict[str, Any]:
    if not isinstance(estimator, Forest | GradientBoosting):
        raise TypeError(f"forests and boosting can be fitted across ranks, but not a {type(estimator).__name__}")
    estimator._check_parameters()
    if local and isinstance(estimator, GradientBoosting):
        raise ValueError("local=True is for forests; boosting always keeps the rows on their ranks")
    if has_validation and isinstance(estimator, Forest):
        raise ValueError("X_val is for boosting; a forest has oob_score")
    for name in NEED_ALL_ROWS:
        if local and getattr(estimator, name, None):
            raise ValueError(f"{name} is not supported with local=True")
    shared = {name: x for name, x in estimator._plain_parameters().items() if name not in ("n_jobs", "verbose")}
    return {"the learner": type(estimator).__name__, "local": local, "warm": bool(estimator._earlier_model())} | shared


def _grow_locally(forest: Any, training: Training, seed: int) -> Model:
    """Ranks grow trees in proportion to their rows."""
    peers = training.peers
    sizes = np.cumsum([0, *peers.gather(training.n_rows)])
    n_trees = int(np.diff(np.round(forest.n_estimators * sizes / sizes[-1]))[peers.rank])
    forest.set_params(n_estimators=n_trees, random_state=seed * peers.size + peers.rank, verbose=0)
    alone = dataclasses.replace(training, peers=SOLO)
    grown = peers.gather(peers.together(lambda: [forest._fit(alone)._model.trees] if n_trees else []))
    return Model(training.schema, Trees.join([trees for theirs in grown for trees in theirs]), training.classes)


def fit_across(ranks: Ranks, estimator: Any, shard: Shard, validation: Shard, local: bool) -> Any:
    check_alike(ranks, ranks.together(lambda: _check(estimator, validation[0] is not None, local)))
    seed, threads = ranks.gather(draw_seed(estimator.random_state))[0], ranks.fair_threads()
    worker = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or threads, random_state=seed)
    training = read_shard(worker, shard, ranks)
    if isinstance(worker, GradientBoosting):
        model = worker._fit(*share_validation(training, validation, worker._held_out_share(), seed))._model
    else:
        model = _grow_locally(worker, training, seed) if local else worker._fit(join_training(training))._model
    return estimator._adopt(model)
