"""What boosting and forests share for censored times, and a forest's curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.tables import Table
from ..data.targets import EVENT, TIME
from ..kernels import survival as kernels
from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE
from ..kernels.tree.targets import LogRank
from ..model.bags import Bags
from ..model.fitted import Model
from ..model.predictor import Predictor
from ..model.trees import Trees
from .examples import Target

MOST_LEAVES_AT_ONCE = 1 << 22  # rows × trees


def concordance(risks: Array, y: Array, weights: Array | None) -> float:
    """Harrell's: of the pairs in which one row is known to fail first, the share where it has the higher risk."""
    order = np.lexsort((y[:, EVENT], -y[:, TIME]))
    y, (distinct, ranks) = y[order], np.unique(risks[order], return_inverse=True)
    weights = np.ones(len(y)) if weights is None else weights[order] / weights.max()
    events = np.flatnonzero(y[:, EVENT])
    events = events[np.argsort(-y[events, -1], kind="stable")]  # by the latest time at which each may have happened
    later, as_late = (np.searchsorted(-y[:, TIME], -y[events, -1], side) for side in ("left", "right"))
    n_censored = np.append(0, np.cumsum(y[:, EVENT] == 0))  # A row that is censored at an event's time outlives it.
    n_outliving = later + n_censored[as_late] - n_censored[later]
    right, known = kernels.count_pairs(events, n_outliving, ranks, weights, np.zeros(len(distinct)))
    if not known:
        raise ValueError("concordance needs an event that some other row outlives")
    return right / known


def log_rank_targets(y: Array) -> LogRank:
    """The rows ascend by time."""
    times, is_event = np.ascontiguousarray(y[:, TIME]), y[:, EVENT] > 0
    event_times = np.unique(times[is_event])
    return LogRank(times, is_event, (len(event_times) - event_times.searchsorted(times)).astype(np.float64))


def with_mean_risks(trees: Trees) -> Trees:
    """Inner nodes describe the risks of their leaves, so that importances are shares of the risks' variance."""
    value, impurity = trees.nodes.value.copy(), np.empty(len(trees.nodes.value))
    kernels.average_upwards(trees.nodes, trees.starts, value.reshape(-1), impurity)
    return trees.with_nodes(trees.nodes._replace(value=value, impurity=impurity))


def _jumps(leaves: Array, places: Array, events: Array, weights: Array) -> tuple[Array, Array, Array]:
    """List each leaf and time that has an event, with the share that fails there. The rows ascend by time."""
    order = leaves.argsort(kind="stable")
    leaves, places, weights = leaves[order], places[order], weights[order]
    firsts = np.flatnonzero((np.diff(leaves, prepend=-1) != 0) | (np.diff(places, prepend=-1) != 0))
    failing, later = np.add.reduceat(weights * events[order], firsts), np.append(weights[::-1].cumsum()[::-1], 0)
    firsts, failing = firsts[failing > 0], failing[failing > 0]
    at_risk = later[firsts] - later[leaves.searchsorted(leaves[firsts], "right")]
    return leaves[firsts], places[firsts], failing / np.maximum(at_risk, failing)


def curve_records(model: Model, table: Table, target: Target, bags: Bags, n_jobs: int | None) -> dict[str, Any]:
    """Each leaf lists the times of its own events, so the size follows the rows. They ascend by time."""
    times, places = np.unique(target.values[:, TIME], return_inverse=True)
    weights = np.ones(len(places)) if target.weights is None or bags.draws_by_weight else target.weights
    table, trees, step = table.in_memory(), model.trees, max(1, MOST_LEAVES_AT_ONCE // len(places))
    counts, parts = [np.zeros(1, np.int64)], []
    for first in range(0, len(trees), step):
        some = trees.slice(first, min(first + step, len(trees)))
        for t, leaves in enumerate(Predictor(some, model.schema).find_leaves(table, n_jobs).T, first):
            drawn = bags.times_drawn(t)[bags.kept] * weights
            rows, n_nodes = np.flatnonzero(drawn), int(np.diff(trees.starts[t : t + 2, FIRST_NODE])[0])
            leaves = leaves[rows].astype(np.min_scalar_type(-n_nodes))  # Narrow keys sort faster.
            owners, own_places, hazards = _jumps(leaves, places[rows], target.values[rows, EVENT], drawn[rows])
            counts.append(np.bincount(owners, minlength=n_nodes))
            parts.append((own_places.astype(np.uint32), hazards))
    jumps = dict(zip(("jump_places", "jump_hazards"), map(np.concatenate, zip(*parts, strict=True)), strict=True))
    return jumps | {"times": times, "jump_starts": np.concatenate(counts).cumsum()}
