"""Saving an ensemble while it grows, and resuming from that file."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ..data.archive import to_plain
from ..data.binning import Binned
from ..data.communicator import LOCAL, Communicator
from ..data.schema import pack_schema
from ..data.sparse import SparseMatrix
from ..kernels.jit import Array
from ..model.fitted import Model
from .dataset import Dataset
from .examples import Examples, Target

# Saves are this many seconds apart at least, and take at most this share of the time.
LEAST_INTERVAL = 0.25
MOST_SAVING = 0.1
HASHED_ROWS = 1 << 16  # at a time, as the bins may be in either memory order, or on disk


def _target_arrays(target: Target) -> list[Array | None]:
    return [target.values, target.weights, target.offsets, target.queries]


def _cell_arrays(matrix: Any) -> list[Any]:
    return [*matrix.rows, matrix.fills] if isinstance(matrix, SparseMatrix) else [matrix]


def _mix(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)


def _as_words(cells: Array) -> Array:
    if cells.dtype.kind != "f":
        return cells.astype(np.uint64)
    return _mix(np.where(cells == cells, cells + 0.0, np.nan).astype(np.float64).view(np.uint64))


def _hash_rows(matrix: Any, numbers: Array) -> int:
    """A sum over the rows, which are known by their `numbers`. It is the same for a dense and a sparse matrix."""
    n_columns, total = math.prod(matrix.shape[1:]), 0
    factors = np.random.PCG64(0).random_raw(n_columns) | np.uint64(1)
    step = HASHED_ROWS if isinstance(matrix, SparseMatrix) else 1 + HASHED_ROWS // n_columns
    for first in range(0, len(numbers), step):
        block, own = matrix[first : first + step], numbers[first : first + step].astype(np.uint64)
        if isinstance(block, SparseMatrix):
            (starts, columns, cells), fills = block.rows, _as_words(block.fills)
            terms = (_as_words(cells) - fills[columns]) * factors[columns]
            sums = np.diff(np.append(np.uint64(0), terms.cumsum())[starts]) + fills[None] @ factors
        else:
            sums = _as_words(np.asarray(block).reshape(len(own), n_columns)) @ factors
        total += int(_mix(sums + _mix(own + np.uint64(1))).sum())
    return total


def _fingerprint(dataset: Dataset, binned: Binned, held_out: Sequence[Examples]) -> str:
    """A digest of the data that does not depend on how the rows are divided among processes."""
    numbers = dataset.target.placement(dataset.communicator).numbers()
    arrays = [binned.matrix, *binned.codes.values(), *_target_arrays(dataset.target)]
    own = [0 if array is None else _hash_rows(array, numbers) for array in arrays]
    sums = [sum(column) % 2**64 for column in zip(*dataset.communicator.allgather(own), strict=True)]
    for table, target in held_out:
        arrays = [getattr(table.in_memory(), "matrix", None), *_target_arrays(target)]
        sums += [0 if array is None else _hash_rows(array, np.arange(table.shape[0])) for array in arrays]
    digest = hashlib.sha256(json.dumps([pack_schema(dataset.schema), to_plain(dataset.classes), sums]).encode())
    digest.update((np.append(binned.values, binned.edges) + 0.0).data)  # A sort may put 0 or -0 first.
    return f"rows:{digest.hexdigest()}"


def _digest(dataset: Dataset, binned: Binned, target: Target, held_out: Sequence[Examples]) -> str:
    schema = {name: x for name, x in pack_schema(dataset.schema).items() if name not in ("derived", "zones")}
    digest = hashlib.sha256(json.dumps([schema, to_plain(dataset.classes)]).encode())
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


def _fingerprint_by_parts(dataset: Dataset, binned: Binned, held_out: Sequence[Examples]) -> str:
    """The fingerprint in checkpoints up to format 4."""
    if (parts := dataset.target.parts) is None:
        own = {dataset.communicator.rank: _digest(dataset, binned, dataset.whole.target, held_out)}
    else:
        spans: Any = {k: slice(*np.searchsorted(parts, [k, k + 1])) for k in np.unique(parts).tolist()}
        own = {k: _digest(dataset, binned.take(x), dataset.target.take(x), held_out) for k, x in spans.items()}
    every = sorted(part for theirs in dataset.communicator.allgather(own) for part in theirs.items())
    return "".join(dict.fromkeys(digest for _, digest in every))


class Storage(Protocol):
    """Where a checkpoint is kept."""

    def read(self) -> Model | None:
        """The model so far, if there is one."""

    def write(self, model: Model) -> None: ...

    def refusal(self, reason: str) -> ValueError:
        """The error for a model that this fit cannot resume."""


class Checkpoint:
    """A checkpoint is an ordinary model that also records the fit's seed and a fingerprint of its data.

    Only the first process reads and writes it. `saved` is the model that it held, and `seed` that of the fit.
    """

    def __init__(self, storage: Storage | None, seed: int, communicator: Communicator = LOCAL) -> None:
        self.storage = storage
        self.communicator = communicator
        self.due = 0.0
        self.fingerprint = ""
        self.loss: list[float] | None = None
        is_first = communicator.rank == 0
        self.saved: Model | None = communicator.allgather(
            communicator.run_or_fail_all(lambda: storage.read() if storage and is_first else None)
        )[0]
        self.seed = int(self.saved.records["seed"]) if self.saved else seed

    def check_data(self, dataset: Dataset, held_out: Sequence[Examples] = ()) -> None:
        """Refuse to resume on other data. The dataset is binned."""
        assert dataset.binned is not None
        if self.storage:
            self.fingerprint = _fingerprint(dataset, dataset.binned, held_out)
            before = self.saved.records.get("fingerprint", self.fingerprint) if self.saved else self.fingerprint
            is_older = not before.startswith("rows:")
            if before != (_fingerprint_by_parts(dataset, dataset.binned, held_out) if is_older else self.fingerprint):
                raise self.storage.refusal("it was made from other data")

    def check_functions(self, loss: list[float] | None, metric_names: list[str]) -> None:
        """Refuse a booster of another loss or other metrics. The saved parameters do not describe functions."""
        self.loss = loss
        if not (self.storage and self.saved):
            return
        records = self.saved.records
        was_custom, before = bool(np.isnan(records["train_loss"][-1])), records.get("loss_fingerprint", [])
        is_other = bool(before and loss) and not np.allclose(before, loss or [], rtol=1e-9, atol=0)
        if is_other or was_custom != (loss is not None):
            raise self.storage.refusal("it was made with another loss")
        if any([*saved] != metric_names for saved in records.get("evals_result", {}).values()):
            raise self.storage.refusal("it was made with another eval_metric")

    def finished_model(self) -> Model | None:
        """The saved model, if its fit ran to the end."""
        if not (self.saved and self.saved.records.get("is_finished")):
            return None
        records = {
            name: x
            for name, x in self.saved.records.items()
            if name not in ("fingerprint", "is_finished", "loss_fingerprint")
        }
        return dataclasses.replace(self.saved, records=records)

    def offer(self, snapshot: Callable[[], Model]) -> None:
        """Save the model so far, if it is time to. `snapshot` gives that model also when it is called later."""
        if self.storage and self.communicator.allgather(time.monotonic() >= self.due)[0]:
            started = time.monotonic()
            self._save(snapshot(), is_finished=False)
            self.due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / MOST_SAVING)

    def finish(self, model: Model) -> None:
        """Save the fitted model itself."""
        if self.storage:
            self._save(model, is_finished=True)

    def _save(self, model: Model, is_finished: bool) -> None:
        stamp = {"seed": self.seed, "fingerprint": self.fingerprint, "is_finished": is_finished}
        stamp |= {"loss_fingerprint": self.loss} if self.loss else {}
        model = dataclasses.replace(model, records=model.records | stamp)
        storage = self.storage if self.communicator.rank == 0 else None
        self.communicator.run_or_fail_all(lambda: storage.write(model) if storage else None)
