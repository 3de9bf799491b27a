"""A fit across processes: what they must agree on, and the threads of each."""

from __future__ import annotations

import copy
import hashlib
import json
import os
import socket
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from ..builders.checkpoints import Checkpoint
from ..builders.reader import Partitions, Rows
from ..data.communicator import Communicator, check_alike
from ..estimators.boosting.gradient_boosting import GradientBoosting
from ..estimators.boosting.translation import BoostingJob
from ..estimators.ensemble import earlier_model
from ..estimators.forests import Forest, fit_forest_estimator
from ..estimators.loading import seed_and_checkpoint
from ..estimators.parameters import check_parameters
from ..estimators.storage import plain_parameters
from ..host import count_cpus
from ..model.file import pack_model
from ..model.fitted import Model

NEED_ALL_ROWS = ("oob_score", "keep_samples", "checkpoint", "warm_start")


def check_fit(estimator: Any, parts: Iterable[Rows], has_validation: bool, local: bool) -> dict[str, Any]:
    """Check that the fit can be distributed, and return what all processes must agree on."""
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
    """Describe a function by its name and instructions. What it captures may rightly differ between ranks."""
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


def _count_fair_threads(communicator: Communicator) -> int:
    """Count this process's part of the cores that it shares with others."""
    cores = socket.gethostname(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharers = sum(host == cores[0] and bool(theirs & cores[1]) for host, theirs in communicator.allgather(cores))
    return max(1, count_cpus() // sharers)


def fit_across(
    communicator: Communicator,
    estimator: Any,
    partitions: Partitions,
    *eval_sets: Partitions,
    local: bool,
    most_threads: int,
    new_checkpoint: Callable[[], Checkpoint] | None = None,
) -> Model:
    """Fit an estimator on the partitions of all processes, and return the model, which is the same in each."""
    settings = communicator.run_or_fail_all(lambda: check_fit(estimator, partitions.values(), bool(eval_sets), local))
    check_alike(communicator, settings)
    threads = min(most_threads, _count_fair_threads(communicator))
    worker = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or threads)
    if new_checkpoint:
        checkpoint: Checkpoint | None = new_checkpoint()
    else:
        checkpoint = None if estimator.checkpoint is None else seed_and_checkpoint(estimator, communicator, None)[1]
    if isinstance(worker, Forest):
        return fit_forest_estimator(worker, partitions, communicator, checkpoint, local)
    job = BoostingJob(worker, partitions, communicator)
    return job.fit(job.read_eval_sets([*eval_sets]), checkpoint=checkpoint)
