"""The course of a forest's fit. `fit` and clusters both go through `fit_forest`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ...builders.boosting.objectives.survival import Cox
from ...builders.dataset import Dataset
from ...builders.progress import Progress
from ...builders.survival import curve_records
from ...builders.tree.bagging import check_room
from ...builders.tree.ensemble import ForestGrower
from ...kernels.jit import use_threads
from ...model.bags import Bags
from ...model.fitted import Model
from ...model.quantiles import keep_samples
from ...model.trees import Trees
from ..base import is_voting
from ..checkpoints import Checkpoint
from ..ensemble import check_continuation, earlier_model
from ..parameters import LARGEST, count_features, is_whole, spread_seed
from ..trees.growth import cart_params
from .out_of_bag import out_of_bag_records


def _count_draws(forest: Any, n_rows: int) -> int:
    if not forest.bootstrap:
        if forest.oob_score or forest.max_samples is not None:
            raise ValueError(f"{'oob_score' if forest.oob_score else 'max_samples'} needs bootstrap=True")
        return 0
    amount = 1.0 if forest.max_samples is None else forest.max_samples
    if not is_whole(amount) and amount * n_rows > LARGEST:
        raise ValueError(f"max_samples={amount} asks for more than {LARGEST:,} rows")
    return int(amount) if is_whole(amount) else max(1, int(amount * n_rows))


def _draw_bags(forest: Any, dataset: Dataset, seed: int) -> Bags:
    """With `max_samples`, rows are drawn by weight, since a small sample would miss the few heavy ones."""
    weights = dataset.target.weights
    by_weight = forest.max_samples is not None and weights is not None and bool(np.ptp(weights))
    stored = weights if by_weight or dataset.schema.wide_columns else None
    seeds, n_draws = spread_seed(seed, forest.n_estimators), _count_draws(forest, dataset.n_rows)
    return Bags(seeds, n_draws, dataset.whole.table.shape[0], dataset.kept, stored, by_weight or None)


def _continue_bags(forest: Any, earlier: Model, bags: Bags) -> Bags | None:
    """The bags of the earlier trees and the new, if one table gives them all."""
    if earlier.bags and all(map(np.array_equal, earlier.bags[1:], bags[1:])):  # type: ignore[arg-type]
        return bags._replace(seeds=np.append(earlier.bags.seeds, bags.seeds[len(earlier.trees) :]))
    if forest.oob_score or forest._estimator_type == "survival":
        job = "oob_score" if forest.oob_score else "a survival forest"
        raise ValueError(f"with warm_start, {job} needs the same rows and max_samples as before")
    return None


def _by_time(forest: Any, dataset: Dataset) -> Dataset:
    Cox().check_targets(dataset.target.values)
    dataset.check_events()
    with use_threads(forest.n_jobs, dataset.n_cells) as threads:
        dataset.bin(threads)
    return dataset.in_order_of_time()


def fit_forest(forest: Any, dataset: Dataset, checkpoint: Checkpoint) -> Model:
    earlier, communicator = earlier_model(forest), dataset.communicator
    is_voting(forest, dataset.target)
    if forest.oob_score:
        check_room(dataset.whole.table.shape[0], dataset.target.n_values)
    dataset = _by_time(forest, dataset) if dataset.target.is_censored else dataset
    own = _draw_bags(forest, dataset, checkpoint.seed)
    seeds, bags = own.seeds, cast("Bags | None", own)
    if earlier:
        check_continuation(forest, dataset, len(earlier.trees), dataset.target.n_outputs)
        bags = _continue_bags(forest, earlier, own)
    balances = getattr(forest, "class_weight", None) == "balanced_subsample"
    params = cart_params(
        forest, dataset, n_draws=own.n_draws, chances=own.chances, draws_break_ties=True, balances=balances
    )
    start = checkpoint.saved or earlier
    n_done = len(start.trees) if start else 0

    def save(trees: Callable[[], Trees]) -> None:
        checkpoint.offer(lambda: Model(dataset.schema, trees(), dataset.classes))

    is_shown, n_own = forest.verbose * (communicator.rank == 0), -(-len(seeds) // communicator.size)
    with (
        use_threads(forest.n_jobs, dataset.n_cells * (len(seeds) - n_done), as_team=True) as threads,
        Progress(is_shown, n_own, "tree", n_done // communicator.size) as progress,
    ):
        checkpoint.check_data(dataset, dataset.bin(threads))
        grower = ForestGrower(
            threads, dataset, params, lambda n: count_features(forest.max_features, n), forest.ccp_alpha
        )
        trees = grower.grow(
            seeds[n_done:], [start.trees] if start else [], progress, save if checkpoint.is_on else None
        )
    model = Model(dataset.schema, trees, dataset.classes, {"has_gaps": dataset.has_missing}, bags=bags)
    if forest.oob_score:
        as_trained = grower.encoding.as_trained(model, dataset.whole.table, dataset.kept)
        model.records.update(out_of_bag_records(forest, *as_trained, dataset))
    if dataset.target.is_censored:
        as_trained = grower.encoding.as_trained(model, dataset.table)
        model.records.update(curve_records(*as_trained, dataset.target, bags or own, forest.n_jobs))
    if getattr(forest, "keep_samples", False):
        samples = keep_samples(*grower.encoding.as_trained(model, dataset.table), *dataset.target[:2], forest.n_jobs)
        model = dataclasses.replace(model, samples=samples)
    checkpoint.finish(model)
    return model
