"""The columns that `--weight`, `--offset` and `--group` name."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..builders.boosting.objectives.ranking import LambdaRank
from ..builders.boosting.ranking import Ranking
from ..builders.examples import Target
from ..data.targets import read_ids, read_numbers, read_weights
from ..estimators.base import predict_outputs
from ..estimators.boosting.predicting import boosted_outputs
from ..kernels.jit import Array
from .report import measure

KINDS = {"weight": "number", "offset": "number", "group": "text"}


class Companions(NamedTuple):
    weight: Array | None = None
    offset: Array | None = None
    group: Array | None = None

    @classmethod
    def read(cls, names: dict[str, str], columns: Any) -> Companions:
        """`names` gives the column of each flag, and `columns` holds them by name."""
        found = {}
        for flag, name in names.items():
            cells, title = columns[name].to_numpy(zero_copy_only=False), f"--{flag} {name!r}"
            if flag == "weight":
                read_weights(cells, len(cells), title, may_vanish=True)
            if flag == "group":
                read_ids(cells, len(cells), title)
            found[flag] = cells if flag == "group" else read_numbers(cells, None, title)
        return cls(**found)

    def take(self, rows: Any) -> Companions:
        return Companions._make(None if x is None else x[rows] for x in self)

    def fit_arguments(self, estimator: Any) -> dict[str, Any]:
        group = "qid" if estimator._estimator_type == "ranker" else "groups" if hasattr(estimator, "effort") else None
        arguments = {"sample_weight": self.weight, "base_margin": self.offset, group: self.group}
        return {name: x for name, x in arguments.items() if name and x is not None}

    def outputs(self, estimator: Any, X: Any) -> Array:
        return predict_outputs(estimator, X) if self.offset is None else boosted_outputs(estimator, X, self.offset)

    def measure(self, estimator: Any, outputs: Array, truth: Array, labels: list[Any] | None) -> dict[str, Any]:
        if estimator._estimator_type != "ranker":
            return measure(outputs, truth, labels, self.weight)
        LambdaRank().check_targets(truth)
        ranking = Ranking(Target(truth, self.weight, 0, queries=read_ids(self.group, len(truth), "--group")[1]))
        return {"ndcg@10": ranking.ndcg(outputs[:, 0], 10), "map@10": ranking.mean_average_precision(outputs[:, 0], 10)}


def check_offset(estimator: Any, names: dict[str, str]) -> None:
    if "offset" in names and not estimator._is_boosted:
        raise ValueError(f"--offset is for boosting, not for a {type(estimator).__name__}")
