"""A fit in another library's ways, on the core that our own estimators use."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from ..builders.boosting.booster import start_model
from ..builders.boosting.metrics import Metric
from ..builders.examples import Examples
from ..estimators.base import Estimator, adopt, fitted_model
from ..estimators.boosting.eval_sets import read_eval_set
from ..estimators.boosting.fitting import fit_dataset, read_boosting_dataset, translate
from ..estimators.boosting.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from ..estimators.boosting.ranker import GradientBoostingRanker
from ..estimators.boosting.translation import Conventions
from ..estimators.checkpoints import Checkpoint
from ..estimators.inputs import Rows
from ..importers.models import from_model
from .rounds import Watcher

BOOSTERS = {
    "classifier": GradientBoostingClassifier,
    "regressor": GradientBoostingRegressor,
    "ranker": GradientBoostingRanker,
}


def new_booster(task: str, parameters: dict[str, Any], earlier: Any) -> Any:
    """`earlier` is a model to go on from, for `n_estimators` further rounds: ours, the original's, or its file."""
    booster: Any = BOOSTERS[task](**parameters)
    if earlier is not None:
        earlier = vars(earlier).get("_booster", earlier) if hasattr(earlier, "_named") else earlier
        start = fitted_model(earlier if isinstance(earlier, Estimator) else from_model(earlier))
        adopt(booster.set_params(warm_start=True, n_estimators=booster.n_estimators + start.n_rounds), start)
    return booster


def count_earlier(booster: Any) -> int:
    """The rounds that a booster has before its fit."""
    return booster.n_estimators_ if booster.warm_start else 0


class Plan(NamedTuple):
    booster: Any  # one of our estimators
    rows: Rows
    conventions: Conventions
    watcher: Watcher
    adds_offsets: bool = False  # An evaluation set's offsets add to the base, and do not take its place.

    @property
    def metrics(self) -> list[Metric]:
        return [measure.metric._replace(name=str(k)) for k, measure in enumerate(self.watcher.measures)]

    def fit(self, sets: list[tuple[str, Rows]]) -> Any:
        """`sets` are the evaluation sets with their names. Returns the fitted booster."""
        booster, watcher = self.booster, self.watcher
        dataset = read_boosting_dataset(booster, self.rows, self.conventions)
        objective, params = translate(booster, dataset, self.conventions)
        eval_sets = [read_eval_set(dataset, rows, objective, needs_like_offsets=False) for _, rows in sets]
        for k, (table, target) in enumerate(eval_sets):
            if self.adds_offsets and target.offsets is not None and dataset.target.offsets is None:
                start = fitted_model(booster) if booster.warm_start else start_model(dataset, objective, params)
                eval_sets[k] = Examples(table, target._replace(offsets=target.offsets + start.base))
        watcher.prepare([name for name, _ in sets], count_earlier(booster), booster)
        options: Any = {"callbacks": [watcher], "metrics": self.metrics}
        model = fit_dataset(booster, dataset, eval_sets, Checkpoint(booster), self.conventions, **options)
        records = {name: x for name, x in model.records.items() if name != "evals_result"}
        if watcher.history:
            records["evals_result"] = watcher.curves()
        return adopt(booster, dataclasses.replace(model, records=records))
