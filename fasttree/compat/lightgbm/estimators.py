"""LightGBM's own `train`, `cv` and estimators, with our Booster."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import lightgbm
from lightgbm import engine

from ...estimators.base import fitted_model, unwrapped
from ...export.lightgbm import Setup
from ...kernels.jit import count_threads
from ..hosting import Hosted, all_or_nothing, rebound, with_shortcut
from ..rounds import as_regressor, for_task, session
from .booster import Booster
from .datasets import Dataset


class _Opener(type):
    """In `train`, the name `Booster` makes ours, and `isinstance` must still take LightGBM's."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Booster:
        return Booster(*arguments, **keywords)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, lightgbm.Booster)


_train = rebound(engine.train, Booster=_Opener("Booster", (), {}))
_make_folds = rebound(engine._make_n_folds, Booster=Booster)


def _make_folds_of_rows(*arguments: Any, **keywords: Any) -> Any:
    (arguments[0] if arguments else keywords["full_data"]).free_raw_data = False
    return _make_folds(*arguments, **keywords)


_cv = rebound(engine.cv, _make_n_folds=_make_folds_of_rows)


@functools.wraps(engine.train)
def train(*arguments: Any, **keywords: Any) -> Any:
    given = inspect.signature(engine.train).bind(*arguments, **keywords).arguments
    with session(**given):
        booster = _train(**given | {"keep_training_booster": True})
    return booster if given.get("keep_training_booster") else booster._end_at_best()


@functools.wraps(engine.cv)
def cv(*arguments: Any, **keywords: Any) -> Any:
    with session(**inspect.signature(engine.cv).bind(*arguments, **keywords).arguments):
        return _cv(*arguments, **keywords)


class LGBMModel(Hosted, lightgbm.LGBMModel):
    """`lightgbm.LGBMModel` on fasttree's rounds."""

    fit = all_or_nothing(rebound(lightgbm.LGBMModel.fit, train=train, Dataset=Dataset))
    predict = with_shortcut(lightgbm.LGBMModel.predict)

    def _process_n_jobs(self, n_jobs: int | None) -> int:
        return count_threads(n_jobs or None)

    def _as_fasttree(self) -> Any:
        return self._held and for_task(unwrapped(self._Booster), self._classes)

    def _restore(self, parts: Any) -> None:
        self._Booster = Booster._from_parts(*parts)

    def _upgrade(self, state: dict[str, Any]) -> None:
        lightgbm.LGBMModel.__init__(self)
        self.__dict__.update(
            {name: x for name, x in state.items() if name[-1] != "_" and name not in ("kwargs", "_booster")}
        )
        self._objective = self.objective
        self.set_params(**state["kwargs"])
        if not (held := state.get("_booster")):
            return
        self._evals_result, self._best_score = state["evals_result_"], state["best_score_"]
        self._objective, self._best_iteration = state["objective_"], state["best_iteration_"]
        self._n_features = self._n_features_in = held.n_features_in_
        self.fitted_, self._fitted_with_feature_names = True, bool(fitted_model(held).schema.names)
        if hasattr(held, "classes_"):
            self._le = lightgbm.sklearn._LGBMLabelEncoder().fit(held.classes_)
            self._classes, self._n_classes = held.classes_, len(held.classes_)
        held = as_regressor(held, "squared_error", "identity") if callable(self._objective) else held
        setup = Setup(None, {}, state["feature_name_"], ())
        self._restore((held, setup, {}, self._best_iteration, self._best_score))


class LGBMRegressor(lightgbm.LGBMRegressor, LGBMModel):
    """`lightgbm.LGBMRegressor` on fasttree's rounds."""


class LGBMRanker(lightgbm.LGBMRanker, LGBMModel):
    """`lightgbm.LGBMRanker` on fasttree's rounds."""


class LGBMClassifier(lightgbm.LGBMClassifier, LGBMModel):
    """`lightgbm.LGBMClassifier` on fasttree's rounds."""

    fit = all_or_nothing(lightgbm.LGBMClassifier.fit)
    predict = with_shortcut(lightgbm.LGBMClassifier.predict)
    predict_proba = with_shortcut(lightgbm.LGBMClassifier.predict_proba)
