"""The file that an estimator's `checkpoint` names."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..builders.checkpoints import Checkpoint
from ..data.archive import remove_drafts
from ..data.communicator import Communicator
from ..model.fitted import Model
from .base import fitted_model
from .ensemble import earlier_model
from .parameters import draw_seed
from .reading import read_estimator
from .storage import plain_parameters, public_class, write_estimator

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
    seed = communicator.gather(first_seed(estimator))[0]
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
