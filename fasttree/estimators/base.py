"""scikit-learn's estimator protocol, without scikit-learn: parameters, the fitted state, and saving."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from ..data.dataset import encode_input
from ..data.frames import Frame, column_title, is_instance
from ..data.schema import Schema
from ..data.tables import Table
from ..data.targets import scikit_learn_class
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from ..model.archive import PathLike, write_archive
from ..model.compact import compact_model
from ..model.file import pack_model, require
from ..model.fitted import Model
from ..model.plain import check_storable, to_plain
from ..pickling import reduction
from .explanations import Explained
from .parameters import Allowed, check_parameter, is_whole
from .peer_names import advise

EXACT_ROWS = 50_000  # `max_bins="auto"` is exact up to here

Class = TypeVar("Class", bound=type)


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`. Where scikit-learn is loaded, its error of this name catches it too."""

    def __reduce__(self) -> Any:
        return not_fitted, self.args


@functools.cache
def _joined_error(theirs: type) -> type[NotFittedError]:
    return NotFittedError if theirs is NotFittedError else type("NotFittedError", (NotFittedError, theirs), {})


def not_fitted(message: str) -> NotFittedError:
    return _joined_error(scikit_learn_class("NotFittedError", NotFittedError))(message)


_not_fitted = not_fitted  # Pickled errors of the first release name it so.


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def with_parameters(cls: Class) -> Class:
    """Make a class's annotated attributes its keyword parameters, so that each is written once."""
    made: Any = dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
    assign = made.__init__

    @functools.wraps(assign)
    def initialise(self: Any, *positional: Any, **keywords: Any) -> None:
        for name in keywords.keys() - made.__dataclass_fields__.keys():
            raise TypeError(
                f"{cls.__name__} got an unexpected keyword argument {name!r}{advise(name, made._defaults())}"
            )
        assign(self, *positional, **keywords)

    made.__init__ = initialise
    return made


def recorded(name: str, needs: str, title: str = "") -> Any:
    """A fitted attribute that only some fits have."""

    def read(self: Estimator) -> Any:
        if name not in self._model.records:
            raise AttributeError(f"{title or name + '_'} exists only after a fit with {needs}")
        return self._model.records[name]

    return property(read)


@with_parameters
class Estimator(Explained):
    _own_rules: ClassVar[dict[str, Allowed]] = {}  # where a parameter's range depends on the learner
    _estimator_type: ClassVar[str]
    _takes_outputs: ClassVar[bool] = False  # whether y may have several columns
    _pools_categories: ClassVar[bool] = True  # whether a binned fit gives the rare categories of a column one code
    _is_boosted: ClassVar[bool] = False
    _omits_missing = False  # see `Schema`; `compat` sets it for XGBoost's rule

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
                advice = advise(name, self._defaults()) or f", which has {list(self._defaults())}"
                raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}{advice}")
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

    def __reduce__(self) -> Any:
        state = dict(vars(self))
        if "_fitted" in state:
            state["_fitted"] = self._model.state()
        return reduction(self, state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that the pickle lacks keeps its default. The first release pickled the `Model` itself."""
        vars(self).update(state)
        if isinstance(state.get("_fitted"), dict):
            self._adopt(Model.from_state(state["_fitted"]))

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        is_classifier = self._estimator_type == "classifier"
        return utils.Tags(
            estimator_type=None if self._estimator_type == "ranker" else self._estimator_type,
            target_tags=utils.TargetTags(required=True, multi_output=self._takes_outputs),
            classifier_tags=utils.ClassifierTags(multi_label=self._takes_outputs) if is_classifier else None,
            regressor_tags=utils.RegressorTags() if self._estimator_type == "regressor" else None,
            input_tags=utils.InputTags(allow_nan=True, sparse=True),
        )

    def get_metadata_routing(self) -> Any:
        """Which arguments beside X and y a scikit-learn meta-estimator should pass on."""
        from sklearn.utils import metadata_routing

        if "_metadata_request" in vars(self):  # scikit-learn's `clone` copies the attribute of this name
            return metadata_routing.get_routing_for_object(vars(self)["_metadata_request"])
        requests = metadata_routing.MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            for name in list(inspect.signature(getattr(self, method)).parameters)[2:]:
                getattr(requests, method).add_request(param=name, alias=None)
        return requests

    def _set_request(self, method: str, aliases: dict[str, Any]) -> Self:
        requests = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in list(inspect.signature(getattr(self, method)).parameters)[2:]:
                raise TypeError(f"{method} has no argument {name!r} to request")
            getattr(requests, method).add_request(param=name, alias=alias)
        vars(self)["_metadata_request"] = requests
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("score", aliases)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _model(self) -> Model:
        try:
            return self.__dict__["_fitted"]
        except KeyError:
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.") from None

    def _adopt(self, model: Model) -> Self:
        """The only change that a fit makes, so one that fails leaves the earlier model whole."""
        vars(self)["_fitted"] = model
        return self

    def _encode(self, X: Any) -> Table:
        return encode_input(self._model.schema, X, type(self).__name__)

    def _categorical_features(self, frame: Frame) -> Any:
        return vars(self)["categorical_features"]

    def _max_bins(self, n_rows: int) -> int | None:
        """None for exact splitting."""
        max_bins: Any = getattr(self, "max_bins", None)
        return (None if n_rows <= EXACT_ROWS else MAX_BINS) if max_bins == "auto" else max_bins

    def _votes(self, model: Model | None = None) -> bool:
        return False

    def _one_row(self, X: Any) -> tuple[Array, int] | None:
        """The short way for a single NumPy or pandas row: its outputs and the place of the largest."""
        is_row = ((type(X) is np.ndarray and X.ndim == 2) or is_instance(X, "pandas", "DataFrame")) and len(X) == 1
        return self._model.pinned.predict(X) if is_row and not self._votes() else None

    def _outputs(self, X: Any) -> Array:
        if found := self._one_row(X):
            return found[0]
        return self._model.outputs(self._encode(X), self._n_jobs(), self._votes())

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
        return self._model.n_outputs

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        return as_shares(as_shares(self._model.trees.sum_gains(self.n_features_in_)).sum(axis=0))

    def compact(self) -> Self:
        """A copy that can only predict, with the same results in a fraction of the memory."""
        return copy.copy(self)._adopt(compact_model(self._model))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `fasttree.load` opens. An earlier file survives a failure."""
        self._write(path, self._model)

    @classmethod
    def _public_class(cls) -> Any:
        """The class itself, or for a user's subclass the learner that it extends."""
        return next(own for own in cls.__mro__ if own.__module__.startswith(f"{__package__}."))

    def _write(self, path: PathLike, model: Model) -> None:
        header, arrays = pack_model(model)
        self._check_parameters()
        owner = self._public_class()
        parameters = {name: x for name, x in self._plain_parameters().items() if name in owner._defaults()}
        write_archive(path, {"estimator": owner.__name__, "parameters": parameters} | header, arrays)

    def _plain_parameters(self) -> dict[str, Any]:
        """Functions, generators and folds matter only to fitting, and are stored as the parameter's default."""
        values = {name: self._defaults()[name] if _is_code(x) else x for name, x in self.get_params().items()}
        if "cv" in values and not is_whole(values["cv"]):
            values["cv"] = self._defaults()["cv"]
        return {name: to_plain(_storable(value)) for name, value in values.items()}

    def _check_storable(self, schema: Schema, classes: Any) -> None:
        """Refuse, before the fit, what `save` could not write or `load` could not read."""
        for j, labels in schema.categories.items():
            check_storable(labels, f"the categories of {column_title(schema.names, j)}")
        for labels in classes if isinstance(classes, list) else [] if classes is None else [classes]:
            check_storable(labels, "the classes of y")
        for name in "categorical_features", "class_weight", "interaction_cst", "monotonic_cst":
            if not isinstance(value := getattr(self, name, None), str | None):
                check_storable([_storable(value)], name)

    def _check_loaded(self, model: Model) -> None:
        """Refuse a model that is sound by itself, but that this learner cannot have made."""
        require(
            (model.classes is not None) == (self._estimator_type == "classifier"), "the classes do not fit the task"
        )
        require((model.base is None) != self._is_boosted, "the trees do not fit the learner")
        require(model.n_outputs == 1 or self._takes_outputs, "the outputs do not fit the learner")
        if model.classes is not None and model.base is None:
            n_values = sum(map(len, model.classes)) if model.n_outputs > 1 else len(model.classes)
            require(model.width == n_values, "the values do not fit the classes")


def fitted_model(estimator: Any) -> Model:
    if not isinstance(estimator, Estimator):
        raise TypeError(f"model must be a fitted fasttree estimator, but is a {type(estimator).__name__}")
    return estimator._model


def _is_code(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(callable, value))
    return callable(value) or isinstance(value, np.random.Generator | np.random.RandomState)


def _storable(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = [*map(_storable, value)]
        return tuple(items) if isinstance(value, tuple) else items
    return value


class Results(dict[str, Any]):
    """Named arrays, readable as keys or as attributes."""

    def __reduce__(self) -> Any:
        return *reduction(self, {}), None, iter(self.items())

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def as_shares(amounts: Array) -> Array:
    totals = amounts.sum(axis=-1, keepdims=True)
    return np.divide(amounts, totals, np.zeros_like(amounts), where=totals > 0)
