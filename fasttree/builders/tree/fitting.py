"""The one way into a forest's fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...kernels.jit import use_threads
from ...model.bags import Bags
from ...model.fitted import Model
from ...model.quantiles import keep_samples
from ...model.trees import Trees
from ...notices import Progress, warn
from ..boosting.objectives.survival import Cox
from ..categories.encoding import Encoding
from ..checkpoints import Checkpoint
from ..dataset import Dataset
from ..params import LARGEST, check_continuation, count_features, is_whole, spread_seed
from ..survival import curve_records
from .bagging import check_room, predict_out_of_bag, score_out_of_bag
from .ensemble import ForestGrower
from .params import CartParams, resolve_cart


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
    model = Model(dataset.schema, trees, dataset.classes, {"has_gaps": dataset.has_missing}, bags=bags)
    model = _with_findings(model, dataset, params, grower.encoding)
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
    """With `max_samples`, rows are drawn by weight, since a small sample would miss the few heavy ones."""
    weights = dataset.target.weights
    by_weight = params.max_samples is not None and weights is not None and bool(np.ptp(weights))
    stored = weights if by_weight or dataset.schema.wide_columns else None
    seeds, n_draws = spread_seed(seed, params.n_estimators), _count_draws(params, dataset.n_rows)
    return Bags(seeds, n_draws, dataset.whole.table.shape[0], dataset.kept, stored, by_weight or None)


def _continue_bags(params: ForestParams, dataset: Dataset, earlier: Model, bags: Bags) -> Bags | None:
    """The bags of the earlier trees and the new, if one table gives them all."""
    if earlier.bags and all(map(np.array_equal, earlier.bags[1:], bags[1:])):  # type: ignore[arg-type]
        return bags._replace(seeds=np.append(earlier.bags.seeds, bags.seeds[len(earlier.trees) :]))
    if params.oob_score or dataset.target.is_censored:
        job = "oob_score" if params.oob_score else "a survival forest"
        raise ValueError(f"with warm_start, {job} needs the same rows and max_samples as before")
    return None


def _with_findings(model: Model, dataset: Dataset, params: ForestParams, encoding: Encoding) -> Model:
    """Add what comes from running the training rows through the trees: out-of-bag scores, curves and samples."""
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
    sizes = np.cumsum([0, *communicator.gather(dataset.n_rows)])
    n_trees = int(np.diff(np.round(params.n_estimators * sizes / sizes[-1]))[communicator.rank])
    own_params = dataclasses.replace(params, n_estimators=n_trees, verbose=0, local=False)
    own_seed = seed * communicator.size + communicator.rank
    own = communicator.together(lambda: [fit_forest(alone, own_params, own_seed).trees] if n_trees else [])
    grown = [trees for theirs in communicator.gather(own) for trees in theirs]
    return Model(dataset.schema, Trees.join(grown), dataset.classes)
