"""The rounds of gradient boosting: derivatives, a tree for each column of scores, and new scores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..data.peers import Peers
from ..kernels import booster, losses
from ..kernels.binning import Bins
from ..kernels.compiler import Array
from ..kernels.lanes import LANES
from ..kernels.parallel import ALONE, Team
from ..kernels.sapling import SET_WORDS
from ..model.trees import Trees, empty_nodes
from .boosted_tree import Boosting, TreeGrower
from .growth import trimmed, with_room
from .losses import Loss, weight_unit, weighted_quantile
from .plans import Target

UNIT_RANGE = 1e15  # derivatives are float32; a sum further than this from its unit gets a new one
LARGEST_SUM = 1e250
LEAST_UNIT_EXPONENT = -900  # Derivatives far below this power of two count as zero.
# A tree whose values stay below this cannot overshoot a log loss by much, and is kept without a check.
SAFE_VALUE = 0.5
# If a round raises a classifier's loss, its values are clipped at each of these in turn, until it no longer does.
CLIP_LIMITS = (16.0, 4.0, 1.0, 0.25, 0.05, 0.01)


def _padded(array: Array) -> Array:
    out = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANES), array.dtype)
    out[..., : array.shape[-1]] = array
    return out


class Scores:
    """Rows with their raw scores, and the loss and its derivatives there."""

    def __init__(self, team: Team, loss: Loss, target: Target, raw: Array, peers: Peers) -> None:
        """`raw` has the shape (rows, columns)."""
        self.loss, self.peers, self.raw, n_rows = loss, peers, _padded(raw.T), len(target.values)
        self.team = team if n_rows > losses.BLOCK else ALONE
        self.weight_unit = weight_unit(target.weights, peers)
        weights = np.empty(0) if target.weights is None else _padded(target.weights / self.weight_unit)
        pairs, sums = np.empty(2 * self.raw.shape[1], np.float32), np.zeros((-(-n_rows // losses.BLOCK), 3))
        self.rows = losses.Rows(n_rows, _padded(target.values), weights, pairs, sums)
        self.weight = float(peers.add(np.array([float(n_rows if target.weights is None else weights.sum())]))[0])
        self.normalisers = np.empty(self.raw.shape[1] * (loss.link == "softmax"))
        self.units, self.given = (1.0, 1.0), (self.raw, self.raw)
        self.ready: tuple[Any, ...] = ()  # the column and the draw that `rows.pairs` holds, and their totals

    def _sums(self) -> list[float]:
        sums: list[float] = self.peers.add(self.rows.sums.sum(axis=0)).tolist()
        if not all(abs(total) < LARGEST_SUM for total in sums):
            raise overflow_error(self.loss)
        return sums

    def _terms(self, column: int) -> Any:
        if self.loss.function:
            return losses.Given(self.given[0][column], self.given[1][column])
        return losses.Softmax(float(column), self.normalisers) if self.loss.terms is None else self.loss.terms

    def _differentiate(self, column: int, draw: losses.Draw) -> float:
        """Fill `rows.pairs`, and return the summed loss."""
        while True:
            losses.differentiate(self.team, self._terms(column), self.raw[column], self.rows, draw, self.units)
            loss, slopes, curvatures = self._sums()
            totals = slopes / self.units[0], curvatures / self.units[1]
            units = _unit_for(slopes), _unit_for(curvatures)
            if units == self.units or all(not total or 1 / UNIT_RANGE < total < UNIT_RANGE for total in totals):
                self.ready = column, draw, totals
                return loss
            self.units = units

    def evaluate(self, draw: losses.Draw) -> float:
        """The mean loss at the present scores, NaN for the user's. Call it before each round, with its draw."""
        self.ready, n_rows = (), self.rows.n_rows
        if self.loss.function:
            slopes, curvatures = self.peers.together(lambda: self.loss.call(self.rows.y[:n_rows], self.raw[:, :n_rows]))
            self.given = _padded(slopes), _padded(curvatures)
            return math.nan
        if self.loss.terms is None:
            losses.normalise(self.team, self.raw, self.rows, self.normalisers)
            return self._sums()[losses.LOSS] / self.weight
        return self._differentiate(0, draw) / self.weight

    def prepare(self, column: int, draw: losses.Draw) -> tuple[float, float]:
        """Make `rows.pairs` a column's derivatives, and return their totals."""
        if self.ready[:2] != (column, draw):
            self._differentiate(column, draw)
        return self.ready[2]


def _unit_for(total: float) -> float:
    return math.ldexp(1, max(LEAST_UNIT_EXPONENT, math.frexp(total)[1]))


def overflow_error(loss: Loss) -> ValueError:
    return ValueError(
        f"the {loss.name} loss overflowed; lower learning_rate, set max_delta_step, or rescale y or the weights"
    )


class Rounds:
    """A booster under construction. `train_loss` is the loss at the scores so far."""

    def __init__(self, team: Team, bins: Bins, scores: Scores, plan: Boosting, seeds: Array, n_done: int) -> None:
        """`seeds` has a line for each round and one more, with a seed for each column of scores."""
        self.scores, self.plan, self.seeds, self.n_done, peers = scores, plan, seeds, n_done, scores.peers
        self.grower, self.first_row = (
            TreeGrower(team, bins, plan, scores.rows.pairs, peers),
            sum(peers.gather(bins.n_rows)[: peers.rank]),
        )
        self.out, self.n_trees = empty_nodes(0, 1, 0), 0
        self.starts = np.zeros((seeds[n_done:-1].size + 1, 2), np.int64)
        self.units: Any = None
        self.train_loss = scores.evaluate(self._draw())

    def _draw(self) -> losses.Draw:
        return losses.Draw(self.plan.subsample, ~self.seeds[self.n_done, 0], self.first_row)

    def run_one(self) -> None:
        scores, grower, draw = self.scores, self.grower, self._draw()
        risky = []
        for column, seed in enumerate(self.seeds[self.n_done]):
            totals = scores.prepare(column, draw)
            if self.units != scores.units:
                self.units, self.objective, (slope, curvature) = (
                    scores.units,
                    grower.objective(scores.units, scores.weight_unit),
                    scores.units,
                )
                self.factors = np.array(
                    [self.plan.learning_rate * slope / curvature, curvature, slope / curvature * slope]
                )
            nodes = grower.grow(self.objective, totals, seed)
            if scores.loss.refits_leaves:
                self._refit_leaves(nodes)
            values = self._write(nodes)
            if scores.loss.can_overshoot and np.abs(values).max() > SAFE_VALUE:
                risky.append((column, self.n_trees - 1, grower.tree.leaves.copy(), scores.raw[column].copy()))
            losses.add_leaves(scores.team, grower.tree.leaves, values, scores.raw[column])
        self.n_done += 1
        before, self.train_loss = self.train_loss, scores.evaluate(self._draw())
        if risky:
            self._clip_until_below(before * (1 + 1e-9), risky)

    def _clip_until_below(self, loss: float, risky: list[tuple[int, int, Array, Array]]) -> None:
        """Where the hessians are tiny and nothing penalises the leaves, Newton's step can overshoot without limit."""
        scores = self.scores
        for limit in CLIP_LIMITS:
            if self.train_loss <= loss:
                return
            for column, tree, leaves, earlier_scores in risky:
                values = self.out.value[self.starts[tree, 0] : self.starts[tree + 1, 0], 0]
                np.clip(values, -limit, limit, out=values)
                scores.raw[column] = earlier_scores
                losses.add_leaves(scores.team, leaves, values, scores.raw[column])
            self.train_loss = scores.evaluate(self._draw())

    def _refit_leaves(self, nodes: Array) -> None:
        """A loss without curvature has its least at a quantile of the leaf's residuals."""
        scores, (n_rows, y, weights, *_), join = self.scores, self.scores.rows, self.scores.peers.join
        leaves, residuals = join(self.grower.tree.leaves), join(y[:n_rows] - scores.raw[0, :n_rows])
        own = (
            join(weights[:n_rows] if len(weights) else np.ones(n_rows))
            if len(weights) or scores.peers.size > 1
            else None
        )
        order, ends = np.argsort(leaves, kind="stable"), np.bincount(leaves, minlength=len(nodes)).cumsum()
        for node, rows in zip(nodes, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                step = weighted_quantile(residuals[rows], None if own is None else own[rows], scores.loss.level or 0.5)
                node["step"] = min(max(step * scores.units[1] / scores.units[0], node["low"]), node["high"])

    def _write(self, nodes: Array) -> Array:
        """Append a tree, and return its values."""
        (first, first_word), tree = self.starts[self.n_trees].tolist(), self.grower.tree
        needed = first + len(nodes), first_word + SET_WORDS * len(nodes) // 2
        if needed[0] > len(self.out.feature) or needed[1] > len(self.out.categories):
            share_done = (self.n_trees + 1) / len(self.starts)
            self.out = with_room(self.out, self.starts[self.n_trees], np.array(needed), share_done)
        n_words = booster.write(nodes, tree.words, tree.bins.features, self.out, first, first_word, self.factors)
        if self.scores.weight_unit != 1:
            self.out.weight[first : needed[0]] *= self.scores.weight_unit
        self.n_trees += 1
        self.starts[self.n_trees] = needed[0], first_word + n_words
        return self.out.value[first : needed[0], 0]

    def look(self, first: int = 0) -> Trees:
        """The trees grown here, from `first` on, as a view that is valid until the next round."""
        return Trees(self.out, self.starts).slice(first, self.n_trees)

    def finish(self) -> Trees:
        trees = trimmed(self.out, self.starts[: self.n_trees + 1])
        if not all(np.isfinite(array).all() for array in (trees.nodes.value, trees.nodes.impurity)):
            raise overflow_error(self.scores.loss)
        return trees
