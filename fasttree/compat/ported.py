"""What the ported classes share: another library's parameters in front of one of our boosters."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from ..estimators.base import Estimator, adopt, fitted_model, not_fitted
from ..estimators.boosting.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from ..estimators.boosting.ranker import GradientBoostingRanker
from ..importers.models import from_model
from ..kernels.jit import Array
from ..pickling import reduction

BOOSTERS = {
    "classifier": GradientBoostingClassifier,
    "regressor": GradientBoostingRegressor,
    "ranker": GradientBoostingRanker,
}


class Settings:
    """The parameters that are set, by their main names. Each must be taken, or it is refused in the end."""

    def __init__(self, model: Ported, aliases: dict[str, str]) -> None:
        """`aliases` gives each main name's other spellings. One of those wins over a parameter left at its default."""
        self.owner = type(model).__name__
        self.values: dict[str, Any] = {}
        self.spellings: dict[str, str] = {}
        main_names = {alias: name for name, others in aliases.items() for alias in others.split()}
        for spelling, value in model.get_params().items():
            name = main_names.get(spelling, spelling)
            if value is None and model._named.get(spelling) is None:
                continue
            if name in self.values and self.spellings[name] not in model._named and self.values[name] != value:
                raise ValueError(f"{self.owner} got both {self.spellings[name]} and {spelling}, which mean the same")
            self.values[name], self.spellings[name] = value, spelling

    def take(self, name: str, default: Any = None) -> Any:
        return self.values.pop(name, default)

    def renamed(self, table: dict[str, tuple[str, Any]]) -> dict[str, Any]:
        """`table` gives our name and the original's default."""
        return {ours: self.take(name, default) for name, (ours, default) in table.items()}

    def look_up(self, name: str, value: Any, table: dict[Any, Any]) -> Any:
        if not isinstance(value, str) or value not in table:
            self.refuse(name, value, f"it takes {', '.join(table)}")
        return table[value]

    def refuse(self, name: str, value: Any, remark: str = "") -> NoReturn:
        raise ValueError(
            f"{self.owner} cannot honour {self.spellings.get(name, name)}={value!r}{'; ' * bool(remark)}{remark}"
        )

    def finish(self, without_effect: str, only: dict[str, tuple[Any, ...]]) -> None:
        """Parameters `without_effect` on the model may have any value, and those in `only` the listed ones."""
        for name, value in self.values.items():
            if name not in without_effect.split() and not any(np.array_equal(value, x) for x in only.get(name, ())):
                self.refuse(name, value, f"it takes only {only[name][0]!r}" if name in only else "")


def limit_shape(max_depth: int | None, max_leaves: int | None) -> dict[str, int | None]:
    """A limit below 1 is none, and so is one on the leaves that the depth keeps out of reach."""
    depth = max_depth if max_depth is not None and max_depth > 0 else None
    is_reachable = (
        max_leaves is not None and max_leaves > 0 and (depth is None or max_leaves < 2 ** min(int(depth), 64))
    )
    return {"max_depth": depth, "max_leaf_nodes": max_leaves if is_reachable else None}


def with_hessians_times(factor: float, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that give the trees which hessians so many times ours would give."""
    divided = {name: parameters[name] / factor for name in ("learning_rate", "reg_lambda", "min_child_weight")}
    return parameters | divided | {name: parameters[name] * factor for name in ("gamma", "max_delta_step")}


def queries_of(sizes: Any, name: str, n_rows: int) -> Array:
    if np.sum(sizes) != n_rows:
        raise ValueError(f"{name} sums to {np.sum(sizes)}, but there are {n_rows} rows")
    return np.repeat(np.arange(len(sizes)), np.asarray(sizes, np.int64))


def count_earlier(booster: Any) -> int:
    """The rounds that a booster has before its fit."""
    return booster.n_estimators_ if booster.warm_start else 0


def of_booster(name: str) -> Any:
    return property(lambda model: getattr(model.booster_, name), doc=f"`booster_.{name}`")


class Ported:
    """It has the original's parameters, aliases, defaults and `fit` arguments, and does not need that library.

    A parameter that would change the model is honoured, or refused by name. Bins and random draws are not the
    original's, so the trees differ. After a fit, `booster_` is the fasttree estimator, with `save` and `explain`.
    """

    _estimator_type: ClassVar[str]
    _named: ClassVar[dict[str, Any]] = {}  # the original's parameters with their defaults; the first may be positional
    _takes_others: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        kinds = [inspect.Parameter.POSITIONAL_OR_KEYWORD, *[inspect.Parameter.KEYWORD_ONLY] * len(cls._named)]
        named = [
            inspect.Parameter(name, kind, default=x) for (name, x), kind in zip(cls._named.items(), kinds, strict=False)
        ]
        others = [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)] * cls._takes_others
        cls.__signature__ = inspect.Signature([*named, *others])  # type: ignore[attr-defined]
        cls.__doc__ = cls.__doc__ and f"{cls.__doc__}\n\n{inspect.getdoc(Ported)}"

    def __init__(self, *first: Any, **parameters: Any) -> None:
        given = inspect.signature(type(self)).bind(*first, **parameters).arguments
        self.kwargs: dict[str, Any] = given.pop("kwargs", {})
        vars(self).update(self._named | given)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._named} | self.kwargs

    def set_params(self, **parameters: Any) -> Self:
        if not self._takes_others and (unknown := parameters.keys() - self._named.keys()):
            raise ValueError(f"Invalid parameter {unknown.pop()!r} for {type(self).__name__}")
        self.kwargs = self.kwargs | {name: x for name, x in parameters.items() if name not in self._named}
        vars(self).update({name: x for name, x in parameters.items() if name in self._named})
        return self

    def __repr__(self) -> str:
        changed = (f"{name}={x!r}" for name, x in self.get_params().items() if repr(x) != repr(self._named.get(name)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __reduce__(self) -> Any:
        return reduction(self, vars(self))

    def __sklearn_tags__(self) -> Any:
        return BOOSTERS[self._estimator_type]().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    @property
    def booster_(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return vars(self)["_booster"]

    n_features_in_ = of_booster("n_features_in_")
    feature_names_in_ = of_booster("feature_names_in_")

    def _new_booster(self, parameters: dict[str, Any], earlier: Any) -> Any:
        """`earlier` is a model to go on from, for `n_estimators` further rounds: ours, the original's, or its file."""
        booster: Any = BOOSTERS[self._estimator_type](**parameters)
        if earlier is not None:
            earlier = earlier.booster_ if isinstance(earlier, Ported) else earlier
            start = fitted_model(earlier if isinstance(earlier, Estimator) else from_model(earlier))
            adopt(booster.set_params(warm_start=True, n_estimators=booster.n_estimators + start.n_rounds), start)
        return booster

    def _keep(self, booster: Any, **findings: Any) -> Self:
        """The only change that a fit makes, so one that fails leaves the earlier model whole."""
        vars(self).update(findings, _booster=booster)
        return self

    def predict(self, X: Any) -> Array:
        return self.booster_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        return self.booster_.score(X, y, sample_weight)
