"""DART (Rashmi and Gilad-Bachrach, 2015): a round grows without some earlier ones, and shares their weight."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from ...data.tables import Table
from ...kernels.jit import Array, Threads
from ...kernels.nodes import FIRST_NODE
from ...model.fitted import Model
from ...model.trees import Trees
from ..categories import Encoding
from .scores import EvalSet
from .stages import RoundState


class Dropout:
    """The stored trees stay as grown. `shrinkings` lists, for each new round, which it dropped and their factor.

    What a round drops follows from the seed, so the weights of a model that is continued can be found again.
    """

    def __init__(
        self,
        start: Model,
        table: Table,
        encoding: Encoding,
        state: RoundState,
        eval_sets: Sequence[EvalSet],
        threads: Threads,
    ) -> None:
        self.start = start
        self.table = table
        self.encoding = encoding
        self.state = state
        self.eval_sets = eval_sets
        self.params = state.params
        self.style = state.params.variant.drop_style
        self.now = state.schedule.now
        self.n_jobs = threads.n_threads
        self.is_on = self.params.drop_rate > 0 or self.style.drops_one
        self.weights = np.empty(0)  # of the rounds so far, with their learning rates
        self.shrinkings: list[tuple[Array, float]] = []
        self.grown = list(start.rounds()) if self.is_on else []
        self.factors = np.ones(len(self.grown))  # on the values in `grown`
        self.rates: list[float] = []  # of the rounds so far, which a callback may have set
        known = [*start.records.get("learning_rates", ())]
        rates = [known[k] if k < len(known) else self.params.learning_rate for k in range(len(self.grown))]
        self.earlier_shrinkings = [*map(self._plan, rates)]

    def _draw(self) -> Array:
        params, n_rounds = self.params, len(self.weights)
        rng = np.random.default_rng([int(self.state.schedule.seed), n_rounds, 1])
        if rng.random() < params.skip_drop or not n_rounds:
            return np.empty(0, np.int64)
        shares = np.ones(n_rounds) if self.style.is_uniform else self.weights / self.weights.mean()
        rate = min(params.drop_rate, params.max_drop / n_rounds) if self.style.is_uniform else params.drop_rate
        dropped = np.flatnonzero(rng.random(n_rounds) < rate * shares)[: params.max_drop]
        return dropped if len(dropped) or not self.style.drops_one else rng.choice(n_rounds, 1, p=shares / n_rounds)

    def _plan(self, rate: float) -> tuple[Array, float]:
        """Add a round to `weights`. Returns those that it drops, and the factor on them."""
        k = len(dropped := self._draw())
        self.rates.append(rate)
        ways = {"count": (k + 1, k), "tree": (k + rate, k), "forest": (1 + rate, 1)}
        divisor, kept = ways[self.style.normalize] if k else (1, 1)
        self.weights[dropped] *= kept / divisor
        self.weights = np.append(self.weights, rate / divisor)
        return dropped, kept / divisor

    def drop_rounds(self) -> bool:
        """Take the rounds that the next one leaves out from the scores, and return whether there are any."""
        if not self.is_on:
            return False
        self.rate = float(self.now["learning_rate"][0])
        self.shrinkings.append(self._plan(self.rate))
        self.now["learning_rate"] = self.weights[-1]
        dropped, factor = self.shrinkings[-1]
        if not len(dropped):
            return False
        trees = _scaled(Trees.join([self.grown[k] for k in dropped]), self.factors[dropped])
        model = dataclasses.replace(self.start, trees=trees, base=np.zeros(self.start.width))
        for eval_set in self.eval_sets:
            eval_set.scores.raw -= (1 - factor) * model.raw_outputs(eval_set.table, self.n_jobs)
        model, table = self.encoding.as_trained(model, self.table)
        self.left_out = model.raw_outputs(table, self.n_jobs)
        self.state.updates.scores.raw -= self.left_out
        return True

    def restore_rounds(self) -> bool:
        """Put the dropped rounds back with their new weights, and return whether there are any."""
        if not self.is_on:
            return False
        dropped, factor = self.shrinkings[-1]
        own = self.state.store.last_round()
        self.grown.append(self.encoding.decode(own.take(np.arange(len(own)))))
        self.factors = np.append(self.factors, 1.0)
        self.now["learning_rate"] = self.rate
        if not len(dropped):
            return False
        self.factors[dropped] *= factor
        self.state.updates.scores.raw += factor * self.left_out
        return True

    def weighted(self, trees: Trees) -> Trees:
        """The first rounds, with the weights that they had after the last of them."""
        if not self.is_on:
            return trees
        factors = np.ones(len(trees) // self.start.trees_per_round)
        for dropped, factor in self.shrinkings[: max(0, len(factors) - self.start.n_rounds)]:
            factors[dropped] *= factor
        for dropped, factor in self.earlier_shrinkings[len(factors) :]:  # A checkpoint may be past the best round.
            factors[dropped[dropped < len(factors)]] /= factor
        return _scaled(trees, factors)


def _scaled(trees: Trees, factors: Array) -> Trees:
    """Multiply the values of each round by its factor."""
    sizes = np.diff(trees.starts[:: len(trees) // len(factors), FIRST_NODE])
    return trees.with_nodes(trees.nodes._replace(value=trees.nodes.value * factors.repeat(sizes)[:, None]))
