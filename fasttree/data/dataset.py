"""`BinnedDataset`: a table that is binned once, for many fits or because its numbers would not fit in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from ..kernels.binning import MAX_BINS
from ..kernels.compiler import Array
from ..kernels.parallel import gather_team
from . import binning
from .bins_file import BinsFile
from .frames import MAX_ROWS, Frame, read_frame
from .parts import Parts, Survey, merge_surveys
from .peers import SOLO
from .schema import Schema, learn_schema
from .tables import ALL, Rows, Table


class CodedTable(Table):
    """Codes read as numbers: a bin stands for its centre."""

    def __init__(self, codes: binning.Codes) -> None:
        self.codes, self.shape, self.dtype = codes, codes.matrix.shape, np.dtype(np.float64)

    def cells(self, rows: Rows, columns: slice = ALL) -> Array:
        codes, features = np.asarray(self.codes.matrix[rows, columns]), self.codes.features[columns]
        values = self.codes.values.take(codes + features["first"], mode="clip")
        values[codes >= features["n_codes"]] = np.nan
        return values


def _check_max_bins(max_bins: Any) -> None:
    if not isinstance(max_bins, int | np.integer) or not 2 <= max_bins <= MAX_BINS:
        raise ValueError(f"max_bins must be an int from 2 to {MAX_BINS}, but is {max_bins!r}")


class BinnedDataset:
    """A table as one byte per cell. Every `fit` and `predict` takes it in place of X, and rows can be indexed.

    Its own `max_bins` and `categorical_features` hold, not the estimator's. `max_bins=None` keeps every value.
    """

    _file: BinsFile | None = None
    _file_rows = range(0)  # those of the file that `_codes` is a view of

    def __init__(
        self, X: Any, *, max_bins: int | None = MAX_BINS, categorical_features: Any = "auto", n_jobs: int | None = None
    ) -> None:
        if max_bins is not None:
            _check_max_bins(max_bins)
        frame = read_frame(X)
        self._schema = learn_schema(frame, categorical_features, pools=max_bins is not None)
        with gather_team(n_jobs, frame.shape[0] * frame.shape[1]) as team:
            self._codes = binning.encode(team, self._schema.encode(frame), self._schema, max_bins)
        if isinstance(X, np.ndarray) and np.may_share_memory(self._codes.matrix, X):
            self._codes.matrix = np.array(self._codes.matrix)  # kernels trust the codes, and X may change

    @classmethod
    def _of(cls, schema: Schema, codes: binning.Codes) -> Self:
        dataset = cls.__new__(cls)
        dataset._schema, dataset._codes = schema, codes
        return dataset

    @classmethod
    def from_chunks(
        cls,
        chunks: Callable[[], Iterable[Any]] | Iterable[Any],
        *,
        max_bins: int = MAX_BINS,
        categorical_features: Any = "auto",
        path: str | os.PathLike[str] | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Bin tables that follow one another, holding one at a time. With `path`, the bins go to that new file.

        The chunks are read three times or more, so give a list, or a function that starts the reading afresh.
        """
        _check_max_bins(max_bins)
        if isinstance(chunks, Iterator):
            raise TypeError("chunks are read several times; pass a function that returns the iterator, or a list")

        def frames() -> Iterator[Frame]:
            return (read_frame(chunk) for chunk in (chunks() if callable(chunks) else chunks) if not is_empty(chunk))

        def surveys() -> Iterator[Survey]:
            n_rows = 0
            for frame in frames():
                if (n_rows := n_rows + frame.shape[0]) > MAX_ROWS:
                    raise ValueError(f"the chunks have more than the limit of {MAX_ROWS:,} rows")
                yield Survey.of(frame, categorical_features)

        survey = merge_surveys(surveys())
        schema = survey.schema()
        parts, shape = (
            Parts(lambda: map(schema.encode, frames()), schema, 0, survey.n_rows, SOLO),
            (survey.n_rows, schema.n_features),
        )
        file = None if path is None else BinsFile(path, shape)
        out = np.empty(shape, np.uint8) if file is None else file.matrix
        try:
            with gather_team(n_jobs, out.size) as team:
                dataset = cls._of(schema, parts.bin(team, max_bins, out))
            if file:
                file.seal()
                dataset._file, dataset._file_rows = file, range(len(out))
            return dataset
        except BaseException:
            if path is not None:
                os.unlink(path)
            raise

    @property
    def shape(self) -> tuple[int, int]:
        return self._codes.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        """Some rows, by a slice, indices or a mask. They keep the whole table's bins."""
        if isinstance(rows, tuple) and len(rows) == 2 and (rows[1] is Ellipsis or rows[1] == ALL):
            rows = rows[0]
        if not isinstance(rows, slice) and (isinstance(rows, tuple) or np.ndim(rows) != 1):
            raise IndexError("a BinnedDataset is indexed by a slice, a list or a mask of rows")
        if self._file and not isinstance(rows, slice):
            span = self._file_rows
            self._file.verify(np.arange(span.start, span.stop, span.step)[rows])
        part = self._of(self._schema, self._codes.take(rows))
        if self._file and isinstance(rows, slice):
            part._file, part._file_rows = self._file, self._file_rows[rows]
        return part

    def _verified_codes(self) -> binning.Codes:
        if self._file:
            self._file.verify(self._file_rows)
        return self._codes

    def __getstate__(self) -> dict[str, Any]:
        return {"_schema": self._schema, "_codes": self._verified_codes()}

    def __repr__(self) -> str:
        return f"<BinnedDataset of {self.shape[0]:,} rows and {self.shape[1]:,} columns>"

    def _table(self) -> Table:
        if not len(self):
            raise ValueError("X has no rows")
        return CodedTable(self._verified_codes())


def is_empty(X: Any) -> bool:
    return X is None or (X.shape[0] if hasattr(X, "shape") else len(X)) == 0


def encode_input(schema: Schema, X: Any, owner: str) -> Table:
    if not isinstance(X, BinnedDataset):
        return schema.encode(read_frame(X, schema.names or ()), owner)
    if X._schema is not schema and not X._schema.is_like(schema):
        raise ValueError("this BinnedDataset has other columns or categories than X had in fit; pass the table itself")
    return X._table()
