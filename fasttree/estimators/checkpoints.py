"""Saving an ensemble while it grows, and resuming from that file."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..builders.dataset import Dataset
from ..builders.examples import Examples, Target
from ..data.archive import remove_drafts
from ..data.binning import Binned
from ..data.communicator import LOCAL, Communicator
from ..data.plain import to_plain
from ..data.schema_file import pack_schema
from ..data.sparse import SparseMatrix
from ..kernels.jit import Array
from ..model.fitted import Model
from .base import fitted_model
from .ensemble import earlier_model
from .parameters import draw_seed
from .reading import read_estimator
from .storage import plain_parameters, public_class, write_estimator

# Saves are this many seconds apart at least, and take at most this share of the time.
LEAST_INTERVAL = 0.25
MOST_SAVING = 0.1
IRRELEVANT = ("callbacks", "checkpoint", "importance_type", "n_jobs", "verbose")
HASHED_ROWS = 1 << 16  # at a time, as the bins may be in either memory order, or on disk


def _target_arrays(target: Target) -> list[Array | None]:
    return [target.values, target.weights, target.offsets, target.queries]


def _cell_arrays(matrix: Any) -> list[Any]:
    return [*matrix.rows, matrix.fills] if isinstance(matrix, SparseMatrix) else [matrix]


def _digest(dataset: Dataset, binned: Binned, target: Target, held_out: Sequence[Examples]) -> str:
    digest = hashlib.sha256(json.dumps([pack_schema(dataset.schema), to_plain(dataset.classes)]).encode())
    arrays = [
        *_cell_arrays(binned.matrix),
        binned.values,
        binned.edges,
        *binned.codes.values(),
        *_target_arrays(target),
    ]
    for rows in held_out:
        arrays += [*_cell_arrays(getattr(rows.table.in_memory(), "matrix", None)), *_target_arrays(rows.target)]
    for array in arrays:
        for first in range(0, 0 if array is None else len(array), HASHED_ROWS):
            digest.update(np.ascontiguousarray(array[first : first + HASHED_ROWS]).data)  # type: ignore[index]
    return digest.hexdigest()


def _fingerprint(dataset: Dataset, binned: Binned, held_out: Sequence[Examples]) -> str:
    """It does not depend on which process holds which part of the table."""
    if (parts := dataset.target.parts) is None:
        own = {dataset.communicator.rank: _digest(dataset, binned, dataset.whole.target, held_out)}
    else:
        spans: Any = {k: slice(*np.searchsorted(parts, [k, k + 1])) for k in np.unique(parts).tolist()}
        own = {k: _digest(dataset, binned.take(x), dataset.target.take(x), held_out) for k, x in spans.items()}
    every = sorted(part for theirs in dataset.communicator.gather(own) for part in theirs.items())
    return "".join(dict.fromkeys(digest for _, digest in every))


def first_seed(estimator: Any) -> int:
    """The seed of a fit that resumes from no checkpoint. A booster that is continued keeps its own."""
    earlier = earlier_model(estimator)
    return int(earlier.records["seed"]) if earlier and estimator._is_boosted else draw_seed(estimator.random_state)


class Checkpoint:
    """A checkpoint is an ordinary model file that also records the fit's seed and a fingerprint of its data.

    Only the first process reads and writes it. `saved` is the model that it held, and `seed` that of the fit.
    """

    def __init__(self, estimator: Any, communicator: Communicator = LOCAL) -> None:
        self.estimator = estimator
        self.path = estimator.checkpoint
        self.is_on = self.path is not None  # whether `offer` wants to be called
        self.communicator = communicator
        self.due = 0.0
        self.fingerprint = ""
        self.saved: Model | None = None
        if self.path is not None:
            self.saved = communicator.gather(
                communicator.together(lambda: self._open() if communicator.rank == 0 else None)
            )[0]
        self.seed = int(self.saved.records["seed"]) if self.saved else communicator.gather(first_seed(estimator))[0]

    def _open(self) -> Model | None:
        remove_drafts(self.path)
        if not os.path.lexists(self.path):
            return None
        learner = public_class(self.estimator)
        saved = read_estimator(self.path, {learner.__name__: learner})
        if "fingerprint" not in fitted_model(saved).records:
            raise self._refusal(f"it is no checkpoint of a {type(self.estimator).__name__}")
        before = plain_parameters(saved)
        now = plain_parameters(self.estimator)
        if now["random_state"] is None:  # The fit takes the checkpoint's seed, however that was chosen.
            del before["random_state"]
        for name in before:
            if name not in IRRELEVANT and before[name] != now[name]:
                raise self._refusal(f"it was made with {name}={getattr(saved, name)!r}")
        if earlier := earlier_model(self.estimator):
            ours, theirs = earlier.trees, fitted_model(saved).trees
            if len(theirs) < len(ours) or not all(
                np.array_equal(ours[t].value, theirs[t].value) for t in range(len(ours))
            ):
                raise self._refusal("it does not start with the trees of the model that warm_start continues")
        return fitted_model(saved)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"cannot resume from {os.fspath(self.path)}: {reason}. Delete it, or choose another checkpoint."
        )

    def check_data(self, dataset: Dataset, binned: Binned, held_out: Sequence[Examples] = ()) -> None:
        if self.path is not None:
            self.fingerprint = _fingerprint(dataset, binned, held_out)
            if self.saved and self.saved.records.get("fingerprint", self.fingerprint) != self.fingerprint:
                raise self._refusal("it was made from other data")

    def finished_model(self) -> Model | None:
        """The saved model, if its fit ran to the end."""
        if not (self.saved and self.saved.records.get("is_finished")):
            return None
        records = {name: x for name, x in self.saved.records.items() if name not in ("fingerprint", "is_finished")}
        return dataclasses.replace(self.saved, records=records)

    def offer(self, snapshot: Callable[[], Model]) -> None:
        """Save the model so far, if it is time to. `snapshot` gives that model also when it is called later."""
        if self.path is not None and self.communicator.gather(time.monotonic() >= self.due)[0]:
            started = time.monotonic()
            self._save(snapshot(), is_finished=False)
            self.due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / MOST_SAVING)

    def finish(self, model: Model) -> None:
        """Save the fitted model itself."""
        if self.path is not None:
            self._save(model, is_finished=True)

    def _save(self, model: Model, is_finished: bool) -> None:
        stamp = {"seed": self.seed, "fingerprint": self.fingerprint, "is_finished": is_finished}
        model = dataclasses.replace(model, records=model.records | stamp)
        self.communicator.together(
            lambda: write_estimator(self.path, self.estimator, model) if self.communicator.rank == 0 else None
        )
