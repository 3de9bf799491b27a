"""From each process's own rows to one schema, one set of bins and one list of classes."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np

from ..builders.dataset import Dataset
from ..builders.examples import Examples, Target
from ..data import binning
from ..data.communicator import Communicator
from ..data.dataset import BinnedDataset, bin_centers, is_empty
from ..data.frames import Frame, read_frame
from ..data.parts import Parts, Survey, merge_surveys
from ..data.schema import Schema
from ..data.sparse import SparseMatrix
from ..data.tables import Table, join_tables
from ..data.targets import (
    class_factors,
    match_classes,
    read_classes,
    read_columns,
    read_ids,
    read_numbers,
    read_weights,
    split_outputs,
    unite_classes,
)
from ..estimators.boosting.eval_sets import read_eval_set, with_offsets_and_queries
from ..estimators.boosting.fitting import held_out_share
from ..estimators.boosting.translation import objective_for
from ..estimators.ensemble import earlier_model
from ..estimators.inputs import Rows, class_weights, read_target
from ..estimators.storage import check_storable_fit
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array, use_threads


def check_alike(communicator: Communicator, settings: dict[str, Any]) -> None:
    first, *others = communicator.gather(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if first[name] != theirs.get(name):
                raise ValueError(f"{name} is {first[name]!r} on rank 0 but {theirs.get(name)!r} on rank {rank}")


def _check_same_bins(X: Any, communicator: Communicator) -> None:
    binned = communicator.together(lambda: X._verified_bins() if isinstance(X, BinnedDataset) else None)
    parts = binned and [
        X._schema.names,
        X._schema.keys,
        X._schema.categories,
        binned.features.tolist(),
        hashlib.sha256(binned.values.tobytes() + binned.edges.tobytes()).hexdigest(),
        type(binned.matrix) is SparseMatrix,
    ]
    if len(set(communicator.gather(hashlib.sha256(repr(parts).encode()).digest()))) > 1:
        raise ValueError("if one rank passes a BinnedDataset, all must pass rows of the same one")


def _bin(
    estimator: Any,
    X: Any,
    frames: list[Frame],
    weights: Array | None,
    schema: Schema | None,
    communicator: Communicator,
) -> tuple[Schema, Table, binning.Binned]:
    """`frames` holds X as it was read, unless that is binned or empty."""
    if isinstance(X, BinnedDataset):
        own = X._schema if schema and schema.pools else X._full_schema
        if schema and not schema.is_like(own):
            raise ValueError("this BinnedDataset has other columns or categories than X had in fit")
        binned = dataclasses.replace(X._binned, codes={}) if own.pools else X._binned
        return own, bin_centers(binned), binned
    if estimator.max_bins is None:
        raise ValueError("max_bins=None is not supported across ranks, which agree on at most 255 bins")
    n_own = n_counted = sum(frame.shape[0] for frame in frames)
    if weights is not None and (n_counted := int(np.count_nonzero(weights))) < n_own:
        frames = [frame._replace(is_counted=weights > 0) for frame in frames]
    surveys = communicator.gather(
        communicator.together(lambda: [Survey.of(frame, estimator.categorical_features) for frame in frames])
    )
    sizes, counts = communicator.gather(n_counted), binning.as_counts(weights, communicator)
    whole = merge_surveys(survey for theirs in surveys for survey in theirs)
    agreed = schema or whole.schema().unpooled()
    tables = communicator.together(lambda: [agreed.encode(frame) for frame in frames])
    for frame in frames if schema else ():
        agreed.warn_of_new_labels(frame)
    parts = Parts(lambda: tables, agreed, sum(sizes[: communicator.rank]), sum(sizes), communicator, counts)
    max_bins = MAX_BINS if estimator.max_bins == "auto" else min(estimator.max_bins, MAX_BINS)
    with use_threads(estimator.n_jobs, sum(table.n_stored for table in tables)) as threads:
        binned = parts.bin(threads, max_bins, whole, n_own)
    return agreed, tables[0] if tables else bin_centers(binned), binned


def _read_target(
    estimator: Any, y: Any, sample_weight: Any, n_rows: int, communicator: Communicator
) -> tuple[Target, Any, Any]:
    """As `read_target` is for one process. Weights are None on all ranks or on none."""
    is_classifier = estimator._estimator_type == "classifier"
    choice = getattr(estimator, "class_weight", None)

    n_outputs = max(communicator.gather(communicator.together(lambda: len(split_outputs(y)) if n_rows else 1)))
    is_several = n_outputs > 1 and estimator._is_boosted

    def read() -> tuple[Any, Array, Array | None]:
        if is_several and n_rows:
            values = read_columns(y, n_rows, n_outputs, "y")
            return (
                read_target(estimator, y, None, n_rows).classes,
                values,
                read_weights(sample_weight, n_rows, may_vanish=True),
            )
        if is_several:
            return None, np.empty((0, n_outputs)), None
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


def _check_whole_queries(rows: Rows | None, n_rows: int, communicator: Communicator) -> None:
    owners: dict[Any, int] = {}
    own = read_ids(rows.qid, n_rows, "qid")[0] if rows and n_rows else []
    for rank, ids in enumerate(communicator.gather(own)):
        for query in ids:
            if owners.setdefault(query, rank) != rank:
                raise ValueError(
                    f"the query {query!r} has rows on the ranks {owners[query]} and {rank}; keep it on one"
                )


def _add_offsets_and_queries(booster: Any, target: Target, rows: Rows, communicator: Communicator) -> Target:
    """Offsets and queries, on all ranks or on none."""
    n_rows, objective = len(target.values), objective_for(booster, target)
    target = communicator.together(lambda: with_offsets_and_queries(target, rows, objective) if n_rows else target)
    have_offsets = set(communicator.gather(target.offsets is not None if n_rows else None)) - {None}
    if len(have_offsets) > 1:
        raise ValueError("if one rank passes base_margin, all that have rows must")
    if objective.needs_queries:
        _check_whole_queries(rows, n_rows, communicator)
    if n_rows:
        return target
    offsets = np.empty((0, objective.width)) if True in have_offsets else None
    return target._replace(offsets=offsets, queries=np.empty(0, np.int64) if objective.needs_queries else None)


def read_shard(estimator: Any, rows: Rows, communicator: Communicator) -> Dataset:
    X, y, sample_weight, *_ = rows
    earlier = earlier_model(estimator)
    known = earlier.schema if earlier else None
    _check_same_bins(X, communicator)
    is_binned = isinstance(X, BinnedDataset)
    frames = communicator.together(
        lambda: [] if is_binned or is_empty(X) else [read_frame(X, (known and known.names) or ())]
    )
    n_rows = len(X) if is_binned else sum(frame.shape[0] for frame in frames)
    if not any(communicator.gather(n_rows)):
        raise ValueError("X has no rows on any rank")
    target, classes, factors = _read_target(estimator, y, sample_weight, n_rows, communicator)
    schema, table, binned = _bin(estimator, X, frames, target.weights, known, communicator)
    check_storable_fit(estimator, schema, classes)
    if estimator._is_boosted:
        target = _add_offsets_and_queries(estimator, target, rows, communicator)
    if earlier:
        still_empty = frozenset.intersection(*communicator.gather(earlier.schema.after_training_on(table).empty))
        schema = dataclasses.replace(earlier.schema, empty=still_empty)
    max_bins = None if is_binned or estimator.max_bins == "auto" else estimator.max_bins
    return Dataset(schema, classes, Examples(table, target), max_bins, binned, factors, communicator)


def join_datasets(dataset: Dataset) -> Dataset:
    """Everyone's rows, as bins."""
    join = dataset.communicator.join
    binned = dataset.whole_binned
    values, weights, n_classes, *_ = dataset.whole.target
    assert binned is not None
    codes = {j: join(column.astype(np.float64)) for j, column in binned.codes.items()}
    is_sparse = isinstance(binned.matrix, SparseMatrix)
    matrix = SparseMatrix.stack(dataset.communicator.gather(binned.matrix)) if is_sparse else join(binned.matrix)
    binned = binning.Binned(matrix, binned.features, binned.values, binned.edges, codes=codes)
    target = Target(join(values), None if weights is None else join(weights), n_classes)
    return Dataset(
        dataset.schema, dataset.classes, Examples(bin_centers(binned), target), None, binned, None, dataset.communicator
    )


def share_validation(
    booster: Any, dataset: Dataset, eval_sets: list[Rows], seed: int
) -> tuple[Dataset, list[Examples]]:
    """Every rank watches all held-out rows: those given, or else a share of each rank's own."""
    communicator = dataset.communicator
    objective = objective_for(booster, dataset.target)
    held_out = []
    for k in range(max(communicator.gather(len(eval_sets)))):
        rows = eval_sets[k] if k < len(eval_sets) and not is_empty(eval_sets[k].X) else None
        own = communicator.together(lambda rows=rows: rows and read_eval_set(dataset, rows, objective))  # type: ignore[misc]
        if objective.needs_queries:
            _check_whole_queries(rows, own.table.shape[0] if own else 0, communicator)
        held_out += _join_examples(own, communicator)
    share = held_out_share(booster)
    if held_out or share is None:
        return dataset, held_out
    own, queries = None, dataset.target.queries
    n_units = dataset.n_rows if queries is None else len(np.unique(queries))
    if 0.5 <= share * n_units < n_units - 0.5:
        dataset, own = dataset.hold_out(share, seed)
    if not (held_out := _join_examples(own, communicator)):
        raise ValueError(f"validation_fraction={share} leaves no rank any rows to test on")
    return dataset, held_out


def _join_examples(own: Examples | None, communicator: Communicator) -> list[Examples]:
    """Everyone's rows as one set, or no set if there are none."""
    if own:
        weights, queries = own.target.weights, own.target.queries
        target = own.target._replace(
            weights=np.ones(own.table.shape[0]) if weights is None else weights,
            queries=None if queries is None else queries * communicator.size + communicator.rank,
        )
    parts = [part for part in communicator.gather(own and (own.table.in_memory(), target)) if part]
    if not parts:
        return []
    tables, targets = zip(*parts, strict=True)
    fields = (np.concatenate(x) if isinstance(x[0], np.ndarray) else x[0] for x in zip(*targets, strict=True))
    return [Examples(join_tables(list(tables)), Target._make(fields))]
