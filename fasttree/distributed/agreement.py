"""From each process's own rows to one schema, one set of bins and one list of classes."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
from typing import Any

import numpy as np

from ..builders.dataset import Dataset
from ..builders.examples import Examples, Target
from ..data import binning
from ..data.bins_file import scratch_folder
from ..data.chunks import Chunks
from ..data.communicator import Communicator
from ..data.dataset import BinnedDataset, bin_centers, with_own_target
from ..data.frames import Frame, is_empty, read_frame
from ..data.parts import Parts, survey_parts
from ..data.schema import Schema
from ..data.sparse import SparseMatrix
from ..data.tables import MatrixTable, SparseTable, Table, join_tables
from ..data.targets import (
    class_factors,
    match_classes,
    read_censored,
    read_classes,
    read_columns,
    read_numbers,
    read_weights,
    split_outputs,
    unite_classes,
)
from ..estimators.boosting.eval_sets import with_offsets_and_queries
from ..estimators.boosting.translation import objective_for
from ..estimators.ensemble import earlier_model
from ..estimators.inputs import Rows, class_weights, read_target
from ..estimators.storage import check_storable_fit
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array, use_threads
from .shards import Shard, filled, number_queries, parts_of, stacked


def check_alike(communicator: Communicator, settings: dict[str, Any]) -> None:
    first, *others = communicator.gather(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if first[name] != theirs.get(name):
                raise ValueError(f"{name} is {first[name]!r} on rank 0 but {theirs.get(name)!r} on rank {rank}")


def _describe_bins(X: Any) -> bytes | None:
    if not isinstance(X, BinnedDataset):
        return None
    binned, schema = X._verified_bins(), X._schema
    parts = schema.names, schema.keys, schema.categories, binned.features.tolist(), type(binned.matrix) is SparseMatrix
    return hashlib.sha256(repr(parts).encode() + binned.values.tobytes() + binned.edges.tobytes()).digest()


def _with_common_bins(X: Any, communicator: Communicator) -> Any:
    """Datasets that were binned apart read their chunks again, and choose the bins together."""
    if len(set(communicator.gather(communicator.together(lambda: _describe_bins(X))))) == 1:
        return X
    chunks, file = getattr(X, "_chunks", None), getattr(X, "_file", None)
    if not all(communicator.gather(chunks is not None or X is None)):
        raise ValueError(
            "if one rank passes a BinnedDataset, all must pass rows of the same one, "
            "or each a whole one from from_parquet, or from from_chunks with a function"
        )
    settings = next(filter(None, communicator.gather(chunks and chunks._replace(read=list))))
    check_alike(communicator, {name: repr(getattr(chunks or settings, name)) for name in Chunks._fields[1:-1]})
    with contextlib.ExitStack() as stack:
        folder = communicator.together(lambda: file and stack.enter_context(scratch_folder(file.path)))
        return BinnedDataset._of(*(chunks or settings).bin(folder and os.path.join(folder, "bins"), communicator))


def _encode(
    estimator: Any,
    frames: dict[int, Frame],
    target: Target,
    schema: Schema | None,
    communicator: Communicator,
) -> tuple[Schema, Table]:
    if estimator.max_bins is None:
        raise ValueError("max_bins=None is not supported across ranks, which agree on at most 255 bins")
    if target.weights is not None and not target.weights.all():
        masks = np.split(target.weights > 0, np.cumsum([frame.shape[0] for frame in frames.values()])[:-1])
        frames = {k: frame._replace(is_counted=mask) for (k, frame), mask in zip(frames.items(), masks, strict=True)}
    survey, _ = survey_parts(frames.items(), estimator.categorical_features, communicator)
    agreed = schema or survey.schema().unpooled()
    tables = communicator.together(lambda: [agreed.encode(frame) for frame in frames.values()])
    for frame in frames.values() if schema else ():
        agreed.warn_of_new_labels(frame)
    return agreed, tables[0] if len(tables) == 1 else join_tables(
        tables or [MatrixTable(np.empty((0, len(agreed.kinds))))]
    )


def bin_together(estimator: Any, dataset: Dataset) -> Dataset:
    """The dataset with the bins that one process would choose."""
    if dataset.whole_binned:
        return dataset
    communicator, (table, target) = dataset.communicator, dataset.whole
    own_fills = table.matrix.fills.astype(np.float64) if isinstance(table, SparseTable) else None
    all_fills, sizes = zip(*communicator.gather((own_fills, table.n_stored)), strict=True)
    tables, counts = [table] if table.shape[0] else [], binning.as_counts(target.weights, communicator)
    parts = Parts(lambda: tables, dataset.schema, dataset.target.placement(communicator), counts)
    max_bins, fills = min(dataset.max_bins or MAX_BINS, MAX_BINS), next((x for x in all_fills if x is not None), None)
    with use_threads(estimator.n_jobs, table.n_stored) as threads:
        binned = parts.bin(threads, max_bins, table.shape[0], fills, sum(sizes))
        if any(communicator.gather(dataset.kept is not None)):  # One process would not see the rows of weight 0.
            kept = [dataset.table] if dataset.n_rows else []
            parts = Parts(lambda: kept, parts.schema, parts.placement, None if counts is None else counts[counts > 0])
            flags = ["has_missing", "is_lossy"]
            binned.features[flags] = parts.bin(threads, max_bins, dataset.n_rows, fills, sum(sizes)).features[flags]
    return dataclasses.replace(dataset, whole_binned=binned)


def _read_target(
    estimator: Any, y: Any, sample_weight: Any, n_rows: int, communicator: Communicator
) -> tuple[Target, Any, Any]:
    """As `read_target` is for one process. Weights are None on all ranks or on none."""
    is_classifier = estimator._estimator_type == "classifier"
    choice = getattr(estimator, "class_weight", None)

    n_columns = max(communicator.gather(communicator.together(lambda: len(split_outputs(y)) if n_rows else 1)))
    is_censored = estimator._estimator_type == "survival"
    is_several, n_outputs = is_censored or (n_columns > 1 and estimator._is_boosted), 1 if is_censored else n_columns

    def read() -> tuple[Any, Array, Array | None]:
        if is_several and n_rows:
            values = read_censored(y, n_rows) if is_censored else read_columns(y, n_rows, n_outputs, "y")
            return (
                read_target(estimator, y, None, n_rows).classes,
                values,
                read_weights(sample_weight, n_rows, may_vanish=True),
            )
        if is_several:
            return None, np.empty((0, n_columns)), None
        if n_rows == 0 and is_empty(y):
            return None, np.empty(0, np.uint16 if is_classifier else np.float64), None
        own, values = read_classes(y, n_rows) if is_classifier else (None, read_numbers(y, n_rows, "y"))
        return own, values, read_weights(sample_weight, n_rows, may_vanish=True)

    own, values, weights = communicator.together(read)
    classes = None
    factors = None
    is_weighted = any(communicator.gather(weights is not None))
    weights = np.ones(n_rows) if weights is None else weights
    if is_several:
        classes = next((theirs for theirs in communicator.gather(own) if theirs), None)
    elif is_classifier:
        classes = unite_classes([theirs for theirs in communicator.gather(own) if theirs is not None])
        values = match_classes(own, len(own), classes, "y").astype(np.uint16)[values] if n_rows else values
        if choices := choice is not None and class_weights(choice, 1):
            totals = communicator.add(np.bincount(values, weights, len(classes)).astype(np.float64))
            factors = class_factors(choices[0], classes, totals)
            is_weighted = True
            weights = weights * factors[values]
    if not any(communicator.gather(bool(weights.any()))):
        raise ValueError("sample_weight is zero in every row of every rank")
    n_classes = len(classes) if isinstance(classes, np.ndarray) else 0
    return Target(values, weights if is_weighted else None, n_classes, n_outputs), classes, factors


def _add_offsets_and_queries(booster: Any, target: Target, rows: Rows, communicator: Communicator) -> Target:
    """Offsets and queries, on all ranks or on none."""
    n_rows, objective = len(target.values), objective_for(booster, target)
    target = communicator.together(lambda: with_offsets_and_queries(target, rows, objective) if n_rows else target)
    have_offsets = set(communicator.gather(target.offsets is not None if n_rows else None)) - {None}
    if len(have_offsets) > 1:
        raise ValueError("if one rank passes base_margin, all that have rows must")
    if objective.needs_queries:
        parts = np.full(n_rows, communicator.rank) if target.parts is None else target.parts
        target = target._replace(queries=number_queries(rows.qid, parts, communicator))
    return target._replace(offsets=np.empty((0, objective.width))) if True in have_offsets and not n_rows else target


def read_shard(estimator: Any, shard: Shard, communicator: Communicator) -> Dataset:
    """It is not binned yet, unless X is."""
    earlier = earlier_model(estimator)
    known = earlier.schema if earlier else None
    own = communicator.together(lambda: filled(shard))
    rows = stacked(own or shard)
    X = _with_common_bins(rows.X, communicator)
    is_binned, needed = isinstance(X, BinnedDataset), (known and known.names) or ()
    frames = communicator.together(lambda: {} if is_binned else {k: read_frame(x.X, needed) for k, x in own.items()})
    sizes = dict.fromkeys(own, len(X)) if is_binned else {k: frame.shape[0] for k, frame in frames.items()}
    if not any(communicator.gather(n_rows := sum(sizes.values()))):
        raise ValueError("X has no rows on any rank")
    target, classes, factors = _read_target(estimator, *with_own_target(X, *rows[1:3]), n_rows, communicator)
    if not all(communicator.gather(shard.keys() == {communicator.rank})):
        target = target._replace(parts=parts_of(sizes))
    if is_binned:
        schema = X._schema if known and known.pools else X._full_schema
        if known and not known.is_like(schema):
            raise ValueError("this BinnedDataset has other columns or categories than X had in fit")
        table = bin_centers(binned := dataclasses.replace(X._binned, codes={}) if schema.pools else X._binned)
    else:
        (schema, table), binned = _encode(estimator, frames, target, known, communicator), None
    check_storable_fit(estimator, schema, classes)
    if estimator._is_boosted:
        target = _add_offsets_and_queries(estimator, target, rows, communicator)
    if known:
        still_empty = known.after_training_on(table).empty if n_rows else known.empty
        schema = dataclasses.replace(known, empty=frozenset.intersection(*communicator.gather(still_empty)))
    max_bins = None if is_binned else MAX_BINS if estimator.max_bins == "auto" else estimator.max_bins
    return Dataset(schema, classes, Examples(table, target), max_bins, binned, factors, communicator)


def join_datasets(dataset: Dataset) -> Dataset:
    """Everyone's rows, as bins."""
    communicator, binned, whole = dataset.communicator, dataset.whole_binned, dataset.whole.target
    join, order = communicator.join, whole.placement(communicator).order()
    assert binned is not None
    codes = {j: join(column.astype(np.float64)) for j, column in binned.codes.items()}
    is_sparse = isinstance(binned.matrix, SparseMatrix)
    matrix = SparseMatrix.stack(communicator.gather(binned.matrix)) if is_sparse else join(binned.matrix)
    binned = binning.Binned(matrix, binned.features, binned.values, binned.edges, codes=codes).take(order)
    arrays: Any = {name: join(x)[order] for name, x in whole._asdict().items() if isinstance(x, np.ndarray)}
    examples = Examples(bin_centers(binned), whole._replace(**arrays | {"parts": None}))
    return Dataset(dataset.schema, dataset.classes, examples, None, binned, None, communicator)
