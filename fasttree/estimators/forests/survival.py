"""Random survival forests."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...data.archive import require
from ...kernels.jit import Array, frozen
from ...kernels.nodes import FIRST_NODE
from ...kernels.survival import add_jumps
from ...model.fitted import Model
from ...model.predictor import check_outputs
from ..base import predict_outputs, with_parameters
from ..docstrings import FOREST, documented
from ..parameters import NONE, Allowed, one_of
from ..survival import SURVIVAL, Survival
from ..trees.cart import DecisionTreeRegressor
from .random_forest import Forest


@documented(f"`unique_times_` and {FOREST}", SURVIVAL)
@with_parameters
class RandomSurvivalForest(Survival, Forest):
    """A forest for the time until an event. Each node splits where its rows' log-rank scores differ most."""

    _member = DecisionTreeRegressor
    _own_rules: ClassVar[dict[str, Allowed]] = {
        "criterion": one_of("log_rank"),
        "missing": one_of("learn"),
        "monotonic_cst": NONE,
        "ccp_alpha": Allowed("0", lambda value: value == 0),
    }

    criterion: str = "log_rank"
    max_features: str | float | None = "sqrt"
    min_samples_split: float = 6
    min_samples_leaf: float = 3

    def predict(self, X: Any) -> Array:
        """Risks: each row's cumulative hazard, summed over the distinct times of the training events."""
        return predict_outputs(self, X)[:, 0]

    @property
    def oob_prediction_(self) -> Array:
        return self._oob_outputs[:, 0]

    @property
    def estimator_(self) -> Any:
        return super().estimator_.set_params(criterion="squared_error")

    def _curves(self, X: Any, times: Array, is_survival: bool, base_margin: Any) -> Array:
        """The mean over the trees of the leaf's Kaplan–Meier or Nelson–Aalen estimate."""
        if base_margin is not None:
            raise ValueError("base_margin is for boosting")
        ascending, order = np.unique(times, return_inverse=True)
        model, columns = self._model, ascending.searchsorted(self.unique_times_).astype(np.int32)
        leaves, records = self.apply(X) + model.trees.starts[:-1, FIRST_NODE], model.records
        check_outputs(len(leaves), len(times), 2)
        sums = np.zeros((len(leaves), len(ascending) + 1))
        jumps = frozen(records["jump_starts"]), columns[records["jump_places"]], frozen(records["jump_hazards"])
        add_jumps(leaves, *jumps, is_survival, sums)
        curves = sums.cumsum(axis=1, out=sums).take(order, axis=1)
        curves /= -len(model.trees) if is_survival else len(model.trees)
        return np.add(curves, 1, out=curves).clip(0, out=curves) if is_survival else curves

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "times" in model.records:
            starts, places, hazards = (model.records[f"jump_{name}"] for name in ("starts", "places", "hazards"))
            is_typed = (starts.dtype, places.dtype, hazards.dtype) == (np.int64, np.uint32, np.float64)
            is_rising = starts.shape == (len(model.trees.nodes.feature) + 1,) and np.diff(starts, prepend=0).min() >= 0
            is_inside = places.shape == hazards.shape == (starts[-1],) and (places < len(model.records["times"])).all()
            require(is_typed and is_rising and is_inside, "a curve is out of range")
