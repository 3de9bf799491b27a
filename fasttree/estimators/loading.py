"""Opening a saved estimator, or the checkpoint that a fit resumes."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..builders.checkpoints import Checkpoint
from ..data.archive import ModelFileError, PathLike, from_plain, read_archive, remove_drafts
from ..data.communicator import Communicator
from ..model.file import unpack_model
from ..model.fitted import Model
from .base import adopt_checked, fitted_model
from .ensemble import earlier_model
from .parameters import check_parameters, draw_seed
from .storage import plain_parameters, public_class, write_estimator


def read_estimator(path: PathLike, learners: Mapping[str, Any], mmap: bool = False) -> Any:
    """`learners` gives the class for each name that the file may hold."""
    try:
        header, arrays = read_archive(path, mmap)
        if header["estimator"] not in learners:
            if len(learners) == 1:
                raise ModelFileError(f"it is no checkpoint of a {next(iter(learners))}, but a {header['estimator']}")
            raise ModelFileError(f"it holds a {header['estimator']!r}, which this fasttree lacks; upgrade fasttree")
        estimator = learners[header["estimator"]](**{name: from_plain(x) for name, x in header["parameters"].items()})
        model = unpack_model(header, arrays)
        check_parameters(estimator)
        return adopt_checked(estimator, model)
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: it is damaged: {error!r}") from error


_FAMILIES = ("DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting", "AutoBoost")
_NAMES = [family + task for family in _FAMILIES for task in ("Classifier", "Regressor")]
_NAMES += ["GradientBoostingRanker", "ID3Classifier", "C45Classifier"]
_NAMES += ["GradientBoostingSurvival", "RandomSurvivalForest", "IsolationForest"]


class _Learners(Mapping[str, Any]):
    """The classes by name. A process that only serves one model imports no other learner."""

    def __getitem__(self, name: str) -> Any:
        if name not in _NAMES:
            raise KeyError(name)
        return getattr(importlib.import_module("fasttree"), name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


LEARNERS = _Learners()


def load(path: PathLike, mmap: bool = False) -> Any:
    """Open a file that `save` wrote. No code in the file runs, and every index is checked.

    With `mmap=True` the trees stay in the file, and all processes that open it share one copy in memory.
    """
    return read_estimator(path, LEARNERS, mmap)


IRRELEVANT = ("callbacks", "checkpoint", "importance_type", "n_jobs", "verbose")  # A fit may resume with others.


def first_seed(estimator: Any) -> int:
    """The seed of a fit that resumes from no checkpoint. A booster that is continued keeps its own."""
    earlier = earlier_model(estimator)
    return int(earlier.records["seed"]) if earlier and estimator._is_boosted else draw_seed(estimator.random_state)


def seed_and_checkpoint(
    estimator: Any, communicator: Communicator, checkpoint: Checkpoint | None
) -> tuple[int, Checkpoint | None]:
    """Choose the seed that all processes use. Unless a checkpoint is given, open the estimator's, if it has one."""
    if checkpoint:
        return checkpoint.seed, checkpoint
    seed = communicator.allgather(first_seed(estimator))[0]
    if estimator.checkpoint is None:
        return seed, None
    checkpoint = Checkpoint(CheckpointFile(estimator), seed, communicator)
    return checkpoint.seed, checkpoint


class CheckpointFile:
    """A model file that holds a checkpoint, with the parameters that it was made with."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.path = estimator.checkpoint

    def write(self, model: Model) -> None:
        write_estimator(self.path, self.estimator, model)

    def read(self) -> Model | None:
        remove_drafts(self.path)
        if not os.path.lexists(self.path):
            return None
        learner = public_class(self.estimator)
        saved = read_estimator(self.path, {learner.__name__: learner})
        if "fingerprint" not in fitted_model(saved).records:
            raise self.refusal(f"it is no checkpoint of a {type(self.estimator).__name__}")
        before = plain_parameters(saved)
        now = plain_parameters(self.estimator)
        if now["random_state"] is None:  # The fit takes the checkpoint's seed, however that was chosen.
            del before["random_state"]
        for name in before:
            if name not in IRRELEVANT and before[name] != now[name]:
                raise self.refusal(f"it was made with {name}={getattr(saved, name)!r}")
        if earlier := earlier_model(self.estimator):
            ours, theirs = earlier.trees, fitted_model(saved).trees
            if len(theirs) < len(ours) or not all(
                np.array_equal(ours[t].value, theirs[t].value) for t in range(len(ours))
            ):
                raise self.refusal("it does not start with the trees of the model that warm_start continues")
        return fitted_model(saved)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"cannot resume from {os.fspath(self.path)}: {reason}. Delete it, or choose another checkpoint."
        )
