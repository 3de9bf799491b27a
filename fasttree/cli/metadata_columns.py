"""The columns that `--weight`, `--offset`, `--group` and `--event` name."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..builders.boosting.metrics import measure_areas
from ..builders.boosting.objectives.ranking import LambdaRank, Ranking
from ..builders.examples import Target
from ..builders.survival import concordance
from ..data.targets import read_censored, read_ids, read_numbers, read_weights
from ..estimators.base import predict_outputs
from ..estimators.boosting.predicting import boosted_outputs
from ..kernels.jit import Array
from .report import measure

KINDS = {"weight": "number", "offset": "number", "group": "text", "event": None}


class MetadataColumns(NamedTuple):
    weight: Array | None = None
    offset: Array | None = None
    group: Array | None = None
    event: Array | None = None

    @classmethod
    def read(cls, names: dict[str, str], columns: Any) -> MetadataColumns:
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

    def take(self, rows: Any) -> MetadataColumns:
        return MetadataColumns._make(None if x is None else x[rows] for x in self)

    def with_events(self, y: Array) -> Array:
        if self.event is not None and not np.isin(self.event, (0, 1)).all():
            raise ValueError("--event must be 1 or true where an event was seen, and else 0 or false")
        return y if self.event is None else np.column_stack([self.event, read_numbers(y, None, "the target")])

    def fit_arguments(self, estimator: Any) -> dict[str, Any]:
        group = "qid" if estimator._estimator_type == "ranker" else "groups" if hasattr(estimator, "effort") else None
        arguments = {"sample_weight": self.weight, "base_margin": self.offset, group: self.group}
        return {name: x for name, x in arguments.items() if name and x is not None}

    def outputs(self, estimator: Any, X: Any) -> Array:
        return predict_outputs(estimator, X) if self.offset is None else boosted_outputs(estimator, X, self.offset)

    def measure(self, estimator: Any, outputs: Array, truth: Array, labels: list[Any] | None) -> dict[str, Any]:
        if estimator._estimator_type == "survival":
            y = read_censored(self.with_events(truth), len(truth), "the target")
            return {"concordance": concordance(outputs[:, 0], y, self.weight)}
        if estimator._estimator_type == "outlier_detector":
            return {"auc": float(measure_areas(outputs, truth == 1, self.weight)[0])}
        if estimator._estimator_type != "ranker":
            return measure(outputs, truth, labels, self.weight)
        LambdaRank().check_targets(truth)
        ranking = Ranking(Target(truth, self.weight, 0, queries=read_ids(self.group, len(truth), "--group")[1]))
        return {"ndcg@10": ranking.ndcg(outputs[:, 0], 10), "map@10": ranking.mean_average_precision(outputs[:, 0], 10)}


def check_offset(estimator: Any, names: dict[str, str]) -> None:
    if "offset" in names and not estimator._is_boosted:
        raise ValueError(f"--offset is for boosting, not for a {type(estimator).__name__}")
