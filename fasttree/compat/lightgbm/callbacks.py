"""LightGBM's callbacks, and how a fit calls them. They may be LightGBM's own objects, or the ones here."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ..rounds import CallbackAdapter, EvalResult, FoldsResult, OwnMeasure, TitledMetric
from ..settings import Settings, as_list

PASSIVE = ("Log", "Record", "_LogEvaluationCallback", "_RecordEvaluationCallback")


@dataclass
class LightGBMStopping:
    stopping_rounds: int
    first_metric_only: bool = False
    verbose: bool = True
    min_delta: Any = 0.0


@dataclass
class Log:
    period: int
    show_stdv: bool = True

    def __call__(self, env: Any) -> None:
        if self.period > 0 and env.evaluation_result_list and (env.iteration + 1) % self.period == 0:
            values = (
                f"{name}'s {metric}: {value:g}" + "".join(f" + {x:g}" for x in deviation if self.show_stdv)
                for name, metric, value, _, *deviation in env.evaluation_result_list
            )
            print(f"[{env.iteration + 1}]", *values, sep="\t")


@dataclass
class Record:
    eval_result: dict[str, dict[str, list[float]]]

    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self.eval_result.clear()
        for name, metric, value, _, *deviation in env.evaluation_result_list:
            found = (
                {f"{metric}-mean": value, f"{metric}-stdv": deviation[0]}
                if any(x is not None for x in deviation)
                else {metric: value}
            )
            for title, x in found.items():
                self.eval_result.setdefault(name, {}).setdefault(title, []).append(x)


@dataclass
class Reset:
    kwargs: dict[str, Any]
    before_iteration = True

    def __call__(self, env: Any) -> None:
        number, n_rounds = env.iteration - env.begin_iteration, env.end_iteration - env.begin_iteration
        for name, values in self.kwargs.items():
            if not callable(values) and len(values) != n_rounds:
                raise ValueError(f"reset_parameter has {len(values)} values of {name} for {n_rounds} rounds")
            env.model.reset_parameter({name: values(number) if callable(values) else values[number]})


def early_stopping(
    stopping_rounds: int, first_metric_only: bool = False, verbose: bool = True, min_delta: Any = 0.0
) -> Any:
    """LightGBM's callback: stop when some metric on some validation set has not improved for so many rounds."""
    return LightGBMStopping(stopping_rounds, first_metric_only, verbose, min_delta)


def log_evaluation(period: int = 1, show_stdv: bool = True) -> Any:
    """LightGBM's callback: print the metrics every so many rounds."""
    return Log(period, show_stdv)


def record_evaluation(eval_result: dict[str, Any]) -> Any:
    """LightGBM's callback: fill the dictionary with the metrics after each round."""
    return Record(eval_result)


def reset_parameter(**kwargs: Any) -> Any:
    """LightGBM's callback: take each round's `learning_rate` from a list, or from a function of its number."""
    return Reset(kwargs)


class LightGBMCallbackModel:
    """What a callback finds in `env.model`."""

    def __init__(self, watcher: LightGBMAdapter) -> None:
        self._watcher = watcher
        self.boosters = [self]  # as in cross-validation, where LightGBM's callbacks reset each

    def reset_parameter(self, changes: dict[str, Any]) -> None:
        if not changes.keys() <= {"learning_rate", "eta", "shrinkage_rate"}:
            self._watcher.settings.refuse("reset_parameter", changes, "it takes only learning_rate")
        self._watcher.set_rate(*changes.values())


class LightGBMAdapter(CallbackAdapter):
    """Early stopping is known by its attributes, and runs here. Callbacks that only print or record may run late."""

    training_name: str | None = None  # of the evaluation set that is the training set

    def __init__(
        self,
        settings: Settings,
        callbacks: list[Any],
        measures: list[TitledMetric],
        own: list[OwnMeasure],
        factor: float,
    ) -> None:
        super().__init__(measures, own, factor)
        self.settings = settings
        self.params = dict(settings.given)
        names = {"early_stopping_round": 0, "first_metric_only": False, "early_stopping_min_delta": 0.0}
        patience, first_only, min_delta = (settings.take(*pair) for pair in names.items())
        rules = [*callbacks, LightGBMStopping(patience, first_only, False, min_delta)]
        self.rules = [x for x in rules if (getattr(x, "stopping_rounds", 0) or 0) > 0]
        if self.rules and settings.given.get(settings.spellings.get("boosting_type", "")) == "dart":
            warnings.warn("early stopping is not available with DART, as in LightGBM", stacklevel=5)
            self.rules = []
        others = sorted(
            (x for x in callbacks if not hasattr(x, "stopping_rounds")), key=lambda x: getattr(x, "order", 0)
        )
        self.before = [x for x in others if getattr(x, "before_iteration", False)]
        self.after = [x for x in others if not getattr(x, "before_iteration", False)]
        is_passive = all(type(x).__name__ in PASSIVE for x in others)
        self.is_due_each_round |= not is_passive
        self.model = LightGBMCallbackModel(self)
        self.are_verbose: list[bool] = []

    def results(self, number: int) -> list[Any]:
        if self.is_cv:
            return [
                FoldsResult(x.set_name, x.title, x.values[number], x.is_maximised, x.deviations[number])
                for x in self.history
            ]
        return [EvalResult(x.set_name, x.title, x.values[number], x.is_maximised) for x in self.history]

    def _call(self, callbacks: list[Any], number: int, results: list[Any] | None) -> bool:
        span = {"begin_iteration": self.first_round, "end_iteration": self.stop_round}
        known = {"model": self.model, "params": self.params, "iteration": self.first_round + number}
        try:
            for callback in callbacks:
                callback(SimpleNamespace(evaluation_result_list=results, **known, **span))
        except Exception as error:
            if not any(kind.__name__ == "EarlyStopException" for kind in type(error).__mro__):
                raise
            self.best_round = vars(error)["best_iteration"] - self.first_round
            return True
        return False

    def begin(self) -> bool:
        return self._call(self.before, 0, None)

    def _add_stoppers(self, rule: Any) -> None:
        if not self.history:
            raise ValueError("early stopping needs an eval_set and a metric")
        titles, deltas = [*dict.fromkeys(curve.title for curve in self.history)], as_list(rule.min_delta) or [0.0]
        if len(deltas) not in (1, len(titles)) or min(deltas) < 0:
            raise ValueError(f"min_delta must be at least 0: one number, or one for each of the metrics {titles}")
        for curve in self.history:
            if curve.set_name != self.training_name and not (rule.first_metric_only and curve.title != titles[0]):
                delta = deltas[titles.index(curve.title) % len(deltas)]
                self.stoppers.append((curve.stopping(rule.stopping_rounds, delta, curve.is_maximised), curve))
                self.are_verbose.append(rule.verbose)

    def react(self, new: range) -> bool:
        assert self.training is not None
        if self.after and any(self._call(self.after, number, self.results(number)) for number in new):
            return True
        for rule in self.rules if new.start == 0 else ():
            self._add_stoppers(rule)
        is_last = self.first_round + new.stop == self.stop_round
        for (stopper, _), is_verbose in zip(self.stoppers, self.are_verbose, strict=True):
            if stopper(self.training) or is_last:
                self.best_round = stopper.progress_round
                if is_verbose:
                    title = "Did not meet early stopping. Best" if is_last else "Early stopping, best"
                    print(f"{title} iteration is: {self.first_round + self.best_round + 1}")
                return True
        return not is_last and self._call(self.before, new.stop, None)

    @property
    def best_iteration(self) -> int:
        """The best round, counted from 1. It is 0 without early stopping."""
        return 0 if self.best_round is None else self.first_round + self.best_round + 1

    @property
    def best_score(self) -> dict[str, dict[str, float]]:
        return self.curves(lambda values: values[-1 if self.best_round is None else max(0, self.best_round)])
