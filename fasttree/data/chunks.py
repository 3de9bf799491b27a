"""Binning a table that is read in chunks, several times over, with its target and weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..kernels.jit import Array, use_threads
from . import binning
from .archive import PathLike
from .bins_file import BinsFile, Content
from .communicator import LOCAL, Communicator
from .frames import Frame, as_array, collected, from_named_columns, is_empty, named_columns, read_frame
from .layouts import is_binned_sparsely
from .parts import PartitionedTable, survey_parts
from .targets import read_weights


def _as_vector(column: Any, name: str) -> Array:
    """Equal labels are one object, so that a row takes eight bytes. It is a copy, and so keeps no chunk alive."""
    array = as_array(column, name)
    return np.fromiter(map({}.setdefault, array, array), object, len(array)) if array.dtype == object else array.copy()


class Chunks(NamedTuple):
    """The arguments of `BinnedDataset.from_chunks`."""

    read: Callable[[], Iterable[Any]]
    target: Any
    weight: Any
    max_bins: int
    categorical_features: Any
    n_jobs: int | None

    def _parted(self) -> Iterator[tuple[Frame, list[Any]]]:
        """Each chunk's features, and its target and weights."""
        wanted = {"target": self.target, "weight": self.weight}
        for chunk in (chunk for chunk in map(collected, self.read()) if not is_empty(chunk)):
            if self.target is None and self.weight is None:
                yield read_frame(chunk), [None, None]
                continue
            columns = named_columns(chunk) or []
            for flag, name in wanted.items():
                if name is not None and name not in dict(columns):
                    raise ValueError(f"{flag}={name!r} is none of the columns, which are {[*dict(columns)][:30]}")
            features = [(name, x) for name, x in columns if name not in wanted.values()]
            yield from_named_columns(chunk, features), [*map(dict(columns).get, wanted.values())]

    def bin(self, path: PathLike | None, communicator: Communicator = LOCAL) -> tuple[Content, BinsFile | None]:
        """With other processes, each reads its own chunks, and all choose the bins together."""
        targets, weights, sizes = [], list[Any](), list[int]()

        def first_reading() -> Iterator[tuple[int, Frame]]:
            for frame, (target, weight) in self._parted():
                if target is not None:
                    targets.append(_as_vector(target, f"column {self.target!r}"))
                if weight is not None:
                    title = f"column {self.weight!r}, in the chunk from row {sum(sizes)},"
                    weights.append(read_weights(_as_vector(weight, title), frame.shape[0], title, may_vanish=True))
                    frame = frame._replace(is_counted=None if weights[-1].all() else weights[-1] > 0)
                sizes.append(frame.shape[0])
                yield communicator.rank, frame

        survey, placement = survey_parts(first_reading(), self.categorical_features, communicator)
        target = np.concatenate(targets) if targets else None
        weight = None if self.weight is None else np.concatenate([np.empty(0), *weights])
        targets.clear()
        weights.clear()
        pooled = survey.schema(pools=True)
        schema, shape = pooled.unpooled(), (sum(sizes), pooled.n_features)
        counts = binning.as_counts(weight, communicator)
        rows = PartitionedTable(
            lambda: (schema.encode(frame) for frame, _ in self._parted()), schema, placement, counts
        )
        is_on_disk = any(communicator.gather(path is not None))
        file = communicator.together(lambda: BinsFile.create(path, shape) if path is not None and shape[0] else None)
        try:
            with use_threads(self.n_jobs, survey.n_stored) as threads:
                is_sparse = is_binned_sparsely((placement.n_rows, schema.n_features), survey.n_stored)
                if survey.fills is not None and is_sparse and not is_on_disk:
                    binned = rows.bin_sparse(threads, self.max_bins, survey.fills, shape[0])
                else:
                    out = communicator.together(lambda: file.matrix if file else binning.new_bins(shape))
                    binned = rows.bin_dense(threads, self.max_bins, out)
            content = Content(pooled, binned, target, weight)
            communicator.together(lambda: file.seal(content) if file else None)
        except BaseException:
            if file:
                file.discard()
            raise
        return content, file
