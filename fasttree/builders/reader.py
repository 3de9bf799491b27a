"""The one reader: from the user's rows, in any partitions on any processes, to a `Dataset` and evaluation sets."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..data.archive import check_storable
from ..data.communicator import LOCAL, Communicator
from ..data.dataset import (
    BinnedDataset,
    bin_centers,
    bins_of,
    encode_input,
    schema_of,
    with_common_bins,
    with_own_target,
)
from ..data.derived import Deriving
from ..data.frames import Frame, column_title, is_empty, is_instance, read_frame
from ..data.partitions import survey_parts
from ..data.records import frame_for
from ..data.schema import Schema, learn_schema
from ..data.tables import MatrixTable, Table, join_tables
from ..data.targets import (
    class_factors,
    match_classes,
    read_censored,
    read_classes,
    read_columns,
    read_ids,
    read_numbers,
    read_offsets,
    read_vector,
    read_weights,
    split_outputs,
    unite_classes,
)
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from ..notices import warn
from .boosting.objectives.base import Objective
from .dataset import Dataset
from .examples import Examples, Target, join_examples

EXACT_ROWS = 50_000  # `max_bins="auto"` is exact up to here


class Rows(NamedTuple):
    """Rows as the user gave them. `title` says which set of `eval_set` they are."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None
    title: str = ""


# A process's rows by the ascending numbers of their partitions. Those are Dask's, the rank under MPI, and else only 0.
Partitions: TypeAlias = dict[int, Rows]


@dataclass(frozen=True, kw_only=True)
class ReadSpec:
    """How a learner wants its rows read."""

    task: str  # "classifier", "regressor", "ranker", "survival" or "outlier_detector"
    owner: str = "the model"  # for messages
    takes_outputs: bool = False  # whether y may have several columns
    class_weight: Any = None
    max_bins: Any = None  # the parameter, or a function of the number of rows
    categorical_features: Any = "auto"
    derived_features: Any = None
    monotonic_cst: Any = None
    pools_categories: bool = False  # whether a binned fit gives the rare categories of a column one code
    learn_schema: Callable[[Frame, Any, bool], Schema] = learn_schema
    schema: Schema | None = None  # that of an earlier model, which is kept
    classes: Any = None  # those of an earlier model, of which y need not have all
    warm_start: bool = False
    # Only a booster has an objective. It decides which targets are valid, and whether rows have offsets and queries.
    objective_for: Callable[[Target], Objective] | None = None


class ReadTarget(NamedTuple):
    target: Target
    classes: Any = None
    class_factors: Array | None = None  # what `class_weight` has multiplied each class's weights by


class Output(NamedTuple):
    """One column of y, or all columns of a censored one."""

    classes: Array | None
    values: Array


def read_dataset(partitions: Partitions, spec: ReadSpec, communicator: Communicator = LOCAL) -> Dataset:
    """Check and encode this process's rows. The dataset is unbinned, unless X is a `BinnedDataset`."""
    is_whole = communicator.size == 1 and len(partitions) == 1
    own = partitions if is_whole else communicator.run_or_fail_all(lambda: _nonempty(partitions))
    rows = _stacked(own or partitions)
    rows = rows._replace(X=with_common_bins(rows.X, communicator))
    frames = {}
    if isinstance(rows.X, BinnedDataset):
        sizes = dict.fromkeys(own, len(rows.X))
    else:
        read: Any = functools.partial(frame_for, spec.schema) if spec.schema else read_frame
        frames = communicator.run_or_fail_all(lambda: {k: read(x.X) for k, x in own.items()})
        sizes = {k: frame.shape[0] for k, frame in frames.items()}
    if not any(communicator.allgather(sum(sizes.values()))):
        raise ValueError("X has no rows" if is_whole else "X has no rows on any rank")

    target, classes, factors = read_target(rows, sizes, spec, communicator)
    if isinstance(rows.X, BinnedDataset):
        schema = spec.schema or schema_of(rows.X, spec.pools_categories)
        binned = communicator.run_or_fail_all(lambda: bins_of(rows.X, schema))
        table, max_bins = bin_centers(binned), None
        if Deriving(spec.derived_features).is_on and not spec.schema and "date" in schema.kinds and not schema.derived:
            warn("this BinnedDataset has dates, but nothing derived from them; make it with derived_features='auto'")
    else:
        binned, max_bins = None, _count_bins(spec, target, communicator)
        schema, table = _encode(_with_counted_rows(frames, target.weights), spec, max_bins is not None, communicator)
    if spec.schema:
        still_empty = schema.after_training_on(table).empty if table.shape[0] else schema.empty
        schema = dataclasses.replace(schema, empty=frozenset.intersection(*communicator.allgather(still_empty)))
    else:
        check_storable_labels(schema, classes)
    return Dataset(schema, classes, Examples(table, target), max_bins, binned, factors, communicator)


def _nonempty(partitions: Partitions) -> Partitions:
    for rows in partitions.values():
        if is_empty(rows.X) and not is_empty(rows.y):
            raise ValueError(f"{rows.title and rows.title + ': '}X has 0 rows but y has {len(rows.y)}")
    return {number: rows for number, rows in partitions.items() if not is_empty(rows.X)}


def _stack(parts: list[Any]) -> Any:
    if is_instance(parts[0], "pandas", "Series", "DataFrame"):
        return sys.modules["pandas"].concat(parts)
    return None if parts[0] is None else np.concatenate(parts)


def _stacked(partitions: Partitions) -> Rows:
    """Join what stands beside X in all partitions. X itself is the first partition's."""
    first, *others = [*partitions.values()] or [Rows(None, None)]
    if not others:
        return first
    names = "y", "sample_weight", "base_margin", "qid"
    return first._replace(**{name: _stack([getattr(x, name) for x in partitions.values()]) for name in names})


def _partition_of_each_row(sizes: dict[int, int]) -> Array:
    return np.array([*sizes], np.int32).repeat(np.array([*sizes.values()], np.int64))


def _count_bins(spec: ReadSpec, target: Target, communicator: Communicator) -> int | None:
    n_own = len(target.values) if target.weights is None else int(np.count_nonzero(target.weights))
    n_rows = sum(communicator.allgather(n_own))
    if spec.max_bins is None and communicator.size > 1:
        raise ValueError("max_bins=None is not supported across ranks, which agree on at most 255 bins")
    if spec.max_bins == "auto":
        return None if n_rows <= EXACT_ROWS else MAX_BINS
    return spec.max_bins(n_rows) if callable(spec.max_bins) else spec.max_bins


def _with_counted_rows(frames: dict[int, Frame], weights: Array | None) -> dict[int, Frame]:
    """Keep rows of weight 0 from adding categories."""
    if weights is None or weights.all():
        return frames
    masks = np.split(weights > 0, np.cumsum([frame.shape[0] for frame in frames.values()])[:-1])
    return {k: frame._replace(is_counted=mask) for (k, frame), mask in zip(frames.items(), masks, strict=True)}


def _agree_on_schema(frames: dict[int, Frame], spec: ReadSpec, is_binned: bool, communicator: Communicator) -> Schema:
    if spec.schema:
        if spec.warm_start and spec.schema.pools != is_binned and not spec.schema.wide_columns:
            raise ValueError("with warm_start, max_bins cannot change between exact and binned splitting")
        return spec.schema
    deriving = Deriving(spec.derived_features, spec.monotonic_cst)
    if communicator.size == 1 and len(frames) == 1 and not deriving.is_on:
        schema = spec.learn_schema(next(iter(frames.values())), spec.categorical_features, is_binned)
    else:
        schema = survey_parts(frames.items(), spec.categorical_features, communicator)[0].schema(is_binned, deriving)
    return schema if spec.pools_categories else schema.unpooled()


def _encode(
    frames: dict[int, Frame], spec: ReadSpec, is_binned: bool, communicator: Communicator
) -> tuple[Schema, Table]:
    schema = _agree_on_schema(frames, spec, is_binned, communicator)
    tables = communicator.run_or_fail_all(lambda: [schema.encode(frame, spec.owner) for frame in frames.values()])
    if spec.schema and spec.warm_start:
        for frame in frames.values():
            schema.warn_of_new_labels(frame)
    if not tables:
        return schema, MatrixTable(np.empty((0, schema.n_features)))
    return schema, tables[0] if len(tables) == 1 else join_tables(tables)


def check_storable_labels(schema: Schema, classes: Any) -> None:
    """Refuse, before the fit, categories and classes that a model file could not hold."""
    for j, labels in (schema.categories | schema.levels).items():
        check_storable(labels, f"the categories of {column_title(schema.names, j)}")
    for labels in classes if isinstance(classes, list) else [] if classes is None else [classes]:
        check_storable(labels, "the classes of y")


def read_target(rows: Rows, sizes: dict[int, int], spec: ReadSpec, communicator: Communicator = LOCAL) -> ReadTarget:
    """Read all that stands beside X, given the sizes of its partitions. A field is None on all processes or on none."""
    n_rows, (y, sample_weight) = sum(sizes.values()), with_own_target(rows.X, rows.y, rows.sample_weight)
    outputs = _agree_on_outputs(
        communicator.run_or_fail_all(lambda: _read_outputs(y, n_rows, spec) if n_rows else []), communicator
    )
    weights = communicator.run_or_fail_all(
        lambda: read_weights(sample_weight, n_rows, may_vanish=True) if n_rows else None
    )
    found = _as_target(outputs, _agree_on_weights(weights, n_rows, "sample_weight", communicator), spec, communicator)
    target = found.target
    if communicator.size > 1 and not all(communicator.allgather(sizes.keys() <= {communicator.rank})):
        target = target._replace(parts=_partition_of_each_row(sizes))
    if spec.objective_for:
        objective = spec.objective_for(target)
        communicator.run_or_fail_all(lambda: objective.check_targets(target.values))
        target = _with_offsets_and_queries(target, rows, sizes, objective, communicator)
    return found._replace(target=target)


def _read_outputs(y: Any, n_rows: int, spec: ReadSpec) -> list[Output]:
    if spec.task == "outlier_detector":
        return [Output(None, np.zeros(n_rows))]
    if spec.task == "survival":
        return [Output(None, read_censored(y, n_rows))]
    columns = split_outputs(y) if spec.takes_outputs else [y]
    if spec.task != "classifier":
        return [Output(None, read_numbers(column, n_rows, "y")) for column in columns]
    if len(columns) == 1 and isinstance(spec.classes, np.ndarray):
        codes = match_classes(columns[0], n_rows, spec.classes, "y")
        if codes.min() < 0:
            raise ValueError(f"y has a class that the model lacks, first in row {codes.argmin()}")
        return [Output(spec.classes, codes.astype(np.uint16))]
    if len(columns) == 1 or not spec.objective_for:
        return [Output(*read_classes(column, n_rows)) for column in columns]
    name = "y, which has a column of 0 and 1 for each label,"
    return [Output(np.array([0, 1], np.asarray(x).dtype), read_numbers(x, n_rows, name)) for x in columns]


def _agree_on_outputs(own: list[Output], communicator: Communicator) -> list[Output]:
    """Give each output the classes of all processes. A process without rows gets empty outputs."""
    if communicator.size == 1:
        return own
    every = [x for x in communicator.allgather([Output(classes, values[:0]) for classes, values in own]) if x]
    if len({tuple(output.values.shape for output in outputs) for outputs in every}) > 1:
        raise ValueError("y has other numbers of columns on some ranks than on others")
    agreed = []
    for (classes, values), theirs in zip(own or every[0], zip(*every, strict=True), strict=True):
        if classes is None or values.dtype.kind == "f":
            agreed.append(Output(theirs[0].classes, values))
        else:
            united = unite_classes([output.classes for output in theirs])
            agreed.append(Output(united, match_classes(classes, len(classes), united, "y").astype(np.uint16)[values]))
    return agreed


def _agree_on_weights(weights: Array | None, n_rows: int, name: str, communicator: Communicator) -> Array | None:
    if not any(communicator.allgather(weights is not None)):
        return None
    weights = np.ones(n_rows) if weights is None else weights
    if not any(communicator.allgather(bool(weights.any()))):
        raise ValueError(f"{name} is zero in every row; at least one weight must be a non-zero number")
    return weights


def _class_weights(choice: Any, n_outputs: int) -> list[Any] | None:
    """`class_weight`, with an entry for each output."""
    if choice is None or (choice == "balanced_subsample" and n_outputs == 1):
        return None  # the latter is applied by each tree
    if choice == "balanced_subsample":
        raise ValueError("class_weight='balanced_subsample' is not supported with several outputs; use 'balanced'")
    choices = choice if isinstance(choice, list) else [choice] * (n_outputs if isinstance(choice, str) else 1)
    if len(choices) != n_outputs:
        raise ValueError(f"class_weight must be a list of one dict for each of the {n_outputs} outputs")
    return choices


def _as_target(outputs: list[Output], weights: Array | None, spec: ReadSpec, communicator: Communicator) -> ReadTarget:
    """Apply `class_weight`, and put the outputs side by side. Classes are one-hot, except a booster's labels."""
    all_classes: Any = [output.classes for output in outputs]
    if spec.task != "classifier":
        values = outputs[0].values if len(outputs) == 1 else np.column_stack([x.values for x in outputs])
        return ReadTarget(Target(values, weights, 0, len(outputs)))
    if len(outputs) > 1 and spec.objective_for:
        if spec.class_weight is not None:
            raise ValueError("class_weight is not supported with several labels")
        return ReadTarget(Target(np.column_stack([x.values for x in outputs]), weights, 0, len(outputs)), all_classes)
    n_rows, factors = len(outputs[0].values), None
    if choices := _class_weights(spec.class_weight, len(outputs)):
        product, name = np.ones(n_rows) if weights is None else weights.copy(), "sample_weight times class_weight"
        for classes, (_, codes), choice in zip(all_classes, outputs, choices, strict=True):
            totals = communicator.allreduce_sum(np.bincount(codes, weights, len(classes)).astype(np.float64))
            factors = class_factors(choice, classes, totals)
            product *= factors[codes]
        checked = communicator.run_or_fail_all(
            lambda: read_weights(product, n_rows, name, may_vanish=True) if n_rows else product
        )
        weights = _agree_on_weights(checked, n_rows, name, communicator)
    if len(outputs) == 1:
        return ReadTarget(Target(outputs[0].values, weights, len(all_classes[0])), all_classes[0], factors)
    one_hot = np.hstack([x.values[:, None] == np.arange(len(own)) for x, own in zip(outputs, all_classes, strict=True)])
    return ReadTarget(Target(one_hot.astype(np.float64), weights, 0, len(outputs)), all_classes)


def _with_offsets_and_queries(
    target: Target, rows: Rows, sizes: dict[int, int], objective: Objective, communicator: Communicator
) -> Target:
    n_rows, ranks = len(target.values), objective.needs_queries
    margin_name, qid_name = ("base_margin_eval_set", "eval_qid") if rows.title else ("base_margin", "qid")

    def read() -> tuple[Array | None, Array]:
        if not n_rows:
            return None, np.empty(0)
        if ranks and rows.qid is None:
            raise ValueError(f"ranking needs {qid_name}, the query of each row")
        if not ranks and rows.qid is not None:
            raise ValueError(f"{qid_name} is for GradientBoostingRanker")
        offsets = read_offsets(rows.base_margin, n_rows, objective.width, objective.link, margin_name)
        return offsets, read_vector(rows.qid, n_rows, qid_name) if ranks else np.empty(0)

    offsets, ids = communicator.run_or_fail_all(read)
    have_offsets = set(communicator.allgather(offsets is not None if n_rows else None)) - {None}
    if len(have_offsets) > 1:
        raise ValueError("if one rank passes base_margin, all that have rows must")
    if have_offsets == {True} and not n_rows:
        offsets = np.empty((0, objective.width))
    return target._replace(
        offsets=offsets, queries=_number_queries(ids, sizes, qid_name, communicator) if ranks else None
    )


def _number_queries(ids: Array, sizes: dict[int, int], name: str, communicator: Communicator) -> Array:
    """The number that one process would give to each row's query."""
    own = communicator.run_or_fail_all(lambda: read_ids(ids, len(ids), name)[1])
    if communicator.size == 1:
        return own
    _, firsts, places = np.unique(own, return_index=True, return_inverse=True)
    theirs = communicator.allgather((ids[firsts], _partition_of_each_row(sizes)[firsts]))
    ranks = np.arange(communicator.size).repeat([len(own) for own, _ in theirs])
    every, keys = (np.concatenate([x for x in field if len(x)]) for field in zip(*theirs, strict=True))
    order = keys.argsort(kind="stable")
    distinct, in_order = read_ids(every[order], len(order), name)
    numbers = in_order[order.argsort()]
    if len(distinct) < len(numbers):
        query = np.bincount(numbers).argmax()
        owners = " and ".join(map(str, ranks[numbers == query][:2]))
        raise ValueError(
            f"the query {distinct[query]!r} has rows on the ranks {owners}; keep it on one, or in one partition"
        )
    return numbers[ranks == communicator.rank][places]


def read_validation(dataset: Dataset, X: Any, y: Any, sample_weight: Any, is_part: bool = False) -> Examples | None:
    """Read `X_val` and `y_val`, if they are given, by the schema and the classes of the training rows."""
    y, sample_weight = with_own_target(X, y, sample_weight)
    if X is None and y is None and sample_weight is None:
        return None
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together")
    try:
        table = encode_input(dataset.schema, X, "the model")
    except ValueError as error:
        raise ValueError(f"X_val: {error}") from None
    weights = read_weights(sample_weight, table.shape[0], "sample_weight_val", may_vanish=is_part)
    if dataset.target.is_censored:
        return Examples(table, Target(read_censored(y, table.shape[0], "y_val"), weights, 0))
    if (n_outputs := dataset.target.n_outputs) > 1:
        return Examples(table, Target(read_columns(y, table.shape[0], n_outputs, "y_val"), weights, 0, n_outputs))
    if dataset.classes is None:
        return Examples(table, Target(read_numbers(y, table.shape[0], "y_val"), weights, 0))
    codes = match_classes(y, table.shape[0], dataset.classes, "y_val")
    if codes.max() < 0:
        raise ValueError(f"y_val holds none of the classes of y, which are {dataset.classes.tolist()[:20]}")
    if dataset.class_factors is not None:
        weights = np.append(dataset.class_factors, 1.0)[codes] * (1.0 if weights is None else weights)
    return Examples(table, Target(codes, weights, len(dataset.classes)))


def read_eval_sets(
    all_partitions: list[Partitions], dataset: Dataset, objective: Objective, needs_like_offsets: bool = True
) -> list[Examples]:
    """Read a booster's evaluation sets. Every process gets all their rows. A set without any is left out."""
    communicator, eval_sets = dataset.communicator, []
    n_sets = max(communicator.allgather(len(all_partitions)))
    for partitions in all_partitions + [{}] * (n_sets - len(all_partitions)):
        if communicator.size == 1 and len(partitions) == 1:
            (rows,) = partitions.values()
            eval_sets.append(_read_eval_rows(rows, dataset, objective, needs_like_offsets))
        elif joined := _read_and_join(partitions, dataset, objective):
            eval_sets.append(joined)
    return eval_sets


def _read_and_join(partitions: Partitions, dataset: Dataset, objective: Objective) -> Examples | None:
    communicator = dataset.communicator
    own = communicator.run_or_fail_all(lambda: _nonempty(partitions))
    parts = communicator.run_or_fail_all(
        lambda: [_read_eval_rows(rows, dataset, objective, True, True) for rows in own.values()]
    )
    if not any(communicator.allgather(len(parts))):
        return None
    sizes = {number: examples.table.shape[0] for number, examples in zip(own, parts, strict=True)}
    keys = _partition_of_each_row(sizes)
    table, target = join_examples(parts, keys, communicator)
    _agree_on_weights(target.weights, len(target.values), "the weight of an evaluation set", LOCAL)
    if objective.needs_queries:
        ids = read_vector(_stacked(own).qid, len(keys), "eval_qid") if parts else np.empty(0)
        queries = communicator.allgather_rows(_number_queries(ids, sizes, "eval_qid", communicator))
        target = target._replace(queries=queries[communicator.allgather_rows(keys).argsort(kind="stable")])
    return Examples(table, target)


def _read_eval_rows(
    rows: Rows, dataset: Dataset, objective: Objective, needs_like_offsets: bool, is_part: bool = False
) -> Examples:
    try:
        examples = read_validation(dataset, rows.X, rows.y, rows.sample_weight, is_part)
        if examples is None:
            raise ValueError("X_val and y_val are None")
        if needs_like_offsets and (rows.base_margin is None) != (dataset.target.offsets is None):
            raise ValueError("base_margin needs eval_set with base_margin_eval_set, and the other way round")
        y = examples.target.values
        if y.min() < 0 < examples.target.n_classes:
            raise ValueError(
                f"y_val has a class that {'training' if rows.title else 'y'} lacks, first in row {y.argmin()}"
            )
        objective.check_targets(y)
        return Examples(examples.table, _with_offsets_and_queries(examples.target, rows, {0: len(y)}, objective, LOCAL))
    except ValueError as error:
        if not rows.title:
            raise
        message = re.sub(r"\b(X|y|sample_weight)_val\b", r"\1", str(error))
        raise ValueError(f"{rows.title}: {message}") from None
