"""Saving an ensemble while it grows, and resuming from that file."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..builders.plans import Examples
from ..data.binning import Codes
from ..data.tables import ALL
from ..model.archive import remove_drafts
from ..model.file import pack_schema
from ..model.fitted import Model
from ..model.plain import to_plain
from .training import Training

# Saves are this many seconds apart at least, and take at most this share of the time.
LEAST_INTERVAL, MOST_SAVING = 0.25, 0.1
IRRELEVANT = ("checkpoint", "n_jobs", "verbose")
HASHED_ROWS = 1 << 16  # at a time, as the codes may be in either memory order, or on disk


def _fingerprint(training: Training, codes: Codes, held_out: Examples | None) -> str:
    digest = hashlib.sha256(json.dumps([pack_schema(training.schema), to_plain(training.classes)]).encode())
    arrays = [codes.matrix, codes.values, codes.edges, *training.whole_target[:2]]
    for array in arrays + ([held_out.table.cells(ALL), *held_out.target[:2]] if held_out else []):
        for first in range(0, 0 if array is None else len(array), HASHED_ROWS):
            digest.update(np.ascontiguousarray(array[first : first + HASHED_ROWS]).data)  # type: ignore[index]
    return "".join(training.peers.gather(digest.hexdigest()))


class Checkpoint:
    """A checkpoint is an ordinary model file that also records the fit's seed and a fingerprint of its data."""

    def __init__(self, estimator: Any, training: Training) -> None:
        self.estimator, self.path, self.peers = estimator, estimator.checkpoint, training.peers
        self.due, self.stamp = 0.0, {}  # type: float, dict[str, Any]
        self.saved: Model | None = self.peers.together(self._open) if self.path is not None else None

    def _open(self) -> Model | None:
        from .loading import load

        remove_drafts(self.path)
        if not os.path.lexists(self.path):
            return None
        earlier = load(self.path)
        if not isinstance(self.estimator, type(earlier)) or "fingerprint" not in earlier._model.records:
            raise self._refusal(f"it is no checkpoint of a {type(self.estimator).__name__}")
        before, now = earlier._plain_parameters(), self.estimator._plain_parameters()
        for name in before:
            if name not in IRRELEVANT and before[name] != now[name]:
                raise self._refusal(f"it was made with {name}={getattr(earlier, name)!r}")
        return earlier._model

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"cannot resume from {os.fspath(self.path)}: {reason}. Delete it, or choose another checkpoint."
        )

    def seed(self, drawn: int) -> int:
        """The interrupted fit's seed, if there was one."""
        self.stamp["seed"] = int(self.saved.records["seed"]) if self.saved else self.peers.gather(drawn)[0]
        return self.stamp["seed"]

    def check_data(self, training: Training, codes: Codes, held_out: Examples | None = None) -> None:
        if self.path is not None:
            self.stamp["fingerprint"] = _fingerprint(training, codes, held_out)
            if self.saved and self.saved.records["fingerprint"] != self.stamp["fingerprint"]:
                raise self._refusal("it was made from other data")

    def offer(self, snapshot: Callable[[], Model], is_last: bool) -> None:
        """Save the model so far, if it is time to."""
        if self.path is None or not self.peers.gather(is_last or time.monotonic() >= self.due)[0]:
            return
        started, model = time.monotonic(), snapshot()
        model = dataclasses.replace(model, records=model.records | self.stamp)
        self.peers.together(lambda: self.estimator._write(self.path, model) if self.peers.rank == 0 else None)
        self.due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / MOST_SAVING)
