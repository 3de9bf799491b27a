"""One booster while it grows: its scores, its trees so far and its metrics."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...kernels.boosting.schedule import BLOCK_ROUNDS, end_round
from ...kernels.jit import Array, Threads
from ...kernels.jit.programs import Line, Program, run_once
from ...memory import check_memory
from ...model.fitted import Model, empty_booster
from ...model.trees import Trees
from ..dataset import Dataset
from ..examples import Examples
from .dropout import Dropout
from .eval_set import EvalSet
from .grower import count_most_nodes
from .metrics import Metric
from .objectives.base import Objective
from .params import BoostingParams
from .rounds import Rounds
from .scores import Scores, new_schedule

SCORE_BYTES = 16  # for each row and column of scores, with one working copy
# One compiled call grows rounds of at most so many cells in all, and so many nodes. More would delay progress reports.
CELLS_PER_CALL = 50_000_000
NODES_PER_CALL = 1 << 17


class History(NamedTuple):
    """The values after each round, from the first of a model that is continued."""

    train_loss: list[float]
    metrics: dict[str, dict[str, list[float]]]  # by evaluation set and metric

    @property
    def columns(self) -> list[list[float]]:
        return [self.train_loss, *(column for columns in self.metrics.values() for column in columns.values())]

    @property
    def watched(self) -> list[float]:
        """The last metric of the last set."""
        return self.columns[-1]

    def extend(self, lines: Array) -> None:
        """`lines` is (rounds, columns)."""
        for column, values in zip(self.columns, lines.T.tolist(), strict=True):
            column += values


def new_history(set_names: Sequence[str], metrics: Sequence[Metric]) -> History:
    return History([], {name: {metric.name: [] for metric in metrics} for name in set_names})


def start_model(dataset: Dataset, objective: Objective, params: BoostingParams) -> Model:
    """A model without trees."""
    base = objective.start(objective.weigh(dataset.target), params.base_score, dataset.communicator)
    return empty_booster(dataset.schema, dataset.classes, base, objective.link, params.has_vector_leaves)


def check_room(datasets: Sequence[Dataset], eval_sets: Sequence[Examples], width: int, params: BoostingParams) -> None:
    """For boosters that are held at once, one on each dataset."""
    n_rows, n_held = sum(dataset.n_rows for dataset in datasets), sum(x.table.shape[0] for x in eval_sets)
    n_nodes = sum(count_most_nodes(params, dataset.n_rows) for dataset in datasets)
    n_bytes = SCORE_BYTES * width * (n_rows * (1 + params.has_vector_leaves) + n_held + 2 * n_nodes)
    n_bytes += 2 * sum(x.table.n_stored for x in eval_sets)
    job = f"boosting {width:,} score(s) for each of {n_rows + n_held:,} rows and {n_nodes:,} nodes"
    check_memory(n_bytes, job, "use fewer rows, folds, classes or leaves, or a forest")


class Booster:
    """`train` grows it, from `start` on if that is given. Every process holds all rows of the evaluation sets."""

    def __init__(
        self,
        threads: Threads,
        dataset: Dataset,
        objective: Objective,
        params: BoostingParams,
        seed: int,
        eval_sets: Sequence[Examples] = (),
        metrics: Sequence[Metric] = (),
        start: Model | None = None,
    ) -> None:
        self.dataset = dataset
        self.objective = objective
        self.metrics = metrics
        self.communicator = communicator = dataset.communicator
        self.start = dataclasses.replace(start or start_model(dataset, objective, params), schema=dataset.schema)
        communicator.together(lambda: check_room([dataset], eval_sets, objective.width, params))
        self.encoding, bins = dataset.boosting_features(threads, params.cat_encoding)

        target = objective.weigh(dataset.target)
        self.scores = scores = Scores(threads, target, self.raw_of(self.start), communicator)
        self.eval_sets = communicator.together(
            lambda: [EvalSet(threads, x, self.start, self.encoding) for x in eval_sets]
        )
        self.history = new_history([f"validation_{k}" for k in range(len(eval_sets))], metrics)
        self.latest = np.zeros(len(self.history.columns))
        self.block = np.empty((BLOCK_ROUNDS, len(self.latest)))
        measuring = communicator.together(self._measure_earlier_rounds)

        share = params.subsample if params.sampling_method == "uniform" else 1.0
        numbers = target.placement(communicator).numbers() if communicator.size > 1 and params.subsample < 1 else None
        schedule = new_schedule(seed, share, params.subsample_freq, numbers)
        self.now = schedule.now
        self.learning_rate = params.learning_rate
        params = params.for_features(self.encoding.sources, self.encoding.leaders)
        self.rounds = Rounds(threads, bins, scores, objective, params, schedule, self.eval_sets, self.latest[:1])

        ending = Line(end_round.bind(self.now, self.latest, self.block))
        self.dropout = Dropout(self.start, dataset.table, self.encoding, self.rounds, self.eval_sets, threads)
        self.program = Program([*self.dropout.around(self.rounds.lines), *self._failing_together(measuring), ending])
        self.now["number"] = self.start.n_rounds - 1
        run_once([*self.rounds.evaluation, ending])
        n_trees, most_nodes, _ = self.rounds.values.shape
        n_cells = max(1, *communicator.gather(dataset.n_cells))
        self.rounds_per_call = max(1, min(CELLS_PER_CALL // n_cells, NODES_PER_CALL // most_nodes) // n_trees)

    def _measure_earlier_rounds(self) -> list[Line]:
        """The rows or the metrics may have changed since. Returns the lines that measure after a round."""
        n_rounds, lines = self.start.n_rounds, []
        columns = [np.array(self.start.records.get("train_loss", ()))[:n_rounds]]
        for eval_set, out in zip(self.eval_sets, self.latest[1:].reshape(-1, max(1, len(self.metrics))), strict=True):
            own = eval_set.measure(self.objective, self.metrics, out)
            columns.append(eval_set.replay(own, out))
            lines += own
        self.history.extend(np.column_stack(columns))
        return lines

    def _failing_together(self, lines: list[Line]) -> list[Line]:
        """The user's metric may raise in one process only."""
        if self.communicator.size == 1 or Program(lines).is_compiled:
            return lines
        return [Line(lambda _: self.communicator.together(functools.partial(run_once, lines)))]

    @property
    def n_rounds(self) -> int:
        return len(self.history.train_loss)

    @property
    def learning_rate(self) -> float:
        """That of the next round."""
        return float(self.now["learning_rate"][0])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.now["learning_rate"] = rate

    @property
    def most_rounds(self) -> int:
        """The rounds that the next run of `program` may grow. All processes agree on it."""
        return min(self.rounds_per_call, BLOCK_ROUNDS - self.n_rounds % BLOCK_ROUNDS)

    @contextlib.contextmanager
    def advancing(self, n_rounds: int) -> Iterator[None]:
        """Inside this, `program` is to run so many times."""
        block, first = divmod(self.n_rounds, BLOCK_ROUNDS)
        self.rounds.make_room(n_rounds)
        if self.rounds.vectors:
            self.rounds.vectors.draw_directions(block)
        yield
        self.history.extend(self.block[first : first + n_rounds])

    def trees(self, n_rounds: int) -> Trees:
        """A copy of the first rounds, on the user's columns. Those of `start` are all among them."""
        own = self.rounds.store.trees(0, n_rounds - self.start.n_rounds)
        if not (np.isfinite(own.nodes.value).all() and np.isfinite(own.nodes.impurity).all()):
            raise self.objective.overflow_error()
        return self.dropout.weighted(Trees.join([self.start.trees, self.encoding.decode(own)]))

    def raw_of(self, model: Model) -> Array:
        """The training rows' scores by some of the rounds."""
        as_trained, table = self.encoding.as_trained(model, self.dataset.table)
        return as_trained.raw_outputs(table, 1, offsets=self.dataset.target.offsets)

    def model(self, n_rounds: int | None = None) -> Model:
        """The first rounds, by default all, with the whole history."""
        records: dict[str, Any] = {
            "train_loss": np.array(self.history.train_loss),
            "has_gaps": self.dataset.has_missing,
        }
        if self.dropout.is_on:
            records["learning_rates"] = np.array(self.dropout.rates[: n_rounds or self.n_rounds])
        if self.eval_sets:
            records["validation_loss"] = np.array(self.history.watched)
            records["evals_result"] = {
                name: {metric: np.array(x) for metric, x in columns.items()}
                for name, columns in self.history.metrics.items()
            }
        return dataclasses.replace(self.start, trees=self.trees(n_rounds or self.n_rounds), records=records)
