"""The rows that a fit learns from, with their target and their bins."""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.binning import Binned, BinRules
from ..data.communicator import LOCAL, Communicator
from ..data.dataset import bin_centers
from ..data.layouts import bins_for_boosting
from ..data.partitions import bin_finely, bin_table, join_across
from ..data.schema import Schema
from ..data.sparse import SparseMatrix
from ..data.tables import ALL
from ..data.targets import EVENT, TIME, read_ids
from ..kernels.binning.edges import MAX_BINS
from ..kernels.binning.layouts import Bins
from ..kernels.jit import Array, Threads
from .categories import BOOSTING_LABEL_ROWS, Encoding, derive_features
from .examples import Examples, Split, Target, deal_folds, deal_groups, hold_out, join_examples


@dataclass(eq=False)
class Dataset:
    """A row of weight 0 does not exist for training. It is in `whole`, but not in `table`, `target` or `binned`."""

    schema: Schema
    classes: Any
    whole: Examples
    max_bins: int | None = None
    whole_binned: Binned | None = None  # if X came binned
    class_factors: Array | None = None  # from `class_weight`
    communicator: Communicator = LOCAL
    seed: int = 0  # of the folds in which categories get their mean targets
    bin_rules: BinRules | None = None
    _features: dict[str, tuple[Encoding, Bins]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.table, self.target = self.whole
        self.binned = self.whole_binned
        self.kept: Array | None = None  # the rows of positive weight, if there are others
        if self.target.weights is not None and not self.target.weights.all():
            self.kept = np.flatnonzero(self.target.weights)
            self.table, self.target = self.whole.take(self.kept)
            self.binned = self.binned and self.binned.take(self.kept)
        if self.target.weights is not None and all(self.communicator.allgather(bool((self.target.weights == 1).all()))):
            self.target = self.target._replace(weights=None)

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]

    def count_all_rows(self) -> int:
        """The rows of all processes."""
        return sum(self.communicator.allgather(self.n_rows))

    @property
    def n_cells(self) -> int:
        return self.table.n_stored

    @property
    def is_exact(self) -> bool:
        return self.binned.is_exact if self.binned else self.max_bins is None

    @property
    def examples(self) -> Examples:
        return Examples(self.table, self.target)

    def column_records(self) -> dict[str, Any]:
        """What a model keeps of the binned columns: which have missing values, and which other formats would round."""
        assert self.binned is not None
        finer = self.binned.finer_than_float32() if self.table.dtype == np.float64 else []
        found = {"finer_than_float32": finer, "tiny_columns": self.binned.tiny_columns()}
        return {"has_gaps": self.binned.features["has_missing"].copy()} | {name: x for name, x in found.items() if x}

    def bin(self, threads: Threads) -> Binned:
        """The rows' bins, which the first call chooses. Parts that are taken afterwards share them."""
        self.binned = self.binned or self._bin(threads, self.examples)
        return self.binned

    def _bin(self, threads: Threads, examples: Examples) -> Binned:
        max_bins, placement = self.max_bins and min(self.max_bins, MAX_BINS), self.target.placement(self.communicator)
        return bin_table(
            threads, examples.table, self.schema, max_bins, examples.target.weights, placement, self.bin_rules
        )

    def joined(self, threads: Threads) -> Dataset:
        """Give every process a dataset of all rows. They travel as bins, unless splits are exact."""
        communicator, placement = self.communicator, self.whole.target.placement(self.communicator)
        order = placement.order()
        target = self.whole.target._replace(parts=None).map(lambda array: communicator.allgather_rows(array)[order])
        if self.is_exact and not self.whole_binned:
            return Dataset(self.schema, self.classes, Examples(join_across(self.whole.table, placement), target))
        own = self.whole_binned or self._bin_whole(threads)
        is_sparse = isinstance(own.matrix, SparseMatrix)
        matrix = (
            SparseMatrix.stack(communicator.allgather(own.matrix))
            if is_sparse
            else communicator.allgather_rows(own.matrix)
        )
        codes = {j: communicator.allgather_rows(column.astype(np.float64)) for j, column in own.codes.items()}
        binned = Binned(matrix, own.features, own.values, own.edges, codes=codes).take(order)
        return Dataset(self.schema, self.classes, Examples(bin_centers(binned), target), whole_binned=binned)

    def _bin_whole(self, threads: Threads) -> Binned:
        """Bin the rows of weight 0 too, for out-of-bag predictions. They change nothing that a fit sees."""
        kept = self.bin(threads)
        if not any(self.communicator.allgather(self.kept is not None)):
            return kept
        whole, flags = self._bin(threads, self.whole), ["has_missing", "is_lossy"]
        whole.features[flags] = kept.features[flags]
        return whole

    def boosting_features(self, threads: Threads, cat_encoding: str) -> tuple[Encoding, Bins]:
        """The features that boosted trees grow on, and their bins. The last answer is kept."""
        if cat_encoding not in self._features:
            features = None
            if self.schema.categories and not self.is_exact:
                features = derive_features(
                    self.examples, self.schema, cat_encoding, BOOSTING_LABEL_ROWS, self.seed, self.communicator
                )
            binned, fine = self.bin(threads), None
            if (self.max_bins or 0) > MAX_BINS:
                rows = self.table, self.target.weights, self.schema, self.target.placement(self.communicator)
                fine = bin_finely(threads, binned, self.max_bins or 0, *rows, self.bin_rules)
            encoding = Encoding(binned, self.schema.ordered, features, fine)
            self._features = {cat_encoding: (encoding, bins_for_boosting(threads, encoding.binned, self.communicator))}
        return self._features[cat_encoding]

    def take(self, rows: Array, seed: int = 0) -> Dataset:
        """Some of the rows of positive weight."""
        binned = self.binned and self.binned.take(rows)
        return dataclasses.replace(self, whole=self.examples.take(rows), whole_binned=binned, seed=seed)

    def check_events(self, is_part: bool = False) -> None:
        if self.target.is_censored and not any(self.communicator.allgather(bool(self.target.values[:, EVENT].any()))):
            if is_part:
                raise ValueError("y has too few events to hold any out: a fold's training rows have no events")
            raise ValueError("y has no events, so there is nothing to learn: every row is censored")

    def in_order_of_time(self) -> Dataset:
        """A copy with the rows of positive weight sorted by their censored times. `kept` gives their places."""
        order, twin = self.target.values[:, TIME].argsort(kind="stable"), copy.copy(self)
        twin.kept = order if self.kept is None else self.kept[order]
        twin.table, twin.target = self.examples.take(order)
        twin.binned = self.binned and self.binned.take(order)
        return twin

    def hold_out(self, share: float, seed: int) -> tuple[Dataset, Examples]:
        """Part the rows into those to train on and that share to test on. Every process gets all of the latter."""
        communicator, target = self.communicator, self.target
        if communicator.size == 1:
            kept, held = hold_out(target, share, seed)
            return self.take(kept), self.examples.take(held)
        placement = target.placement(communicator)
        strata = target.strata
        order = ALL if strata is None and target.queries is None else placement.order()
        classes = np.empty(placement.n_rows, np.uint8) if strata is None else communicator.allgather_rows(strata)[order]
        queries = None if target.queries is None else communicator.allgather_rows(target.queries)[order]
        kept, held = map(
            placement.find, hold_out(Target(classes, None, strata is not None, queries=queries), share, seed)
        )
        return self.take(kept), join_examples([self.examples.take(held)], placement.numbers()[held], communicator)

    def read_folds(self, cv: Any, seed: int, groups: Any = None) -> list[Split]:
        """The rows to train on and to test on, by a number of folds, a splitter or a list.

        They count among the rows of positive weight.
        """
        rows = np.arange(self.whole.table.shape[0])
        kept = rows if self.kept is None else self.kept
        if isinstance(cv, int | np.integer):
            if groups is None:
                return deal_folds(self.target, int(cv), seed)
            return deal_groups(read_ids(groups, len(rows), "groups")[1][kept], int(cv), seed)
        if hasattr(cv, "split"):
            cv = cv.split(rows[:, None], self.whole.target.values, *([] if groups is None else [groups]))
        elif groups is not None:
            raise ValueError("groups cannot be used where cv lists the rows of each fold")
        places = np.full(len(rows), -1)
        places[kept] = np.arange(len(kept))
        folds = [(_read_rows(a, places), _read_rows(b, places)) for a, b in cv]
        if not folds or not all(len(a) and len(b) for a, b in folds):
            raise ValueError("each fold of cv needs the indices of some rows to train on, and of some to test on")
        return folds


def _read_rows(given: Any, places: Array) -> Array:
    """The `places` that indices or a mask choose, except those of -1. A row that is listed twice counts twice."""
    given = np.asarray(given)
    is_whole = not given.size or (given.dtype.kind == "f" and not (given % 1).any())
    try:
        chosen = places[given.astype(np.intp) if is_whole else given].reshape(-1)
    except IndexError as error:
        raise ValueError(f"each fold of cv needs indices or masks of the {len(places)} rows: {error}") from None
    return np.sort(chosen[chosen >= 0])
