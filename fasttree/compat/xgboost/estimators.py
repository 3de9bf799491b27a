"""XGBoost's own `train`, `cv` and estimators, with our Booster."""

from __future__ import annotations

import functools
import json
import warnings
from typing import Any

import xgboost
from xgboost import training

from ...estimators.boosting.predicting import with_rounds
from ...export.xgboost import to_xgboost
from ...kernels.jit import Array
from ..hosting import Hosted, all_or_nothing, rebound, with_shortcut
from ..rounds import for_task, session
from .booster import Booster
from .matrices import KeptRows


class _Fold(training.CVPack):
    __init__ = rebound(training.CVPack.__init__, Booster=Booster)


def _in_session(function: Any, n_positional: int) -> Any:
    """As in XGBoost, the arguments that should have names may still come in their order."""

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if named := dict(zip(function.__kwdefaults__, arguments[n_positional:], strict=False)):
            warnings.warn(f"Pass `{', '.join(named)}` as keyword args.", FutureWarning, stacklevel=2)
        with session(**named, **keywords):
            return function(*arguments[:n_positional], **named, **keywords)

    return run


_make_folds = rebound(training.mknfold, CVPack=_Fold, mkgroupfold=rebound(training.mkgroupfold, CVPack=_Fold))
train = _in_session(rebound(training.train, Booster=Booster), 3)
cv = _in_session(rebound(training.cv, mknfold=_make_folds), 3)


def _with_our_rounds(fit: Any) -> Any:
    return all_or_nothing(rebound(fit, train=train))


class XGBModel(Hosted, xgboost.XGBModel):
    """`xgboost.XGBModel` on fasttree's rounds."""

    fit = _with_our_rounds(xgboost.XGBModel.fit)
    predict = with_shortcut(xgboost.XGBModel.predict)

    def _create_dmatrix(self, ref: Any, enable_categorical: bool = False, **fields: Any) -> Any:
        return KeptRows(**fields)

    def _as_fasttree(self) -> Any:
        return self._held and for_task(
            with_rounds(self._held, self._get_iteration_range(None)), getattr(self, "classes_", None)
        )

    def _restore(self, parts: Any) -> None:
        self._Booster = Booster._from_parts(*parts)

    def _upgrade(self, state: dict[str, Any]) -> None:
        held, best = state.get("_booster"), state.get("_best")
        xgboost.XGBModel.__init__(self)
        self.__dict__.update({name: x for name, x in state.items() if name not in ("_booster", "_best")})
        if not held:
            return
        try:
            plain = to_xgboost(with_rounds(held, (0, 1)))
        except ValueError:
            return self._become(with_rounds(held, best and (0, best[0] + 1)))
        if best:
            plain.best_iteration, plain.best_score = best
        if hasattr(held, "classes_"):
            self.n_classes_ = 2 if held.n_outputs_ > 1 else len(held.classes_)
            self._labels = held.classes_ if held.n_outputs_ == 1 else None
            self.objective = json.loads(plain.save_config())["learner"]["objective"]["name"]
        self._restore((held, plain, {}, False))


class XGBRegressor(xgboost.XGBRegressor, XGBModel):
    """`xgboost.XGBRegressor` on fasttree's rounds."""


class XGBRanker(xgboost.XGBRanker, XGBModel):
    """`xgboost.XGBRanker` on fasttree's rounds."""

    fit = _with_our_rounds(xgboost.XGBRanker.fit)


class XGBClassifier(xgboost.XGBClassifier, XGBModel):
    """`xgboost.XGBClassifier` on fasttree's rounds."""

    _fit = rebound(xgboost.XGBClassifier.fit, train=train)
    _labels: Any = None  # Only an old pickle has other classes than 0, 1, ...

    @all_or_nothing
    @functools.wraps(_fit)
    def fit(self, *arguments: Any, **keywords: Any) -> Any:
        self.__dict__.pop("_labels", None)
        return self._fit(*arguments, **keywords)

    @property
    def classes_(self) -> Array:
        return super().classes_ if self._labels is None else self._labels

    predict = with_shortcut(xgboost.XGBClassifier.predict)
    predict_proba = with_shortcut(xgboost.XGBClassifier.predict_proba)
