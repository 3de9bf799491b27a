"""How each learner divides its work among processes."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import json
import os
import socket
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..builders.dataset import Dataset
from ..cpus import count_cpus
from ..data.communicator import LOCAL, Communicator
from ..estimators.boosting.fitting import fit_dataset
from ..estimators.boosting.gradient_boosting import GradientBoosting
from ..estimators.checkpoints import Checkpoint
from ..estimators.ensemble import earlier_model
from ..estimators.forests.fitting import fit_forest
from ..estimators.forests.random_forest import Forest
from ..estimators.inputs import Rows
from ..estimators.parameters import check_parameters
from ..estimators.storage import plain_parameters
from ..model.file import pack_model
from ..model.fitted import Model
from ..model.trees import Trees
from .agreement import bin_together, check_alike, join_datasets, read_shard
from .shards import Shard
from .validation import share_validation

NEED_ALL_ROWS = ("oob_score", "keep_samples", "checkpoint", "warm_start")


def check_fit(estimator: Any, parts: Iterable[Rows], has_validation: bool, local: bool) -> dict[str, Any]:
    """Returns what all processes must agree on."""
    if not isinstance(estimator, Forest | GradientBoosting):
        raise TypeError(f"forests and boosting can be fitted across ranks, but not a {type(estimator).__name__}")
    check_parameters(estimator)
    if local and isinstance(estimator, GradientBoosting):
        raise ValueError("local=True is for forests; boosting always keeps the rows on their ranks")
    if has_validation and isinstance(estimator, Forest):
        raise ValueError("X_val is for boosting, and so is eval_set; a forest has oob_score")
    if isinstance(estimator, Forest) and any(x.base_margin is not None or x.qid is not None for x in parts):
        raise ValueError("base_margin and qid are for boosting")
    if local and estimator._estimator_type == "survival":
        raise ValueError("local=True is not supported in a survival forest, whose curves need all rows")
    for name in NEED_ALL_ROWS:
        if local and getattr(estimator, name, None):
            raise ValueError(f"{name} is not supported with local=True")
    settings = {"the learner": type(estimator).__name__, "local": local}
    settings["whether there are callbacks"] = bool(getattr(estimator, "callbacks", None))
    settings["the model to continue"] = _describe_model(earlier_model(estimator))
    for name, plain in plain_parameters(estimator).items():
        if name not in ("n_jobs", "verbose"):
            value = getattr(estimator, name)
            settings[name] = _describe_function(value) if callable(value) else plain
    return settings


def _describe_function(function: Any) -> str:
    """By name and instructions. What a function captures may rightly differ between ranks."""
    function = getattr(function, "func", function)  # that of a `functools.partial`
    instructions = getattr(getattr(function, "__code__", None), "co_code", b"")
    return f"{getattr(function, '__qualname__', type(function).__name__)} (code {zlib.crc32(instructions):08x})"


def _describe_model(model: Model | None) -> str | None:
    if model is None:
        return None
    header, arrays = pack_model(model)
    digest = hashlib.sha256(json.dumps(header).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return f"{len(model.trees)} trees (digest {digest.hexdigest()[:12]})"


def _grow_locally(forest: Any, dataset: Dataset, seed: int) -> Model:
    """Ranks grow trees in proportion to their rows."""
    communicator = dataset.communicator
    sizes = np.cumsum([0, *communicator.gather(dataset.n_rows)])
    n_trees = int(np.diff(np.round(forest.n_estimators * sizes / sizes[-1]))[communicator.rank])
    forest.set_params(n_estimators=n_trees, random_state=seed * communicator.size + communicator.rank, verbose=0)
    alone = dataclasses.replace(dataset, communicator=LOCAL)
    grown = communicator.gather(
        communicator.together(lambda: [fit_forest(forest, alone, Checkpoint(forest)).trees] if n_trees else [])
    )
    return Model(dataset.schema, Trees.join([trees for theirs in grown for trees in theirs]), dataset.classes)


def _count_fair_threads(communicator: Communicator) -> int:
    """This process's part of the cores that it shares with others."""
    cores = socket.gethostname(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharers = sum(host == cores[0] and bool(theirs & cores[1]) for host, theirs in communicator.gather(cores))
    return max(1, count_cpus() // sharers)


def fit_across(
    communicator: Communicator,
    estimator: Any,
    shard: Shard,
    *eval_sets: Shard,
    local: bool,
    most_threads: int,
    new_checkpoint: Callable[[], Checkpoint] | None = None,
) -> Model:
    check_alike(
        communicator, communicator.together(lambda: check_fit(estimator, shard.values(), bool(eval_sets), local))
    )
    threads = min(most_threads, _count_fair_threads(communicator))
    worker = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or threads)
    dataset = read_shard(worker, shard, communicator)
    checkpoint = new_checkpoint() if new_checkpoint else Checkpoint(estimator, communicator)
    if isinstance(worker, GradientBoosting):
        dataset, held_out = share_validation(worker, dataset, [*eval_sets], checkpoint.seed)
        return fit_dataset(worker, bin_together(worker, dataset), held_out, checkpoint)
    dataset = bin_together(worker, dataset)
    return (
        _grow_locally(worker, dataset, checkpoint.seed)
        if local
        else fit_forest(worker, join_datasets(dataset), checkpoint)
    )
