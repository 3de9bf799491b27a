"""What the ported classes share: another library's parameters in front of one of our boosters."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar, Self

from ..estimators.base import Routing, not_fitted
from ..kernels.jit import Array
from ..pickling import reduction
from .plans import BOOSTERS


def of_booster(name: str) -> Any:
    return property(lambda model: getattr(model._native, name), doc=f"`booster_.{name}`")


class Ported(Routing):
    """This class has the original's parameters, defaults and `fit` arguments, and does not need that library.

    A parameter that would change the model is honoured, or refused by name. Bins and random draws are not the
    original's, so the trees differ. After a fit, `booster_` is the fasttree estimator, with `save` and `explain`.
    """

    _estimator_type: ClassVar[str]
    _named: ClassVar[dict[str, Any]] = {}  # the original's parameters with their defaults; the first may be positional
    _takes_others: ClassVar[bool] = True
    _takes_outputs: ClassVar[bool] = False
    _signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        if cls.__doc__ and cls.__module__.startswith("fasttree."):
            cls.__doc__ += f"\n\n{inspect.getdoc(Ported)}"
        if "__init__" in vars(cls):  # a user's subclass
            cls.__signature__ = None  # type: ignore[attr-defined]
        if "_named" not in vars(cls):
            return
        kinds = [inspect.Parameter.POSITIONAL_OR_KEYWORD, *[inspect.Parameter.KEYWORD_ONLY] * len(cls._named)]
        named = [
            inspect.Parameter(name, kind, default=x) for (name, x), kind in zip(cls._named.items(), kinds, strict=False)
        ]
        others = [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)] * cls._takes_others
        cls.__signature__ = cls._signature = inspect.Signature([*named, *others])  # type: ignore[attr-defined]

    def __init__(self, *first: Any, **parameters: Any) -> None:
        given = self._signature.bind(*first, **parameters).arguments
        self.kwargs: dict[str, Any] = given.pop("kwargs", {})
        vars(self).update(self._named | given)

    def _originals_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._named} | self.kwargs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """A subclass adds those of its `__init__`. Unless that takes keywords to pass on, it has only those."""
        found: dict[str, Any] = {}
        for kind in type(self).__mro__[: type(self).__mro__.index(Ported)]:
            if "__init__" in vars(kind):
                own = [*inspect.signature(vars(kind)["__init__"]).parameters.values()][1:]
                found |= {x.name: getattr(self, x.name) for x in own if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
                if not any(x.kind == x.VAR_KEYWORD for x in own):
                    return found | self.kwargs
        return self._originals_parameters() | found

    def set_params(self, **parameters: Any) -> Self:
        named = self._named.keys() | (self.get_params().keys() - self.kwargs.keys())
        if not self._takes_others and (unknown := parameters.keys() - named):
            raise ValueError(f"Invalid parameter {unknown.pop()!r} for {type(self).__name__}")
        self.kwargs = self.kwargs | {name: x for name, x in parameters.items() if name not in named}
        vars(self).update({name: x for name, x in parameters.items() if name in named})
        return self

    def __repr__(self) -> str:
        changed = (f"{name}={x!r}" for name, x in self.get_params().items() if repr(x) != repr(self._named.get(name)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __reduce__(self) -> Any:
        return reduction(self, vars(self))

    def __sklearn_tags__(self) -> Any:
        booster: Any = BOOSTERS[self._estimator_type]()
        booster._takes_outputs &= self._takes_outputs
        return booster.__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    @property
    def booster_(self) -> Any:
        return self._native

    @property
    def _native(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return vars(self)["_booster"]

    def _predicting(self) -> Any:
        """The booster with the rounds that `predict` uses."""
        return self._native

    n_features_in_ = of_booster("n_features_in_")
    feature_names_in_ = of_booster("feature_names_in_")

    def _keep(self, booster: Any, **findings: Any) -> Self:
        """The only change that a fit makes, so one that fails leaves the earlier model whole."""
        vars(self).update(findings, _booster=booster)
        return self

    def predict(self, X: Any) -> Array:
        return self._native.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        return self._native.score(X, y, sample_weight)
