"""scikit-learn's estimator protocol, without scikit-learn: parameters, the fitted state, and saving."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from ..data.frames import read_frame
from ..data.tables import Table
from ..data.targets import scikit_learn_class
from ..kernels.compiler import Array
from ..model.archive import PathLike, write_archive
from ..model.file import pack_model, require
from ..model.fitted import Model
from ..model.plain import to_plain
from .parameters import Allowed, check_parameter

Class = TypeVar("Class", bound=type)


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`. Where scikit-learn is loaded, its error of this name catches it too."""

    def __reduce__(self) -> Any:
        return _not_fitted, self.args


@functools.cache
def _joined_error(theirs: type) -> type[NotFittedError]:
    return NotFittedError if theirs is NotFittedError else type("NotFittedError", (NotFittedError, theirs), {})


def _not_fitted(message: str) -> NotFittedError:
    return _joined_error(scikit_learn_class("NotFittedError", NotFittedError))(message)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def with_parameters(cls: Class) -> Class:
    """Make a class's annotated attributes its keyword parameters, so that each is written once."""
    return dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)  # type: ignore[call-overload]


def recorded(name: str, needs: str) -> Any:
    """A fitted attribute that only some fits have."""

    def read(self: Estimator) -> Any:
        if name not in self._model.records:
            raise AttributeError(f"{name}_ exists only after a fit with {needs}")
        return self._model.records[name]

    return property(read)


@with_parameters
class Estimator:
    _own_rules: ClassVar[dict[str, Allowed]] = {}  # where a parameter's range depends on the learner
    _estimator_type: ClassVar[str]

    if TYPE_CHECKING:
        n_jobs: int | None = None

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        return dict(sorted((field.name, field.default) for field in dataclasses.fields(cls)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **parameters: Any) -> Self:
        for name in parameters:
            if name not in self._defaults():
                raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}, which has {list(self._defaults())}")
        vars(self).update(parameters)
        return self

    def _check_parameters(self) -> None:
        for name, default in self._defaults().items():
            if getattr(self, name) is not default:
                check_parameter(name, getattr(self, name), self._own_rules.get(name), type(self).__name__)

    def __repr__(self) -> str:
        values = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{name}={text}" for name, text in values.items() if text != repr(self._defaults()[name])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        is_classifier = self._estimator_type == "classifier"
        return utils.Tags(
            estimator_type=self._estimator_type,
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _model(self) -> Model:
        try:
            return vars(self)["_fitted"]
        except KeyError:
            raise _not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.") from None

    def _adopt(self, model: Model) -> Self:
        """The only change that a fit makes, so one that fails leaves the earlier model whole."""
        vars(self)["_fitted"] = model
        return self

    def _encode(self, X: Any) -> Table:
        schema = self._model.schema
        return schema.encode(read_frame(X), type(self).__name__)

    def _outputs(self, X: Any) -> Array:
        return self._model.outputs(self._encode(X), self._n_jobs())

    def _n_jobs(self) -> int | None:
        if self.n_jobs is not None:
            check_parameter("n_jobs", self.n_jobs)
        return self.n_jobs

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.n_features

    @property
    def feature_names_in_(self) -> Array:
        if self._model.schema.names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a table with named columns")
        return np.array(self._model.schema.names, object)

    @property
    def categories_(self) -> list[list[Any] | None]:
        """Per column, its categories in the order of their codes; None for a numeric one."""
        categories = self._model.schema.categories
        return [list(categories[j]) if j in categories else None for j in range(self.n_features_in_)]

    @property
    def n_outputs_(self) -> int:
        return 1 if self._model else 0

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        return as_shares(as_shares(self._model.trees.sum_gains(self.n_features_in_)).sum(axis=0))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `fasttree.load` opens. An earlier file survives a failure."""
        header, arrays = pack_model(self._model)
        self._check_parameters()
        parameters = {name: to_plain(_storable(value)) for name, value in self.get_params().items()}
        owner = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
        write_archive(path, {"estimator": owner.__name__, "parameters": parameters} | header, arrays)

    def _check_loaded(self, model: Model) -> None:
        """Refuse a model that is sound by itself, but that this learner cannot have made."""
        require((model.classes is not None) == (self._estimator_type == "classifier"), "the classes do not fit the task")
        n_values = 1 if model.classes is None else len(model.classes)
        require(model.trees.nodes.value.shape[1] == n_values, "the values do not fit the classes")


def _storable(value: Any) -> Any:
    """A parameter as a file can hold it. Functions and generators matter only to fitting, and become None."""
    if isinstance(value, Callable | np.random.Generator | np.random.RandomState):  # type: ignore[arg-type]
        return None
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str | dict | tuple) else value


def as_shares(amounts: Array) -> Array:
    totals = amounts.sum(axis=-1, keepdims=True)
    return np.divide(amounts, totals, np.zeros_like(amounts), where=totals > 0)
