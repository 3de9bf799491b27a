"""How a fit prints, stops and calls XGBoost's callbacks."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ..rounds import CallbackAdapter, Curve, OwnMeasure, TitledMetric
from ..settings import Settings
from .names import MAXIMISED


class XGBoostCallbackModel:
    """What a callback is given as the model. Callbacks tell `train` from `cv` by its class, which `kind` sets."""

    kind: type | None = None
    __class__ = property(lambda model: model.kind or XGBoostCallbackModel)  # type: ignore[assignment]

    def __init__(self, watcher: XGBoostAdapter) -> None:
        self._watcher = watcher
        self.attributes: dict[str, Any] = {}

    def set_param(self, params: Any, value: Any = None) -> None:
        changes = {params: value} if isinstance(params, str) else dict(params)
        if not changes.keys() <= {"learning_rate", "eta"}:
            self._watcher.settings.refuse("set_param", changes, "it takes only learning_rate")
        self._watcher.set_rate(*changes.values())

    def set_attr(self, **attributes: Any) -> None:
        self.attributes.update(attributes)

    def attr(self, key: str) -> Any:
        return self.attributes.get(key)

    def num_boosted_rounds(self) -> int:
        return self._watcher.first_round + self._watcher.n_rounds


def stopping_rule(patience: int | None, is_maximised: bool | None = None) -> list[Any]:
    """Stand in for XGBoost's `EarlyStopping` with its defaults, if there is a patience."""
    known: Any = {"data": None, "metric_name": None, "_min_delta": 0.0, "save_best": False, "stopping_history": {}}
    return [SimpleNamespace(rounds=patience, maximize=is_maximised, **known)] if patience else []


class XGBoostAdapter(CallbackAdapter):
    """Early stopping is known by its attributes, and runs here. Callbacks count the new rounds from 0."""

    shows_deviations = True
    is_out_of_patience = False

    def __init__(
        self,
        settings: Settings,
        callbacks: list[Any],
        verbose: Any,
        measures: list[TitledMetric],
        own: list[OwnMeasure],
        rate_factor: float,
    ) -> None:
        super().__init__(measures, own, rate_factor)
        self.settings = settings
        self.period = int(verbose or 0)
        self.rules = [x for x in callbacks if hasattr(x, "stopping_history")]
        self.others = [x for x in callbacks if not hasattr(x, "stopping_history")]
        for callback in self.others:
            if not hasattr(callback, "after_iteration"):
                settings.refuse("callbacks", callback, "each must be a TrainingCallback")
        self.is_due_each_round |= bool(self.others)
        self.model = XGBoostCallbackModel(self)
        self.best_score: float | None = None

    def log(self) -> dict[str, dict[str, Any]]:
        found = self.curves(lambda values: values)
        for curve in self.history if self.is_cv else ():
            found[curve.set_name][curve.title] = [*zip(curve.values, curve.deviations, strict=True)]
        return found

    def _describe(self, curve: Curve, number: int) -> str:
        deviation = f"+{curve.deviations[number]:.5f}" if self.is_cv and self.shows_deviations else ""
        return f"{curve.set_name}-{curve.title}:{curve.values[number]:.5f}{deviation}"

    def _call(self, method: str, number: int) -> bool:
        return any(getattr(callback, method)(self.model, number, self.log()) for callback in self.others)

    def begin(self) -> bool:
        for callback in self.others:
            callback.before_training(self.model)
        return self._call("before_iteration", 0)

    def _watched(self, rule: Any) -> Curve:
        """The curve that a stopping rule watches: by default the last metric of the last set."""
        chosen = [x for x in self.history if rule.data in (None, x.set_name) and rule.metric_name in (None, x.title)]
        if not chosen:
            raise ValueError("early stopping needs an eval_set, with the set and the metric that it watches")
        return chosen[-1]

    def react(self, new: range) -> bool:
        assert self.training is not None
        for rule in self.rules if new.start == 0 else ():
            curve = self._watched(rule)
            is_maximised = curve.title != "mape" and curve.title.startswith(MAXIMISED)
            is_maximised = is_maximised if rule.maximize is None else rule.maximize
            self.stoppers.append((curve.stopping(rule.rounds, rule._min_delta, is_maximised), curve))
        is_over = self._call("after_iteration", new[-1]) or self.first_round + new.stop == self.stop_round
        for stopper, curve in self.stoppers:
            self.is_out_of_patience |= stopper(self.training)
            self.best_round, self.best_score = stopper.progress_round, curve.values[stopper.progress_round]
        is_over = is_over or self.is_out_of_patience or self._call("before_iteration", new.stop)
        for number in new if self.period and self.history else ():
            if number % self.period == 0 or (is_over and number == new[-1]):
                print(f"[{number}]", *(self._describe(curve, number) for curve in self.history), sep="\t")
        for callback in self.others if is_over else ():
            callback.after_training(self.model)
        return is_over

    @property
    def best(self) -> tuple[int, Any] | None:
        """The best round from the model's first, and its score."""
        return None if self.best_round is None else (self.first_round + self.best_round, self.best_score)

    @property
    def kept_rounds(self) -> tuple[int, int]:
        return 0, self.best[0] + 1 if self.best and any(rule.save_best for rule in self.rules) else 0
