"""The Booster that LightGBM's `train` and `cv` drive."""

from __future__ import annotations

import contextlib
import copy
import copyreg
import dataclasses
import os
import re
from typing import Any

import lightgbm
import numpy as np

from ...builders.examples import Target
from ...builders.reader import Rows
from ...data.frames import is_sparse
from ...estimators.base import adopt, fitted_model
from ...estimators.boosting.predicting import with_rounds
from ...export.lightgbm import Setup, lightgbm_text, spell_names
from ...importers.lightgbm import from_text
from ...importers.models import from_model
from ...kernels.jit import Array
from ...model.fitted import apply_link
from ..rounds import Rounds, Session, outputs_of, target_for
from .datasets import Fields, constructed, read_fields
from .parameters import LightGBMSettings, given_value, plan_fit, spellings

# By objective, the metrics that our kernels compute. LightGBM computes any other.
OF_NUMBERS = {"l2": "rmse", "rmse": "rmse", "l1": "mae"}
OUR_METRICS = dict.fromkeys(("regression", "regression_l1", "huber", "quantile", "mape"), OF_NUMBERS) | {
    "binary": {"binary_logloss": "logloss", "binary_error": "error", "auc": "auc"},
    "multiclass": {"multi_logloss": "logloss"},
}
as_result = getattr(lightgbm.basic, "EvalResult", lambda *fields: fields)  # a plain tuple before 4.7


def _categorical_columns(dataset: Any, params: dict[str, Any]) -> Any:
    names, chosen = dataset.feature_name, dataset.categorical_feature
    if not isinstance(chosen, list):
        chosen = given_value(params, "categorical_feature") or "auto"
    if isinstance(chosen, str) and chosen != "auto":
        chosen = [int(x) if x.isdigit() else x for x in chosen.removeprefix("name:").split(",")]
    if isinstance(names, str) or isinstance(chosen, str):
        return chosen
    return [list(names).index(x) if x in names else x for x in chosen]


def _changing(name: str) -> Any:
    def method(booster: Booster, *arguments: Any, **keywords: Any) -> Any:
        booster._load()
        booster._rounds = booster._model = None
        return getattr(lightgbm.Booster, name)(booster, *arguments, **keywords)

    return method


class Booster(lightgbm.Booster):
    """A `lightgbm.Booster` whose rounds and predictions are fasttree's.

    LightGBM loads the model when one of its own methods first needs it. After a method that changes the trees, only
    LightGBM has them.
    """

    _rounds: Any = None  # while it can grow
    _model: Any = None  # our estimator, unless the rounds have gone on since
    _served: Any = (None, None)  # see `Hosted`
    _best = property(lambda booster: booster.best_iteration)
    _network = False

    def __init__(self, params: dict[str, Any], train_set: Any) -> None:
        session: Any = Session.current.get()
        self.params = copy.deepcopy(params) | train_set.get_params()
        self._is_watched = bool(session.arguments.get("feval")) or params.get("objective") == "none"
        self.best_iteration, self.best_score, self._train_data_name = -1, {}, "training"
        self.valid_sets: list[Any] = []
        self.name_valid_sets: list[str] = []
        self._fields: dict[Any, Fields] = {}
        self._targets: dict[Any, Target | None] = {}
        earlier = session.arguments.get("init_model") if train_set._predictor is not None else None
        self._rounds = Rounds(earlier and _all_rounds(earlier), zeroes_stumps=True)
        self._rates: list[float | None] = [1.0] * self._rounds.n_rounds  # None for a round without a split
        self._train_on(train_set)

    def _train_on(self, dataset: Any) -> None:
        self.train_set, names = dataset, dataset.feature_name
        self._names = None if isinstance(names, str) or all(re.fullmatch(r"Column_\d+", x) for x in names) else [*names]
        self._fields[None] = fields = read_fields(constructed(dataset) if self._is_watched else dataset)
        self.train_set_version = dataset.version
        known = self._names or fields.X.names or fields.X.keys
        if len(spell_names(known or [])) not in (0, fields.X.shape[1]):
            raise ValueError(f"feature_name has {len(known or ())} names, but the data has {fields.X.shape[1]} columns")
        dataset._has_non_default_feature_names = bool(known)
        self._parse()

    def _parse(self) -> None:
        self._parsed = LightGBMSettings(self.params, self._fields[None].X.shape[1])
        self._rounds.follow(
            plan_fit(self._parsed, self._fields[None], _categorical_columns(self.train_set, self.params))
        )
        self._rate = self._parsed["learning_rate"]
        self._metrics = [OUR_METRICS.get(self._parsed.values["objective"], {}).get(x) for x, _ in self._parsed.metrics]
        self._targets.clear()

    def add_valid(self, data: Any, name: str) -> Any:
        if not self._rounds or not isinstance(data, lightgbm.Dataset):
            return super().add_valid(data, name)
        self._fields[len(self.valid_sets)] = fields = read_fields(constructed(data) if self._is_watched else data)
        self._rounds.add(len(self.valid_sets), Rows(fields.X, None, None, fields.init_score))
        self.valid_sets.append(data)
        self.name_valid_sets.append(name)
        return self

    def reset_parameter(self, params: dict[str, Any]) -> Booster:
        replaced = {x for name in params for x in spellings().get(name, ())}  # Another spelling might win.
        self.params = {name: x for name, x in self.params.items() if name not in replaced} | params
        if self._rounds and len(params) == 1 and float(given_value(params, "learning_rate", 0)) > 0:
            self._rate = float(given_value(params, "learning_rate"))
            self._rounds.set_rate(self._rate)
        elif self._rounds:
            self._parse()
        return self

    def update(self, train_set: Any = None, fobj: Any = None) -> bool:
        if not self._rounds:
            raise lightgbm.basic.LightGBMError("this Booster has no training data; set keep_training_booster=True")
        if fobj and self._parsed.values["objective"] != "custom":
            self.reset_parameter({"objective": "none"})
        if not fobj and self._parsed.values["objective"] == "custom":
            raise lightgbm.basic.LightGBMError("Cannot update due to null objective function.")
        if train_set not in (None, self.train_set) or self.train_set.version != self.train_set_version:
            self._train_on(train_set or self.train_set)
        has_splits = self._rounds.grow(fobj and (lambda raw: fobj(raw, constructed(self.train_set))), order="F")
        self._rates.append(self._rate if has_splits or not self._rates else None)
        self._forget()
        return not has_splits

    def rollback_one_iter(self) -> Booster:
        if not self._rounds:
            return _changing("rollback_one_iter")(self)
        self._rounds.settle()
        while self._rates and self._rates.pop() is None:
            pass
        self._rounds.n_rounds = n_rounds = len(self._rates)
        self._rounds.estimator = with_rounds(self._rounds.estimator, (0, n_rounds)) if n_rounds else None
        self._forget()
        return self

    def _evaluate(self, key: int | None, name: str, feval: Any) -> list[Any]:
        if not self._rounds:
            raise lightgbm.basic.LightGBMError("this Booster has no datasets; set keep_training_booster=True")
        fields, metrics, objective = self._fields[key], self._parsed.metrics, self._parsed.values["objective"]
        if key not in self._targets:
            n_classes = {"binary": 2, "multiclass": self._parsed["num_class"]}.get(objective, 0)
            y = fields.label > 0 if objective == "binary" else fields.label
            self._targets[key] = target_for(self._metrics, y, fields.weight, n_classes)
        if target := self._targets[key]:
            values = self._rounds.measure(key, target, self._metrics)
            values = [x * x if title == "l2" else x for x, (title, _) in zip(values, metrics, strict=True)]
        else:
            values = self._parsed.evaluate(fields, self._rounds.raw(key)) if metrics else []
        results = [
            as_result(name, title, x, is_maximised) for x, (title, is_maximised) in zip(values, metrics, strict=True)
        ]
        for function in filter(None, [feval] if callable(feval) else feval or ()):
            found = function(
                self._predictions(key), constructed(self.train_set if key is None else self.valid_sets[key])
            )
            results += [as_result(name, *x) for x in (found if isinstance(found, list) else [found])]
        return results

    def _predictions(self, key: int | None) -> Array:
        raw, link = self._rounds.raw(key).copy(), self._rounds.core.objective.link
        outputs = apply_link("sigmoid" if link == "logistic" else link, raw)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def eval(self, data: Any, name: str, feval: Any = None) -> list[Any]:
        if self._rounds and data is not self.train_set and data not in self.valid_sets:
            self.add_valid(data, name)
        return self._evaluate(
            self.valid_sets.index(data) if self._rounds and data in self.valid_sets else None, name, feval
        )

    def eval_train(self, feval: Any = None) -> list[Any]:
        return self._evaluate(None, self._train_data_name, feval)

    def eval_valid(self, feval: Any = None) -> list[Any]:
        return [x for key, name in enumerate(self.name_valid_sets) for x in self._evaluate(key, name, feval)]

    @property
    def _held(self) -> Any:
        """Our estimator. As in LightGBM, a round without a split is not kept."""
        if self._model is None and self._rounds and (estimator := self._rounds.fitted()):
            model, kept = fitted_model(estimator), [k for k, rate in enumerate(self._rates) if rate is not None]
            if len(kept) < len(self._rates):
                trees = model.trees.take(np.arange(len(model.trees)).reshape(model.n_rounds, -1)[kept].reshape(-1))
                model = dataclasses.replace(
                    model, trees=trees, records=model.records | {"train_loss": model.records["train_loss"][kept]}
                )
            if self._names and not model.schema.names and len({*self._names}) == len(self._names):
                model = dataclasses.replace(
                    model, schema=dataclasses.replace(model.schema, names=self._names, keys=None)
                )
            rates = [self._rates[k] or 1.0 for k in kept]
            rates[0] = 1.0 if np.any(model.base) else rates[0]  # The first trees also hold the base.
            self._setup = Setup(self._parsed.objective_line, self._parsed.values, self._names, rates)
            self._model = adopt(copy.copy(estimator), model)
        return self._model

    def _as_fasttree(self) -> Any:
        held = self._held
        return held and copy.copy(with_rounds(held, (0, min(max(0, self.best_iteration), held.n_estimators_))))

    def _end_at_best(self) -> Booster:
        self._model = self.free_dataset()._as_fasttree()
        self._unload()
        return self

    def free_dataset(self) -> Booster:
        self._model, self._rounds, self.name_valid_sets = self._held, None, []
        for name in "train_set", "valid_sets", "_fields", "_targets", "_parsed":
            vars(self).pop(name, None)
        return self

    def _parts(self) -> tuple[Any, ...]:
        return (
            self._held,
            tuple(self._setup) if self._setup else None,
            self.params,
            self.best_iteration,
            self.best_score,
        )

    @classmethod
    def _from_parts(cls, model: Any, setup: Any, params: Any, best_iteration: int, best_score: Any) -> Booster:
        booster = cls.__new__(cls)
        vars(booster).update(params=params, best_iteration=best_iteration, best_score=best_score, name_valid_sets=[])
        booster._model, booster._setup = model, setup and Setup(*setup)
        return booster

    def _load(self) -> None:
        """Take the handle, and what else LightGBM sets, from a Booster that has read our text."""
        if "_handle" not in vars(self):
            with self._parsed.booster() if self._held is None else contextlib.nullcontext() as empty:
                loaded = lightgbm.Booster(
                    model_str=empty.model_to_string() if empty else lightgbm_text(self._held, self._setup)
                )
            self.__dict__ = vars(loaded) | vars(self)
            del loaded._handle

    def _unload(self) -> None:
        if "_handle" in vars(self):
            lightgbm.Booster.__del__(self)
            del self._handle

    def _forget(self) -> None:
        self._model = None
        self._unload()

    __del__ = _unload

    def __getattr__(self, name: str) -> Any:
        is_theirs = name in ("_handle", "pandas_categorical") or name.startswith("_Booster__")
        if is_theirs and "_handle" not in vars(self):
            self._load()
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        self._load()
        own = ("_rounds", "_model", "_served", "_setup", "_fields", "_targets", "_parsed")
        return {name: x for name, x in super().__getstate__().items() if name not in own}

    def __reduce__(self) -> Any:
        """A pickle is LightGBM's own, and opens without fasttree."""
        return copyreg._reconstructor, (lightgbm.Booster, object, None), self.__getstate__()  # type: ignore[attr-defined]

    model_from_string, set_leaf_output, shuffle_models = map(
        _changing, ("model_from_string", "set_leaf_output", "shuffle_models")
    )

    def current_iteration(self) -> int:
        if self._rounds:
            return len(self._rates) - self._rates.count(None)
        return self._model.n_estimators_ if self._model else super().current_iteration()

    def num_feature(self) -> int:
        return self._model.n_features_in_ if self._model else super().num_feature()

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        is_theirs = (
            pred_leaf
            or validate_features
            or kwargs.get("pred_early_stop")
            or isinstance(data, str | os.PathLike | lightgbm.Dataset)
        )
        outputs, part = None, None if is_theirs else self._part(max(0, start_iteration), num_iteration)
        if part and not pred_contrib:
            outputs = outputs_of(part, data, given_value(kwargs, "num_threads") if kwargs else None, raw_score)
        elif part and not is_sparse(data):
            with contextlib.suppress(ValueError, TypeError):
                values = np.atleast_3d(part.shap_values(data))
                expected = np.broadcast_to(part.expected_value_, (len(values), 1, values.shape[2]))
                outputs = np.concatenate([values, expected], axis=1).transpose(0, 2, 1).reshape(len(values), -1)
        if outputs is not None:
            return outputs
        options = start_iteration, num_iteration, raw_score, pred_leaf, pred_contrib, data_has_header, validate_features
        return super().predict(data, *options, **kwargs)

    def _part(self, first: int, n_rounds: int | None) -> Any:
        """The rounds that LightGBM would use. Only the first round holds the base."""
        if not (held := self._held) or first >= held.n_estimators_:
            return None
        n_rounds = (0 if first else self.best_iteration) if n_rounds is None else n_rounds
        stop = min(first + n_rounds, held.n_estimators_) if n_rounds > 0 else held.n_estimators_
        part = held if stop - first == held.n_estimators_ else with_rounds(held, (first, stop))
        return adopt(part, dataclasses.replace(part._model, base=np.zeros(part._model.width))) if first else part


Booster.__module__ = lightgbm.Booster.__module__  # MLflow and others note a model's class, and load its text by that.


def _all_rounds(model: Any) -> Any:
    """The model that `init_model` stands for, also past its best round."""
    if isinstance(model, lightgbm.Booster):
        return getattr(model, "_held", None) or from_text(model.model_to_string(num_iteration=-1))
    return from_model(model)
