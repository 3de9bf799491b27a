"""The one way into a forest's fit: its bags, its trees on the user's columns, and its out-of-bag scores."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.communicator import Communicator
from ...data.layouts import bins_for_trees, is_mostly_constant
from ...data.tables import ALL, Table, as_codes, select_columns
from ...host import check_memory
from ...kernels.jit import Array, Threads, use_threads
from ...kernels.nodes import MAX_GROUPS, THRESHOLD
from ...model.bags import Bags
from ...model.fitted import Model
from ...model.outputs import label_outputs, score_outputs
from ...model.predictor import Predictor
from ...model.quantiles import keep_samples
from ...model.trees import Trees
from ...notices import Progress, warn
from ..boosting.objectives.survival import Cox
from ..categories import Encoding
from ..checkpoints import Checkpoint
from ..dataset import Dataset
from ..examples import Examples
from ..params import LARGEST, check_continuation, count_features, is_whole, spread_seed
from ..pruning import Path
from ..survival import concordance, curve_records, log_rank_targets, with_mean_risks
from .batches import grow_trees
from .forest_kernel import ForestKernel, suits_forest_kernel
from .general import GeneralBuilder
from .params import CartParams, TreeParams, encode_for_trees, on_features, resolve_cart

DIGEST_ROWS, DIGEST_TESTS = 256, 32
SKIP_BITS = 1 << 29  # rows × trees whose bag membership is held at once


def check_room(n_rows: int, width: int) -> None:
    job = f"predicting {width:,} number(s) out of bag for each of {n_rows:,} rows"
    check_memory(3 * 8 * n_rows * width, job, "leave oob_score off, and score held-out rows")


def predict_out_of_bag(model: Model, table: Table, bags: Bags, votes: bool, n_jobs: int | None) -> Array:
    """(rows, k): each row's output from the trees that did not see it; NaN if all did."""
    trees = model.trees
    check_room(bags.n_rows, trees.n_values)
    sums = np.zeros((bags.n_rows, trees.n_values))
    counts = np.zeros(bags.n_rows)
    step = max(1, SKIP_BITS // bags.n_rows)
    for first in range(0, len(trees), step):
        part = trees.slice(first, min(first + step, len(trees)))
        skipped = np.empty((len(part), -(-bags.n_rows // 8)), np.uint8)
        for t, bits in enumerate(skipped):
            is_drawn = bags.times_drawn(first + t) > 0
            bits[:] = np.packbits(is_drawn, bitorder="little")
            counts += ~is_drawn
        Predictor(part, model.schema).add_values(table, n_jobs, sums, votes, skipped)
    with np.errstate(invalid="ignore"):
        return sums / counts[:, None]


def score_out_of_bag(outputs: Array, dataset: Dataset, oob_score: Any) -> float:
    """Score the rows that have an output, by the user's function if `oob_score` is one."""
    is_tested = ~np.isnan(outputs[:, 0])
    values, weights, *_ = dataset.whole.target
    classes = dataset.classes
    is_tested &= True if weights is None else weights > 0
    if not is_tested.any():
        return np.nan
    truth = values[is_tested]
    if classes is not None:
        truth = label_outputs(truth, classes) if truth.ndim == 2 else classes[truth]
    if callable(oob_score):
        return float(oob_score(truth, label_outputs(outputs[is_tested], classes)))
    if dataset.target.is_censored:
        return concordance(outputs[is_tested, 0], truth, None)
    return score_outputs(outputs[is_tested], classes, truth, None)


def forest_encoding(threads: Threads, dataset: Dataset, is_oblique: bool) -> Encoding:
    return encode_for_trees(threads, dataset, is_oblique, LARGEST if dataset.is_exact else MAX_GROUPS)


class ForestGrower:
    """`params` speaks of the user's columns. `count_drawn` gives `max_features` for another number of features."""

    def __init__(
        self,
        threads: Threads,
        dataset: Dataset,
        params: TreeParams,
        count_drawn: Callable[[int], int],
        ccp_alpha: float,
    ) -> None:
        self.threads = threads
        self.dataset = dataset
        self.target = dataset.target if params.chances is None else dataset.target._replace(weights=None)
        if self.target.is_censored:
            params = dataclasses.replace(params, log_rank=log_rank_targets(self.target.values))
            self.target = self.target._replace(values=np.zeros(dataset.n_rows))
        self.ccp_alpha = ccp_alpha
        self.encoding = encoding = forest_encoding(threads, dataset, params.oblique_cells is not None)
        self.params = on_features(params, encoding, dataset, count_drawn)
        self.bins = bins_for_trees(threads, encoding.binned, params.may_be_sparse)
        has_kernel = suits_forest_kernel(self.bins, self.target, self.params)
        is_dense = has_kernel and not is_mostly_constant(encoding.binned)
        self.method = ForestKernel if is_dense else GeneralBuilder

    def _finished(self, trees: Trees) -> Trees:
        trees = with_mean_risks(trees) if self.params.log_rank else trees
        parts = [Path.of(trees[t]).pruned(self.ccp_alpha) for t in range(len(trees))] if self.ccp_alpha else [trees]
        return self.encoding.decode(Trees.join([x.listed() if self.dataset.target.n_classes > 2 else x for x in parts]))

    def grow(
        self,
        seeds: Array,
        parts: list[Trees],
        progress: Progress,
        save: Callable[[Callable[[], Trees]], None] | None,
        communicator: Communicator,
    ) -> Trees:
        """The earlier `parts`, and a tree for each seed. `save` is offered a function that gives the trees so far."""
        parts = list(parts)

        def report(count: int, grown: Callable[[], Trees]) -> None:
            progress.advance(count)
            if save and communicator.size == 1:
                save(lambda: Trees.join([*parts, self._finished(grown())]))

        def grow_own(seeds: Array) -> list[Trees]:
            if not len(seeds):
                return []
            return [
                self._finished(
                    grow_trees(self.threads, self.bins, self.target, self.params, seeds, report, self.method)
                )
            ]

        # Processes can save only where they meet, so with a checkpoint they meet after every batch.
        stride = sum(communicator.allgather(self.threads.n_threads)) if save and communicator.size > 1 else len(seeds)
        for first in range(0, len(seeds), stride or 1):
            own = np.array_split(seeds[first : first + stride], communicator.size)[communicator.rank]
            for theirs in communicator.allgather(communicator.run_or_fail_all(functools.partial(grow_own, own))):
                parts.extend(theirs)
            if save:
                save(lambda: Trees.join(parts))
        return Trees.join(parts)


@dataclass(kw_only=True, eq=False)
class ForestParams(CartParams):
    """The fields have the names of the estimators' parameters. Those with a default here serve only some forests."""

    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: Any
    n_jobs: int | None
    verbose: int
    class_weight: Any = None
    voting: str = "soft"
    leaf_value: str = "auto"
    keep_samples: bool = False
    local: bool = False  # In a cluster, each tree sees one process's rows.


def fit_forest(
    dataset: Dataset, params: ForestParams, seed: int, start: Model | None = None, checkpoint: Checkpoint | None = None
) -> Model:
    """Grow a forest, from the model `start` on if that is given.

    In a cluster every process gets the bins of all rows, and grows its share of the trees.
    """
    communicator = dataset.communicator
    if params.local:
        return _fit_on_own_rows(dataset, params, seed)
    dataset = _prepare(dataset, params)
    own_bags = _draw_bags(params, dataset, seed)
    bags: Bags | None = own_bags
    if start:
        check_continuation(start, params.n_estimators, dataset.classes, dataset.target.n_outputs)
        bags = _continue_bags(params, dataset, start, own_bags)
    tree_params = resolve_cart(
        params,
        dataset,
        params.leaf_value,
        n_draws=own_bags.n_draws,
        chances=own_bags.chances,
        draws_break_ties=True,
        balances=params.class_weight == "balanced_subsample",
    )
    start = (checkpoint and checkpoint.saved) or start
    n_done = len(start.trees) if start else 0
    seeds = own_bags.seeds[n_done:]

    def save(trees: Callable[[], Trees]) -> None:
        assert checkpoint is not None
        checkpoint.offer(lambda: Model(dataset.schema, trees(), dataset.classes))

    is_shown, n_own = params.verbose * (communicator.rank == 0), -(-params.n_estimators // communicator.size)
    with (
        use_threads(params.n_jobs, dataset.n_cells * len(seeds), as_team=True) as threads,
        Progress(is_shown, n_own, "tree", n_done // communicator.size) as progress,
    ):
        dataset.bin(threads)
        if checkpoint:
            checkpoint.check_data(dataset)
        grower = ForestGrower(
            threads, dataset, tree_params, lambda n: count_features(params.max_features, n), params.ccp_alpha
        )
        trees = grower.grow(seeds, [start.trees] if start else [], progress, save if checkpoint else None, communicator)
    model = Model(dataset.schema, trees, dataset.classes, dataset.column_records(), bags=bags)
    model = communicator.run_or_fail_all(lambda: _with_findings(model, dataset, params, grower.encoding))
    if checkpoint:
        checkpoint.finish(model)
    return model


def _prepare(dataset: Dataset, params: ForestParams) -> Dataset:
    """Check the target, gather a cluster's rows, and sort survival times."""
    if params.voting == "hard" and dataset.target.n_outputs > 1:
        raise ValueError("voting='hard' is not supported with several outputs")
    if dataset.target.is_censored:
        Cox().check_targets(dataset.target.values)
        dataset.check_events()
    if dataset.communicator.size > 1:
        with use_threads(params.n_jobs, dataset.n_cells) as threads:
            dataset = dataset.joined(threads)
    if params.oob_score:
        check_room(dataset.whole.table.shape[0], dataset.target.n_values)
    if not dataset.target.is_censored:
        return dataset
    with use_threads(params.n_jobs, dataset.n_cells) as threads:
        dataset.bin(threads)
    return dataset.in_order_of_time()


def _count_draws(params: ForestParams, n_rows: int) -> int:
    if not params.bootstrap:
        if params.oob_score or params.max_samples is not None:
            raise ValueError(f"{'oob_score' if params.oob_score else 'max_samples'} needs bootstrap=True")
        return 0
    amount = 1.0 if params.max_samples is None else params.max_samples
    if not is_whole(amount) and amount * n_rows > LARGEST:
        raise ValueError(f"max_samples={amount} asks for more than {LARGEST:,} rows")
    return int(amount) if is_whole(amount) else max(1, int(amount * n_rows))


def _draw_bags(params: ForestParams, dataset: Dataset, seed: int) -> Bags:
    """Describe each tree's sample.

    With `max_samples`, rows are drawn by weight, since a small sample would miss the few heavy ones.
    """
    weights = dataset.target.weights
    by_weight = params.max_samples is not None and weights is not None and bool(np.ptp(weights))
    stored = weights if by_weight or dataset.schema.wide_columns else None
    seeds, n_draws = spread_seed(seed, params.n_estimators), _count_draws(params, dataset.n_rows)
    return Bags(seeds, n_draws, dataset.whole.table.shape[0], dataset.kept, stored, by_weight or None)


def rows_digest(model: Model, examples: Examples) -> int:
    """A checksum of the target, and of some rows' categories and answers to the first tree's first tests.

    It is the same for a table and for its bins, and reveals no row.
    """
    table, nodes = examples.table, model.trees.slice(0, 1).nodes
    tests = np.flatnonzero((nodes.feature >= 0) & (nodes.kind == THRESHOLD))[:DIGEST_TESTS]
    categorical = sorted(model.schema.categories)[:DIGEST_TESTS]
    columns = np.union1d(nodes.feature[tests], categorical).astype(np.intp)
    digest = zlib.crc32(examples.target.values.tobytes())
    if not len(columns):
        return digest
    rows = np.arange(0, table.shape[0], 1 + table.shape[0] // DIGEST_ROWS)
    cells = select_columns(table.take(rows), columns).cells(ALL).astype(np.float64)
    answers = cells[:, columns.searchsorted(nodes.feature[tests])] <= nodes.threshold[tests]
    codes = as_codes(cells[:, columns.searchsorted(categorical)])
    return zlib.crc32(answers.tobytes() + codes.tobytes(), digest)


def has_same_rows(model: Model, examples: Examples) -> bool:
    """Whether these can be the forest's training rows, in their order. An older forest has no digest to tell by."""
    return "rows_digest" not in model.records or model.records["rows_digest"] == rows_digest(model, examples)


def _continue_bags(params: ForestParams, dataset: Dataset, earlier: Model, bags: Bags) -> Bags | None:
    """The bags of the earlier trees and the new, if one table gives them all."""
    are_alike = earlier.bags and all(map(np.array_equal, earlier.bags[1:], bags[1:]))  # type: ignore[arg-type]
    if earlier.bags and are_alike and has_same_rows(earlier, dataset.whole):
        return bags._replace(seeds=np.append(earlier.bags.seeds, bags.seeds[len(earlier.trees) :]))
    if params.oob_score or dataset.target.is_censored:
        job = "oob_score" if params.oob_score else "a survival forest"
        raise ValueError(
            f"with warm_start, {job} needs the same rows, in the same order, and the same max_samples as before"
        )
    return None


def _with_findings(model: Model, dataset: Dataset, params: ForestParams, encoding: Encoding) -> Model:
    """Add what comes from running the training rows through the trees: out-of-bag scores, curves and samples."""
    if model.bags:
        model.records["rows_digest"] = rows_digest(model, dataset.whole)
    if params.oob_score:
        assert model.bags is not None
        as_trained = encoding.as_trained(model, dataset.whole.table, dataset.kept)
        outputs = predict_out_of_bag(*as_trained, model.bags, params.voting == "hard", params.n_jobs)
        if n_untested := np.isnan(outputs[:, 0]).sum():
            warn(f"{n_untested} rows were in every tree's bag and have no OOB prediction; use more trees.")
        model.records.update(oob_score=score_out_of_bag(outputs, dataset, params.oob_score), oob_outputs=outputs)
    if dataset.target.is_censored:
        assert model.bags is not None
        as_trained = encoding.as_trained(model, dataset.table)
        model.records.update(curve_records(*as_trained, dataset.target, model.bags, params.n_jobs))
    if not params.keep_samples:
        return model
    samples = keep_samples(*encoding.as_trained(model, dataset.table), *dataset.target[:2], params.n_jobs)
    return dataclasses.replace(model, samples=samples)


def _fit_on_own_rows(dataset: Dataset, params: ForestParams, seed: int) -> Model:
    """Each process grows trees in proportion to its rows, on bins that all share."""
    communicator = dataset.communicator
    with use_threads(params.n_jobs, dataset.n_cells) as threads:
        alone = Dataset(dataset.schema, dataset.classes, dataset.examples, whole_binned=dataset.bin(threads))
    sizes = np.cumsum([0, *communicator.allgather(dataset.n_rows)])
    n_trees = int(np.diff(np.round(params.n_estimators * sizes / sizes[-1]))[communicator.rank])
    own_params = dataclasses.replace(params, n_estimators=n_trees, verbose=0, local=False)
    own_seed = seed * communicator.size + communicator.rank
    own = communicator.run_or_fail_all(lambda: [fit_forest(alone, own_params, own_seed).trees] if n_trees else [])
    grown = [trees for theirs in communicator.allgather(own) for trees in theirs]
    return Model(dataset.schema, Trees.join(grown), dataset.classes)
