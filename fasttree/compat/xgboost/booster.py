"""The Booster that XGBoost's `train` and `cv` drive."""

from __future__ import annotations

import copy
import copyreg
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from ...builders.reader import Rows
from ...data.columns import is_missing
from ...estimators.base import adopt, fitted_model
from ...estimators.boosting.predicting import with_rounds
from ...export.binary import as_sum
from ...export.xgboost import as_json, xgboost_trees
from ...importers.xgboost import from_xgboost
from ..hosting import refuse
from ..rounds import Rounds, as_regressor, outputs_of, target_for
from .matrices import KeptRows, as_float32, blank_like, field_of, for_raw_rows, label_types, table_of
from .parameters import XGBoostSettings, check_support, empty_row, flatten, plan_fit

OBJECTIVE_CLASS = getattr(getattr(xgboost, "objective", None), "Objective", ())  # in later versions
# By objective, the metrics that our kernels compute. XGBoost computes any other.
OF_NUMBERS = {"rmse": "rmse", "mae": "mae"}
OUR_METRICS = dict.fromkeys(("reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"), OF_NUMBERS) | {
    "binary:logistic": {"logloss": "logloss", "error": "error", "auc": "auc"},
    **dict.fromkeys(("multi:softprob", "multi:softmax"), {"mlogloss": "logloss", "merror": "error"}),  # noqa: RUF024
}


def _without_trees(name: str) -> Any:
    """A method that the handle can serve before it has the trees."""
    return lambda booster, *arguments, **keywords: getattr(booster._plain, name)(*arguments, **keywords)


def _on_cpu(params: Any) -> list[tuple[str, Any]]:
    pairs = [*(params.items() if isinstance(params, Mapping) else params or ())]
    pairs = [
        (name, x)
        for name, given in pairs
        for x in (given if name == "eval_metric" and isinstance(given, list) else [given])
    ]
    if ("process_type", "update") in pairs:  # XGBoost's configuration never shows it.
        refuse("process_type", "update", "refresh the model with xgboost.train itself")
    return [(name, x) for name, x in pairs if name != "device"]


class Booster(xgboost.Booster):
    """An `xgboost.Booster` whose rounds, and whose predictions from tables, are fasttree's.

    `_plain` is XGBoost's own, which holds the parameters and attributes. It loads the trees when one of its methods
    first needs them. After training has ended, further rounds are XGBoost's, and only it has the model.
    """

    _rounds: Any = None  # while it grows
    _model: Any = None  # our estimator, unless the rounds have gone on since
    _served: Any = (None, None)  # see `Hosted`
    _best: Any = None  # It changes whenever the best round may have.
    _is_loaded = True
    _fields: Any = None

    def __init__(self, params: Any = None, cache: Any = None, model_file: Any = None) -> None:
        self._plain = xgboost.Booster(_on_cpu(params), cache, model_file)
        check_support(XGBoostSettings(self._plain.save_config()))
        has_rounds = self._plain.num_boosted_rounds() > 0
        self._rounds = Rounds((getattr(model_file, "_held", None) or from_xgboost(self._plain)) if has_rounds else None)
        self._training, self._n_earlier, self._label_types = cache[0], self._rounds.n_rounds, label_types(cache[0])
        self._is_planned = False
        self._blanks: dict[Any, Any] = {}
        self._metrics: dict[Any, tuple[Any, ...]] = {}
        for matrix in cache[1:]:
            self._key_of(matrix)

    def _key_of(self, matrix: Any) -> Any:
        if matrix is not self._training and matrix not in self._rounds.sets:
            self._rounds.add(
                matrix, Rows(table_of(matrix, self._training), None, None, field_of(matrix, "base_margin"))
            )
        return None if matrix is self._training else matrix

    def _twin(self) -> Any:
        """A Booster with the same parameters, one thread and no trees."""
        twin = xgboost.Booster(cache=[self._blank_of(self._training)])
        twin.load_config(config := self._plain.save_config())
        learner = json.loads(config)["learner"]  # `load_config` leaves out its shape, and tells no metric of its loss.
        shape = learner["learner_model_param"]
        if shape["boost_from_average"] == "1":
            del shape["base_score"]
        twin.set_param(flatten(learner["objective"]) | shape | {"nthread": 1, "validate_parameters": 0})
        return twin

    def _blank_of(self, matrix: Any) -> Any:
        if matrix not in self._blanks:
            self._blanks[matrix] = matrix if isinstance(matrix, KeptRows) else blank_like(matrix)
        return self._blanks[matrix]

    def _plan(self, is_custom: bool) -> None:
        """XGBoost checks the labels and finds the first scores, in a round on rows without cells."""
        self._blanks.clear()
        if not self._rounds.n_rounds:
            probe = self._twin()
            if not is_custom:
                probe.update(self._blank_of(self._training), 0)
            self._plain.set_param("base_score", XGBoostSettings(probe.save_config()).values["base_score"])
        self._judge, parsed = self._twin(), XGBoostSettings(self._plain.save_config())
        check_support(parsed)
        row = empty_row(self._training.num_col(), parsed["num_target"] if "quantile_alpha" not in parsed.values else 1)
        base = self._judge.predict(row, output_margin=True, validate_features=False).astype(np.float64).reshape(-1)
        self._rounds.follow(plan_fit(parsed, self._training, table_of(self._training, self._training), base, is_custom))
        self._objective, self._is_planned, self._is_custom = parsed.values["objective"], True, is_custom
        self._metrics.clear()

    def set_param(self, params: Any, value: Any = None) -> None:
        pairs = _on_cpu([(params, value)] if isinstance(params, str) else params)
        self._plain.set_param(pairs)
        if self._rounds and self._is_planned and [name for name, _ in pairs] in (["eta"], ["learning_rate"]):
            self._rounds.set_rate(float(pairs[0][1]))
        else:
            self._is_planned = False

    def update(self, dtrain: Any, iteration: int, fobj: Any = None) -> None:
        if not self._rounds or dtrain is not self._training:
            return self._handed_over().update(dtrain, iteration, fobj)
        if hasattr(fobj, "split_grad"):
            refuse("obj", fobj, "it takes no TreeObjective")
        if self._rounds.session.arguments.get("callbacks"):  # They may set other labels or weights.
            fields = [dtrain.get_float_info(name).tobytes() for name in ("label", "weight")]
            self._is_planned, self._fields = self._is_planned and fields == self._fields, fields
        if not self._is_planned or self._is_custom != bool(fobj):
            self._plan(bool(fobj))
        first = (iteration,) if isinstance(fobj, OBJECTIVE_CLASS) else ()
        self._rounds.grow(fobj and (lambda raw: fobj(*first, raw.astype(np.float32), dtrain)))
        self._model, self._is_loaded = None, False

    def boost(self, *arguments: Any, **keywords: Any) -> None:
        self._handed_over().boost(*arguments, **keywords)

    def load_model(self, fname: Any) -> None:
        self._handed_over().load_model(fname)

    def eval_set(self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True) -> str:
        if not self._rounds or not self._is_planned:
            return self._loaded().eval_set(evals, iteration, feval, output_margin)
        text = f"[{iteration}]"
        for matrix, name in evals:
            if not feval and matrix not in self._metrics:
                self._metrics[matrix] = self._our_metrics(matrix)
            if feval or not self._metrics[matrix][-1]:
                return self._judged(evals, iteration, feval, output_margin)
            titles, key, metrics, target = self._metrics[matrix]
            for title, value in zip(titles, self._rounds.measure(key, target, metrics), strict=True):
                text += f"\t{name}-{title}:{value!r}"
        return text

    def _judged(self, evals: Any, iteration: int, feval: Any, output_margin: bool) -> str:
        """XGBoost's metrics of our scores: those of a Booster without trees, on empty rows that start from them."""
        for matrix, _ in evals:
            self._blank_of(matrix).set_base_margin(self._rounds.raw(self._key_of(matrix)).astype(np.float32, order="C"))
        matrices = {blank: matrix for matrix, blank in self._blanks.items()}
        own = feval and (lambda predictions, blank: feval(predictions, matrices[blank]))
        return self._judge.eval_set(
            [(self._blanks[matrix], name) for matrix, name in evals], iteration, own, output_margin
        )

    def _our_metrics(self, matrix: Any) -> tuple[Any, ...]:
        """The titles of a set's metrics, its key, our names for them, and the target if our kernels can take over."""
        titles = [x[2:].rpartition(":")[0] for x in self._judged([(matrix, "x")], 0, None, True).split()[1:]]
        metrics, y = [OUR_METRICS.get(self._objective, {}).get(x) for x in titles], field_of(matrix, "label")
        n_classes = self._rounds.core.dataset.target.n_classes
        is_like = bool(n_classes) != self._objective.startswith("reg") and not len(matrix.get_uint_info("group_ptr"))
        target = target_for(metrics, y, field_of(matrix, "weight"), n_classes) if is_like and y is not None else None
        return titles, self._key_of(matrix), metrics, target

    @property
    def _held(self) -> Any:
        if self._model is None and self._rounds and (estimator := self._rounds.fitted()):
            self._model = adopt(
                copy.copy(estimator), for_raw_rows(fitted_model(estimator), self._training, self._n_earlier)
            )
            if estimator.loss == "aft":  # It predicts times, and not risks.
                self._model = as_regressor(self._model, "gamma", "exp")
        return self._model

    def _as_fasttree(self) -> Any:
        return copy.copy(self._held)

    def reset(self) -> Booster:
        """Training has ended."""
        self._model, self._rounds = self._held, None
        for name in "_training", "_blanks", "_metrics", "_judge", "_fields":
            vars(self).pop(name, None)
        return self

    def _parts(self) -> tuple[Any, ...]:
        return self._held, self._plain, self._label_types, self._is_loaded

    @classmethod
    def _from_parts(cls, model: Any, plain: Any, types: dict[int, int], is_loaded: bool) -> Booster:
        booster = cls.__new__(cls)
        booster._model, booster._plain, booster._label_types, booster._is_loaded = model, plain, types, is_loaded
        return booster

    def _loaded(self) -> Any:
        """Put our trees into XGBoost's own document, which has the objective and the first scores."""
        if not self._is_loaded:
            model, config = fitted_model(self._held), self._plain.save_config()
            total = as_sum(adopt(copy.copy(self._held), dataclasses.replace(model, link="identity")), "XGBoost")
            trees, document = (
                xgboost_trees(total, np.zeros(model.width)),
                json.loads(self._plain.save_raw("json").decode(errors="replace")),
            )
            for j, number in self._label_types.items():
                trees["cats"]["enc"][j]["type"] = number
            booster = document["learner"]["gradient_booster"]
            booster.pop("weight_drop", None) if "gbtree" not in booster else booster.update(
                weight_drop=[1.0] * len(trees["trees"])
            )
            booster.get("gbtree", booster)["model"] = trees
            self._plain.load_model(bytearray(as_json(document)))
            self._plain.load_config(config.replace("multi_output_tree", "one_output_per_tree"))
            self._is_loaded = True
        return self._plain

    def _handed_over(self) -> Any:
        plain = self.reset()._loaded()
        self._model = None
        return plain

    handle: Any = property(lambda booster: booster._loaded().handle)
    attr, attributes, num_features = map(_without_trees, ("attr", "attributes", "num_features"))
    _get_feature_info, _set_feature_info = map(_without_trees, ("_get_feature_info", "_set_feature_info"))

    def set_attr(self, **attributes: Any) -> None:
        self._plain.set_attr(**attributes)
        self._best = object()

    def num_boosted_rounds(self) -> int:
        if self._rounds:
            return self._rounds.n_rounds
        return self._model.n_estimators_ if self._model else self._plain.num_boosted_rounds()

    def __getitem__(self, rounds: Any) -> Any:
        part = self._loaded()[rounds]
        if self._held and isinstance(rounds, slice) and rounds.start in (None, 0) and rounds.step is None:
            return self._from_parts(
                with_rounds(self._held, (0, part.num_boosted_rounds())), part, self._label_types, True
            )
        return part

    def __del__(self) -> None:
        """The handle is `_plain`'s."""

    def __getstate__(self) -> dict[str, Any]:
        return self._loaded().__getstate__()

    def __reduce__(self) -> Any:
        """A pickle is XGBoost's own, and opens without fasttree."""
        return copyreg._reconstructor, (xgboost.Booster, object, None), self.__getstate__()  # type: ignore[attr-defined]

    def inplace_predict(
        self,
        data: Any,
        iteration_range: Any = (0, 0),
        predict_type: str = "value",
        missing: Any = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        given = {name: x for name, x in locals().items() if name != "self"}
        is_raw, n_rounds, outputs = predict_type == "margin", self.num_boosted_rounds(), None
        first, stop = int(iteration_range[0]), int(iteration_range[1]) or n_rounds
        if self._held and not strict_shape and 0 <= first < stop <= n_rounds:
            X = data if is_missing(missing) else as_float32(data, missing)
            outputs = outputs_of(with_rounds(self._held, (first, stop)), X, None, is_raw, base_margin)
        if outputs is None:
            return self._loaded().inplace_predict(**given)
        if (
            outputs.ndim == 2
            and not is_raw
            and self._held._model.link == "softmax"
            and '"multi:softmax"' in self._plain.save_config()
        ):
            return outputs.argmax(axis=1).astype(np.float32)
        return outputs


Booster.__module__ = xgboost.Booster.__module__  # MLflow and others note a model's class, and load its file by that.
