"""From a dataset to a forest's trees on the user's columns, in one process or in many that hold the same rows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from ...data.communicator import Communicator
from ...data.layouts import bins_for_trees, is_mostly_constant
from ...data.tables import ALL, as_matrix
from ...kernels.jit import Array, Threads
from ...model.trees import Trees
from ...notices import Progress
from ..categories.encoding import FOREST_LABEL_ROWS, Encoding, Feature, derive_features
from ..dataset import Dataset
from ..pruning.methods import Path
from ..survival import log_rank_targets, with_mean_risks
from .batches import grow_trees
from .forest_kernel import ForestKernel, suits_forest_kernel
from .general import GeneralBuilder
from .params import TreeParams


def forest_encoding(threads: Threads, dataset: Dataset, is_oblique: bool) -> Encoding:
    binned, ordered = dataset.bin(threads), frozenset() if is_oblique else dataset.schema.ordered
    if binned.is_exact or not dataset.schema.wide_columns:
        return Encoding(binned, ordered)
    features = derive_features(dataset.examples, dataset.schema, "auto", FOREST_LABEL_ROWS)
    if is_oblique:  # Groups must stay out of the weighted sums.
        features = [Feature(j, grouping and grouping._replace(is_ordered=False)) for j, grouping in features]
    return Encoding(binned, ordered, features)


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
        self.params = params
        if not encoding.is_plain:
            self.params = dataclasses.replace(
                params,
                max_features=count_drawn(len(encoding.sources)),
                directions=None if params.directions is None else params.directions[encoding.sources],
                oblique_cells=params.oblique_cells and as_matrix(encoding.apply(dataset.table).cells(ALL)),
            )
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
        stride = sum(communicator.gather(self.threads.n_threads)) if save and communicator.size > 1 else len(seeds)
        for first in range(0, len(seeds), stride or 1):
            own = np.array_split(seeds[first : first + stride], communicator.size)[communicator.rank]
            for theirs in communicator.gather(communicator.together(functools.partial(grow_own, own))):
                parts.extend(theirs)
            if save:
                save(lambda: Trees.join(parts))
        return Trees.join(parts)
