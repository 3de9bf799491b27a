"""From each process's own rows to one schema, one set of bins and one list of classes."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any, TypeAlias

import numpy as np

from ..builders.plans import Examples, Target
from ..builders.selection import hold_out
from ..data import binning
from ..data.dataset import BinnedDataset, CodedTable, is_empty
from ..data.frames import read_frame
from ..data.parts import Parts, Survey, merge_surveys
from ..data.peers import Peers
from ..data.schema import Schema
from ..data.tables import ALL, MatrixTable, Table
from ..data.targets import class_factors, match_classes, read_classes, read_numbers, read_weights, unite_classes
from ..estimators.training import Training
from ..kernels.binning import MAX_BINS
from ..kernels.compiler import Array
from ..kernels.parallel import gather_team

Shard: TypeAlias = tuple[Any, Any, Any]  # X, y and the weights


def check_alike(peers: Peers, settings: dict[str, Any]) -> None:
    first, *others = peers.gather(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if first[name] != theirs.get(name):
                raise ValueError(f"{name} is {first[name]!r} on rank 0 but {theirs.get(name)!r} on rank {rank}")


def _check_same_bins(X: Any, peers: Peers) -> None:
    codes = peers.together(lambda: X._verified_codes() if isinstance(X, BinnedDataset) else None)
    parts = codes and [
        X._schema.names,
        X._schema.keys,
        X._schema.categories,
        codes.features.tolist(),
        codes.values.tolist(),
        codes.edges.tolist(),
    ]
    if len(set(peers.gather(hashlib.sha256(repr(parts).encode()).digest()))) > 1:
        raise ValueError("if one rank passes a BinnedDataset, all must pass rows of the same one")


def _bin(estimator: Any, X: Any, schema: Schema | None, peers: Peers) -> tuple[Schema, Table, binning.Codes]:
    _check_same_bins(X, peers)
    if isinstance(X, BinnedDataset):
        if schema and not schema.is_like(X._schema):
            raise ValueError("this BinnedDataset has other columns or categories than X had in fit")
        return X._schema, CodedTable(X._codes), X._codes
    if estimator.max_bins is None:
        raise ValueError("max_bins=None is not supported across ranks, which agree on at most 255 bins")
    frames = peers.together(lambda: [] if is_empty(X) else [read_frame(X, (schema and schema.names) or ())])
    own = peers.together(lambda: [Survey.of(frame, estimator.categorical_features) for frame in frames])
    surveys = peers.gather(own)
    sizes = [sum(survey.n_rows for survey in theirs) for theirs in surveys]
    agreed = schema or merge_surveys(survey for theirs in surveys for survey in theirs).schema()
    tables = peers.together(lambda: [agreed.encode(frame) for frame in frames])
    parts = Parts(lambda: tables, agreed, sum(sizes[: peers.rank]), sum(sizes), peers)
    out = np.empty((sizes[peers.rank], agreed.n_features), np.uint8)
    with gather_team(estimator.n_jobs, out.size) as team:
        codes = parts.bin(team, MAX_BINS if estimator.max_bins == "auto" else estimator.max_bins, out)
    return agreed, tables[0] if tables else CodedTable(codes), codes


def _read_target(estimator: Any, y: Any, sample_weight: Any, n_rows: int, peers: Peers) -> tuple[Target, Any, Any]:
    """As an estimator's own method of this name. Weights are None on all ranks or on none."""
    is_classifier, choice = estimator._estimator_type == "classifier", getattr(estimator, "class_weight", None)

    def read() -> tuple[Any, Array, Array | None]:
        if n_rows == 0 and is_empty(y):
            return None, np.empty(0, np.uint16 if is_classifier else np.float64), None
        own, values = read_classes(y, n_rows) if is_classifier else (None, read_numbers(y, n_rows, "y"))
        return own, values, read_weights(sample_weight, n_rows, may_vanish=True)

    (own, values, weights), classes, factors = peers.together(read), None, None
    is_weighted, weights = any(peers.gather(weights is not None)), np.ones(n_rows) if weights is None else weights
    if is_classifier:
        classes = unite_classes([theirs for theirs in peers.gather(own) if theirs is not None])
        values = match_classes(own, len(own), classes, "y").astype(np.uint16)[values] if n_rows else values
        if choices := choice is not None and estimator._class_weights(1):
            totals = peers.add(np.bincount(values, weights, len(classes)).astype(np.float64))
            factors = class_factors(choices[0], classes, totals)
            is_weighted, weights = True, weights * factors[values]
    if not any(peers.gather(bool(weights.any()))):
        raise ValueError("sample_weight is zero in every row of every rank")
    return Target(values, weights if is_weighted else None, 0 if classes is None else len(classes)), classes, factors


def read_shard(estimator: Any, shard: Shard, peers: Peers) -> Training:
    (X, y, sample_weight), earlier = shard, estimator._earlier_model()
    schema, table, codes = _bin(estimator, X, earlier and earlier.schema, peers)
    if not any(peers.gather(table.shape[0])):
        raise ValueError("X has no rows on any rank")
    target, classes, factors = _read_target(estimator, y, sample_weight, table.shape[0], peers)
    estimator._check_storable(schema, classes)
    if earlier:
        still_empty = frozenset.intersection(*peers.gather(earlier.schema.after_training_on(table).empty))
        schema = dataclasses.replace(earlier.schema, empty=still_empty)
    return Training(schema, classes, None, table, target, codes, factors, peers)


def join_training(training: Training) -> Training:
    """Everyone's rows, as bins."""
    join, codes, (values, weights, n_classes, _) = training.peers.join, training.whole_codes, training.whole_target
    assert codes is not None
    codes = binning.Codes(join(codes.matrix), codes.features, codes.values, codes.edges)
    target = Target(join(values), None if weights is None else join(weights), n_classes)
    return Training(training.schema, training.classes, None, CodedTable(codes), target, codes, None, training.peers)


def share_validation(training: Training, given: Shard, share: float | None, seed: int) -> tuple[Training, Any]:
    """Every rank watches all held-out rows: those given, or else that share of each rank's own."""
    peers = training.peers
    own = peers.together(lambda: None if is_empty(given[0]) else training.read_validation(*given))
    if not any(peers.gather(own is not None)):
        if share is None:
            return training, None
        if 0.5 <= share * training.n_rows < training.n_rows - 0.5:
            kept, held = hold_out(training.target, share, seed)
            training, own = training.take(kept), training.examples.take(held)
    parts = [part for part in peers.gather(own and _as_arrays(own)) if part]
    if not parts:
        raise ValueError(f"validation_fraction={share} leaves no rank any rows to test on")
    cells, values, weights = map(np.concatenate, zip(*parts, strict=True))
    return training, Examples(MatrixTable(cells), Target(values, weights, training.target.n_classes))


def _as_arrays(examples: Examples) -> tuple[Array, Array, Array]:
    values, weights, *_ = examples.target
    return examples.table.cells(ALL), values, np.ones(len(values)) if weights is None else weights
