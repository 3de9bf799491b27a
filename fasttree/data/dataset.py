"""`BinnedDataset`: a table that is binned once, for many fits or because its numbers would not fit in memory."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..kernels.binning.edges import MAX_BINS
from ..kernels.binning.layouts import FEATURE
from ..kernels.jit import Array, use_threads
from ..kernels.sparse import CompressedMatrix
from ..lazy import cached_property, need
from ..pickling import reduction, upgraded_dataset
from . import binning
from .archive import PathLike
from .bins_file import BinsFile, Content, scratch_folder, write_bins
from .communicator import LOCAL, Communicator, check_alike
from .derived import Deriving
from .folder import Folder
from .frames import MAX_ROWS, Frame, as_array, collected, from_named_columns, is_empty, named_columns, read_frame
from .layouts import is_binned_sparsely
from .partitions import PartitionedTable, Survey, bin_table, survey_parts
from .records import frame_for
from .schema import Schema, learn_schema
from .sparse import RowChoice, SparseMatrix
from .tables import ALL, MatrixTable, SparseTable, Table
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
    deriving: Deriving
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
        """Bin the chunks. With other processes, each reads its own, and all choose the bins together."""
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
        pooled = survey.schema(True, self.deriving)
        schema, shape = pooled.unpooled(), (sum(sizes), pooled.n_features)
        counts = binning.as_counts(weight, communicator)
        rows = PartitionedTable(
            lambda: (schema.encode(frame) for frame, _ in self._parted()), schema, placement, counts
        )
        is_on_disk = any(communicator.allgather(path is not None))
        file = communicator.run_or_fail_all(
            lambda: BinsFile.create(path, shape) if path is not None and shape[0] else None
        )
        try:
            with use_threads(self.n_jobs, survey.n_stored) as threads:
                is_sparse = is_binned_sparsely((placement.n_rows, schema.n_features), survey.n_stored)
                if survey.fills is not None and is_sparse and not (is_on_disk or schema.derived):
                    binned = rows.bin_sparse(threads, self.max_bins, survey.fills, shape[0])
                else:
                    out = communicator.run_or_fail_all(lambda: file.matrix if file else binning.new_bins(shape))
                    binned = rows.bin_dense(threads, self.max_bins, out)
            content = Content(pooled, binned, target, weight)
            communicator.run_or_fail_all(lambda: file.seal(content) if file else None)
        except BaseException:
            if file:
                file.discard()
            raise
        return content, file


class BinCenters(Table):
    """Bins read as numbers: a bin stands for its centre."""

    def __init__(self, binned: binning.Binned) -> None:
        self.binned = binned
        self.shape = binned.matrix.shape
        self.dtype = np.dtype(np.float64)

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        binned = np.asarray(self.binned.matrix[rows, columns])
        features = self.binned.features[columns]
        values = self.binned.values.take(binned + features["first"], mode="clip")
        values[binned >= features["n_bins"]] = np.nan
        chosen = range(self.shape[1])[columns]
        for j, codes in self.binned.codes.items():
            if j in chosen:
                values[:, chosen.index(j)] = codes[rows]
        return values


def bin_centers(binned: binning.Binned) -> Table:
    matrix = binned.matrix
    if not isinstance(matrix, SparseMatrix):
        return BinCenters(binned)
    if binned.codes:
        return BinCenters(binned.dense())

    def centers(bins: Array, columns: Any) -> Array:
        values = binned.values.take(bins + binned.features["first"][columns], mode="clip")
        return np.where(bins < binned.features["n_bins"][columns], values, np.nan)

    cells = centers(matrix.rows.cells, matrix.rows.indices)
    return SparseTable(SparseMatrix(matrix.rows._replace(cells=cells), centers(matrix.fills, ALL)))


def _check_max_bins(max_bins: Any) -> None:
    if not isinstance(max_bins, int | np.integer) or not 2 <= max_bins <= MAX_BINS:
        raise ValueError(f"max_bins must be an int from 2 to {MAX_BINS}, but is {max_bins!r}")


def _deriving(choice: Any) -> Deriving:
    if isinstance(choice, str) and choice != "auto":
        raise ValueError(f"derived_features must be 'auto', a list of columns or None, but is {choice!r}")
    return choice if isinstance(choice, Deriving) else Deriving(choice)


class BinnedDataset:
    """A table as one byte per cell, or per stored cell if it is sparse.

    Every `fit` and `predict` takes it in place of X, and rows can be indexed.

    Its own `max_bins`, `categorical_features` and `derived_features` hold, not the estimator's.
    `max_bins=None` keeps every value.
    Its bins are chosen before any fit, and so follow no weights but its own. `target` and `weight` are None unless it
    was read with them, and serve every `fit` and `score` that is given none.
    """

    target: Array | None = None
    weight: Array | None = None
    _chunks: Chunks | None = None  # if they can be read again
    _file: BinsFile | None = None
    _file_rows = range(0)  # those of the file that `_binned` is a view of

    def __init__(
        self,
        X: Any,
        *,
        max_bins: int | None = MAX_BINS,
        categorical_features: Any = "auto",
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        if max_bins is not None:
            _check_max_bins(max_bins)
        frame = read_frame(X)
        if (deriving := _deriving(derived_features)).is_on:
            self._schema = Survey.of(frame, categorical_features).schema(max_bins is not None, deriving)
        else:
            self._schema = learn_schema(frame, categorical_features, pools=max_bins is not None)
        schema = self._schema.unpooled()
        with use_threads(n_jobs, frame.shape[0] * frame.shape[1]) as threads:
            self._binned = bin_table(threads, schema.encode(frame), schema, max_bins)
        if isinstance(X, np.ndarray) and np.may_share_memory(self._binned.matrix, X):
            self._binned.matrix = np.array(self._binned.matrix)  # kernels trust the bins, and X may change
        if isinstance(matrix := self._binned.matrix, SparseMatrix):
            self._binned.matrix = SparseMatrix(CompressedMatrix._make(map(np.array, matrix.rows)), matrix.fills)

    @classmethod
    def _of(cls, content: Content, file: BinsFile | None = None) -> Self:
        dataset = cls.__new__(cls)
        dataset._schema, dataset._binned, dataset.target, dataset.weight = content
        dataset._file, dataset._file_rows = file, range(len(dataset))
        return dataset

    @classmethod
    def from_chunks(
        cls,
        chunks: Callable[[], Iterable[Any]] | Iterable[Any],
        *,
        max_bins: int = MAX_BINS,
        categorical_features: Any = "auto",
        derived_features: Any = None,
        path: PathLike | None = None,
        n_jobs: int | None = None,
        target: Any = None,
        weight: Any = None,
    ) -> Self:
        """Bin tables that follow one another, holding one at a time. With `path`, the bins go to that file.

        `target` and `weight` name columns, which the dataset keeps beside its features.
        The chunks are read three times or more, so give a list, or a function that starts the reading afresh.
        """
        _check_max_bins(max_bins)
        if isinstance(chunks, Iterator):
            raise TypeError("chunks are read several times; pass a function that returns the iterator, or a list")
        read = chunks if callable(chunks) else lambda: chunks
        source = Chunks(read, target, weight, max_bins, categorical_features, _deriving(derived_features), n_jobs)
        dataset = cls._of(*source.bin(path))
        dataset._chunks = source if callable(chunks) else None
        return dataset

    @classmethod
    def from_parquet(
        cls,
        path: Any,
        *,
        target: str | None = None,
        weight: str | None = None,
        columns: Iterable[str] | None = None,
        filter: Any = None,
        drop_missing_target: bool = False,
        key_types: Mapping[str, Any] | None = None,
        path_to_bins: PathLike | None = None,
        max_bins: int = MAX_BINS,
        categorical_features: Any = "auto",
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> Self:
        """`from_chunks` on Parquet or Arrow files: a path, a URI, a glob, a list, or a `pyarrow.dataset.Dataset`.

        `columns` names the features. By default they are all columns but the target, the weight and a stored index.
        `filter` is an Arrow expression, or tuples such as `[("month", "<", 7)]`. `key_types` gives the Arrow types of
        the keys in Hive's `key=value` folders.
        """
        folder = Folder(path, key_types)
        features = [x for x in folder.names if x not in folder.index] if columns is None else columns
        features = [features] if isinstance(features, str) else features
        folder.check_columns(names := [x for x in dict.fromkeys([*features, target, weight]) if x is not None])
        folder.check_columns(list(key_types or ()))
        if filter is not None:
            folder.keep(filter)
        if drop_missing_target and target is not None:
            folder.keep(~need("pyarrow.compute", "cli").field(target).is_null(nan_is_null=True))
        options: Any = {"max_bins": max_bins, "categorical_features": categorical_features, "n_jobs": n_jobs}
        options["derived_features"] = derived_features
        return cls.from_chunks(
            lambda: folder.batches(names), path=path_to_bins, target=target, weight=weight, **options
        )

    def save(self, path: PathLike) -> None:
        """Write the bins, the target and the weights to one file, which `load` opens."""
        binned = self._verified_bins()
        if binned.is_exact or isinstance(binned.matrix, SparseMatrix) or not len(self):
            raise ValueError("a BinnedDataset that is sparse, empty or has max_bins=None cannot be saved; pickle it")
        write_bins(path, Content(self._schema, binned, self.target, self.weight))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file from `save`, or the one that bins were written to. The bins are mapped, and stay on disk."""
        return cls._of(*BinsFile.open(path))

    @property
    def shape(self) -> tuple[int, int]:
        return self._binned.matrix.shape[0], self._schema.n_columns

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
        companions = (None if x is None else x[rows] for x in (self.target, self.weight))
        part = self._of(Content(self._schema, self._binned.take(rows), *companions))
        if self._file and isinstance(rows, slice):
            part._file = self._file
            part._file_rows = self._file_rows[rows]
        return part

    def _verified_bins(self) -> binning.Binned:
        if self._file:
            self._file.verify(self._file_rows)
        return self._binned

    def __reduce__(self) -> Any:
        binned = self._verified_bins()
        matrix = binned.matrix
        cells = [*matrix.rows, matrix.fills] if isinstance(matrix, SparseMatrix) else np.asarray(matrix)
        own = {name: np.asarray(x) for name in ("target", "weight") if (x := getattr(self, name)) is not None}
        return reduction(self, vars(binned) | own | {"matrix": cells, "schema": self._schema.state()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_dataset(state, FEATURE)
        self._schema = Schema.from_state(state["schema"])
        self.target, self.weight = state.get("target"), state.get("weight")
        self._binned = binning.Binned(**{x: state[x] for x in state.keys() - {"schema", "target", "weight"}})
        if isinstance(cells := state["matrix"], list):
            self._binned.matrix = SparseMatrix(CompressedMatrix._make(cells[:-1]), cells[-1])

    def __repr__(self) -> str:
        return f"<BinnedDataset of {self.shape[0]:,} rows and {self.shape[1]:,} columns>"

    @cached_property
    def _full_schema(self) -> Schema:
        """The schema with every category that the bins tell apart."""
        return self._schema.unpooled() if self._binned.codes else self._schema


def with_own_target(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """A `BinnedDataset` gives those that are None."""
    if not isinstance(X, BinnedDataset):
        return y, sample_weight
    return X.target if y is None else y, X.weight if sample_weight is None else sample_weight


def encode_input(schema: Schema, X: Any, owner: str) -> Table:
    is_floats = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2
    if is_floats and schema.is_plain and X.shape[1] == schema.n_features and 0 < len(X) <= MAX_ROWS:
        return MatrixTable(X)  # the short way, for serving
    if not isinstance(X, BinnedDataset):
        lists_unused = bool(schema.dialect and schema.dialect.garbled)
        return schema.encode(frame_for(schema, X, lists_unused), owner)
    if not len(X):
        raise ValueError("X has no rows")
    return bin_centers(bins_of(X, schema))


def with_columns(X: BinnedDataset, columns: Array) -> BinnedDataset:
    """Some of the columns, given in ascending order, with the features that are derived from them."""
    binned, features = X._verified_bins(), np.flatnonzero(np.isin(X._schema.sources, columns))
    is_sparse = isinstance(binned.matrix, SparseMatrix)
    binned = dataclasses.replace(
        binned,
        matrix=binned.matrix.select(features) if is_sparse else np.asarray(binned.matrix).take(features, axis=1),
        features=binned.features[features],
        codes={int(features.searchsorted(j)): codes for j, codes in binned.codes.items() if j in features},
    )
    return BinnedDataset._of(Content(X._schema.select(features.tolist()), binned, X.target, X.weight))


def schema_of(X: BinnedDataset, pools: bool) -> Schema:
    """The dataset's schema, with its rare categories under one code or each under its own."""
    return X._schema if pools else X._full_schema


def bins_of(X: BinnedDataset, schema: Schema) -> binning.Binned:
    """The dataset's verified bins, for a model of this schema."""
    own = schema_of(X, schema.pools)
    if own is not schema and not own.is_like(schema):
        raise ValueError("this BinnedDataset has other columns or categories than X had in fit; pass the table itself")
    binned = X._verified_bins()
    return dataclasses.replace(binned, codes={}) if schema.pools and binned.codes else binned


def _describe_bins(X: Any) -> bytes | None:
    if not isinstance(X, BinnedDataset):
        return None
    binned, schema = X._verified_bins(), X._schema
    columns = schema.names, schema.keys, schema.categories, schema.levels, schema.derived
    parts = columns, binned.features.tolist(), type(binned.matrix) is SparseMatrix
    return hashlib.sha256(repr(parts).encode() + binned.values.tobytes() + binned.edges.tobytes()).digest()


def with_common_bins(X: Any, communicator: Communicator) -> Any:
    """Let datasets that processes binned apart read their chunks again, and choose the bins together."""
    if communicator.size == 1:
        return X
    if len(set(communicator.allgather(communicator.run_or_fail_all(lambda: _describe_bins(X))))) == 1:
        return X
    chunks, file = getattr(X, "_chunks", None), getattr(X, "_file", None)
    if not all(communicator.allgather(chunks is not None or X is None)):
        raise ValueError(
            "if one rank passes a BinnedDataset, all must pass rows of the same one, "
            "or each a whole one from from_parquet, or from from_chunks with a function"
        )
    settings = next(filter(None, communicator.allgather(chunks and chunks._replace(read=list))))
    check_alike(communicator, {name: repr(getattr(chunks or settings, name)) for name in Chunks._fields[1:-1]})
    with contextlib.ExitStack() as stack:
        folder = communicator.run_or_fail_all(lambda: file and stack.enter_context(scratch_folder(file.path)))
        return BinnedDataset._of(*(chunks or settings).bin(folder and os.path.join(folder, "bins"), communicator))
