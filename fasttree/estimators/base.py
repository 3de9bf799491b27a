"""scikit-learn's estimator protocol, without scikit-learn: parameters, the fitted state, and saving."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from ..data.archive import PathLike, require
from ..data.dataset import encode_input
from ..data.frames import is_instance
from ..data.tables import ALL, Table
from ..data.targets import scikit_learn_class
from ..kernels.jit import Array
from ..model.attribution import Explainer, expected_values
from ..model.compact import compact_model
from ..model.fitted import Model
from ..pickling import reduction
from .explanations import as_explanation
from .parameters import Allowed, check_parameter, defaults_of
from .peer_names import advise
from .routing import Routing
from .storage import write_estimator

Class = TypeVar("Class", bound=type)
Fitted = TypeVar("Fitted", bound="Estimator")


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
                f"{cls.__name__} got an unexpected keyword argument {name!r}{advise(name, defaults_of(made))}"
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
class Estimator(Routing):
    _own_rules: ClassVar[dict[str, Allowed]] = {}  # where a parameter's range depends on the learner
    _estimator_type: ClassVar[str]
    _takes_outputs: ClassVar[bool] = False  # whether y may have several columns
    _pools_categories: ClassVar[bool] = True  # whether a binned fit gives the rare categories of a column one code
    _is_boosted: ClassVar[bool] = False

    if TYPE_CHECKING:
        n_jobs: int | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in defaults_of(type(self))}

    def set_params(self, **parameters: Any) -> Self:
        for name in parameters:
            if name not in defaults_of(type(self)):
                advice = advise(name, defaults_of(type(self))) or f", which has {list(defaults_of(type(self)))}"
                raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}{advice}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        values = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{name}={text}" for name, text in values.items() if text != repr(defaults_of(type(self))[name])]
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
            adopt(self, Model.from_state(state["_fitted"]))

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        is_classifier = self._estimator_type == "classifier"
        return utils.Tags(
            estimator_type=None if self._estimator_type in ("ranker", "survival") else self._estimator_type,
            target_tags=utils.TargetTags(self._estimator_type != "outlier_detector", multi_output=self._takes_outputs),
            classifier_tags=utils.ClassifierTags(multi_label=self._takes_outputs) if is_classifier else None,
            regressor_tags=utils.RegressorTags() if self._estimator_type == "regressor" else None,
            input_tags=utils.InputTags(allow_nan=True, sparse=True),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _model(self) -> Model:
        try:
            return self.__dict__["_fitted"]
        except KeyError:
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.") from None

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

    def _explainer(self, X: Any) -> Explainer:
        table = encode_rows(self, X)
        if is_voting(self):
            raise ValueError("SHAP values are not supported with voting='hard'; set voting='soft'")
        return Explainer(self._model, table, n_jobs_of(self))

    def shap_values(self, X: Any, *, background: Any = None, sparse: bool = False) -> Any:
        """Exact TreeSHAP: (rows, features), with a last axis for several classes or outputs.

        A row's values and `expected_value_` add up to its probabilities or values; in boosting, to its raw score.
        Given a `background` table they are interventional, and are measured from the mean output of its rows instead.
        With `sparse=True` they come as a SciPy matrix, or as a list with one for each class or output.
        """
        explainer = self._explainer(X)
        values = (
            explainer.path_dependent()
            if background is None
            else explainer.interventional(encode_rows(self, background))
        )
        outputs: Any = 0 if values.shape[2] == 1 else ALL
        return explainer.as_sparse(values)[outputs] if sparse else explainer.as_dense(values)[..., outputs]

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, features, features), with a last axis as for `shap_values`.

        Summed over either axis, they are those.
        """
        values = self._explainer(X).interactions()
        return values[..., 0] if values.shape[3] == 1 else values

    @property
    def expected_value_(self) -> Any:
        """What `shap_values` are measured from: the mean output over the training rows."""
        values = expected_values(self._model)
        return float(values[0]) if len(values) == 1 else values

    def explain(self, X: Any, *, background: Any = None) -> Any:
        """`shap_values` as a `shap.Explanation`, for shap's plots. Of two classes, it explains the second."""
        values, base = np.atleast_3d(self.shap_values(X, background=background)), expected_values(self._model)
        if background is not None:
            base = self._model.raw_outputs(encode_rows(self, background), n_jobs_of(self)).mean(axis=0)
        return as_explanation(self._model, encode_rows(self, X), values, base)

    def compact(self) -> Self:
        """A copy that can only predict, with the same results in a fraction of the memory."""
        return adopt(copy.copy(self), compact_model(self._model))

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `fasttree.load` opens. An earlier file survives a failure."""
        write_estimator(path, self, self._model)

    def _check_loaded(self, model: Model) -> None:
        """Refuse a model that is sound by itself, but that this learner cannot have made."""
        require(
            (model.classes is not None) == (self._estimator_type == "classifier"), "the classes do not fit the task"
        )
        require((model.base is None) != self._is_boosted, "the trees do not fit the learner")
        require(
            model.n_outputs == 1 or self._takes_outputs or model.link == "sorted", "the outputs do not fit the learner"
        )
        if model.classes is not None and model.base is None:
            n_values = sum(map(len, model.classes)) if model.n_outputs > 1 else len(model.classes)
            require(model.width == n_values, "the values do not fit the classes")


def fitted_model(estimator: Any) -> Model:
    if not isinstance(estimator, Estimator):
        raise TypeError(f"model must be a fitted fasttree estimator, but is a {type(estimator).__name__}")
    return estimator._model


def adopt(estimator: Fitted, model: Model) -> Fitted:
    """The only change that a fit makes, so one that fails leaves the earlier model whole."""
    vars(estimator)["_fitted"] = model
    return estimator


def adopt_checked(estimator: Fitted, model: Model) -> Fitted:
    """The same for a model that comes from outside."""
    estimator._check_loaded(model)
    return adopt(estimator, model)


def n_jobs_of(estimator: Estimator) -> int | None:
    if estimator.n_jobs is not None:
        check_parameter("n_jobs", estimator.n_jobs)
    return estimator.n_jobs


def is_voting(estimator: Estimator) -> bool:
    """Whether the trees' votes are counted, and not their probabilities averaged."""
    voting = getattr(estimator, "voting", "soft")
    if voting == "soft":
        return False
    check_parameter("voting", voting)
    if estimator._model.n_outputs > 1:
        raise ValueError("voting='hard' is not supported with several outputs")
    return True


def encode_rows(estimator: Estimator, X: Any) -> Table:
    return encode_input(estimator._model.schema, X, type(estimator).__name__)


def predict_one_row(estimator: Estimator, X: Any) -> tuple[Array, int] | None:
    """The short way for a single NumPy or pandas row: its outputs and the place of the largest."""
    is_row = ((type(X) is np.ndarray and X.ndim == 2) or is_instance(X, "pandas", "DataFrame")) and len(X) == 1
    return estimator._model.pinned.predict(X) if is_row and not is_voting(estimator) else None


def predict_outputs(estimator: Estimator, X: Any) -> Array:
    """(rows, k): class probabilities, or values."""
    if found := predict_one_row(estimator, X):
        return found[0]
    return estimator._model.outputs(encode_rows(estimator, X), n_jobs_of(estimator), is_voting(estimator))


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
