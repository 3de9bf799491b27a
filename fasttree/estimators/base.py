"""scikit-learn's estimator protocol, without scikit-learn: parameters, the fitted state, and saving."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np

from ..builders.dataset import Dataset
from ..builders.params import copy_fields
from ..builders.reader import Partitions, ReadSpec, read_dataset
from ..data.archive import PathLike, require
from ..data.communicator import LOCAL, Communicator
from ..data.dataset import BinnedDataset, encode_input
from ..data.dates import NAIVE, on_local_clock, spell_seconds
from ..data.frames import is_instance
from ..data.records import frame_for
from ..data.schema import Schema
from ..data.tables import ALL, Table, as_codes
from ..data.targets import scikit_learn_class
from ..kernels.jit import Array
from ..lazy import need
from ..model.attribution import Explainer, expected_values
from ..model.compact import compact_model
from ..model.fitted import Model, apply_link
from ..model.node_table import list_nodes
from ..notices import warn
from ..pickling import reduction, serve_old_names
from .parameters import Allowed, advise, check_parameter, check_parameters, defaults_of, one_of
from .storage import check_storable_parameters, write_estimator


class Routing:
    def get_metadata_routing(self) -> Any:
        """Which arguments beside X and y a scikit-learn meta-estimator should pass on."""
        from sklearn.utils import metadata_routing

        if "_metadata_request" in vars(self):  # scikit-learn's `clone` copies the attribute of this name
            return metadata_routing.get_routing_for_object(vars(self)["_metadata_request"])
        requests = metadata_routing.MetadataRequest(owner=type(self).__name__)
        for method in (name for name in ("fit", "score") if hasattr(self, name)):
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


MISSING_LABEL = "missing"
SHOWN_LETTERS = 60  # of a free text


def as_explanation(model: Model, X: Any, table: Table, values: Array, base: Array, is_raw: bool) -> Any:
    """`values` is (rows, features, outputs), and `base` what they are measured from."""
    has_classes = isinstance(model.classes, np.ndarray) and len(model.classes) == len(base)
    if (
        has_classes and len(base) == 2 and model.base is not None and is_raw
    ):  # The log odds, as from `decision_function`.
        values, base = np.diff(values), np.diff(base)
    outputs: Any = -1 if len(base) == 1 or (has_classes and len(base) == 2) else ALL
    schema = model.schema
    cells = np.array(table.cells(ALL, slice(schema.n_columns) if schema.derived else ALL), np.float64)
    return need("shap", "explain").Explanation(
        values=values[..., outputs],
        base_values=np.tile(base, (len(cells), 1))[:, outputs],
        data=cells,
        display_data=_as_shown(cells, schema, X) if set(schema.kinds) != {"number"} else None,
        feature_names=[*map(schema.name_of, range(schema.n_columns))],
        output_names=[*map(str, model.classes)] if has_classes and outputs == ALL else None,
    )


def _as_shown(cells: Array, schema: Schema, X: Any) -> Array:
    """The cells in the user's words. The rare categories that a single tree pools are named together."""
    shown = cells.astype(object)
    for j, kind in enumerate(schema.kinds):
        if kind in ("date", "duration", "time"):
            local = on_local_clock(cells[:, j], schema.zones.get(j, NAIVE)).tolist()
            shown[:, j] = [MISSING_LABEL if x != x else spell_seconds(x, kind, j in schema.parts) for x in local]
    for j, labels in schema.levels.items():
        shown[:, j] = np.array([*map(str, labels), MISSING_LABEL], object)[as_codes(cells[:, j])]
    for j in schema.categories:
        groups = (schema.labels_of(j, code) for code in range(schema.n_codes(j)))
        names = [str(labels[0]) if len(labels) == 1 else f"{len(labels)} rare ones" for labels in groups]
        shown[:, j] = np.array([*names, MISSING_LABEL], object)[as_codes(cells[:, j])]
    if schema.parts and not isinstance(X, BinnedDataset):
        for j, (codes, labels, *_) in schema.texts_of(frame_for(schema, X)).items():
            texts = [text[:SHOWN_LETTERS] + "…" * (len(text) > SHOWN_LETTERS) for text in map(str, labels)]
            shown[:, j] = np.array([*texts, MISSING_LABEL], object)[codes]
    return shown


def _needs_link(model: Model, model_output: str, background: Any) -> bool:
    """Whether SHAP values must pass through the link. Those of a forest or a tree are probabilities already."""
    check_parameter("model_output", model_output, one_of("raw", "probability"))
    if model_output == "probability" and model.classes is None and model.link != "sigmoid":
        raise ValueError("model_output='probability' needs a model that predicts probabilities")
    if model_output == "raw" or model.base is None:
        return False
    if background is None:
        raise ValueError("model_output='probability' needs a background, such as 100 of the training rows")
    return True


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


serve_old_names(__name__)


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
        """A parameter that the pickle lacks keeps its default."""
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
        return self._model.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        if self._model.schema.names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a table with named columns")
        return np.array(self._model.schema.names, object)

    @property
    def categories_(self) -> list[list[Any] | None]:
        """Per column, its categories in the order of their codes; None for a numeric one."""
        categories = self._model.schema.without_unknown().categories | self._model.schema.levels
        return [list(categories[j]) if j in categories else None for j in range(self.n_features_in_)]

    @property
    def n_outputs_(self) -> int:
        return self._model.n_outputs

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        schema = self._model.schema
        return as_shares(schema.by_column(as_shares(self._model.trees.sum_gains(schema.n_features)).sum(axis=0)))

    def _explainer(self, X: Any) -> Explainer:
        table = encode_rows(self, X)
        if is_voting(self):
            raise ValueError("SHAP values are not supported with voting='hard'; set voting='soft'")
        return Explainer(self._model, table, n_jobs_of(self))

    def shap_values(self, X: Any, *, background: Any = None, sparse: bool = False, model_output: str = "raw") -> Any:
        """Exact TreeSHAP: (rows, features), with a last axis for several classes or outputs.

        A row's values and `expected_value_` add up to its probabilities or values; in boosting, to its raw score.
        Given a `background` table they are interventional, and are measured from the mean output of its rows instead.
        With `model_output="probability"` and a background, a booster's values are on the scale of its probabilities.
        With `sparse=True` they come as a SciPy matrix, or as a list with one for each class or output.
        """
        explainer = self._explainer(X)
        if _needs_link(self._model, model_output, background):
            values = explainer.of_probabilities(encode_rows(self, background))
        elif background is not None:
            values = explainer.interventional(encode_rows(self, background))
        else:
            values = explainer.path_dependent()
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

    def explain(self, X: Any, *, background: Any = None, model_output: str = "raw") -> Any:
        """`shap_values` as a `shap.Explanation`, for shap's plots. Of two classes, it explains the second."""
        model, values = self._model, self.shap_values(X, background=background, model_output=model_output)
        is_raw, base = not _needs_link(model, model_output, background), expected_values(model)
        if background is not None:
            raw = model.raw_outputs(encode_rows(self, background), n_jobs_of(self))
            base = (raw if is_raw else apply_link("softmax" if model.link == "softmax" else "sigmoid", raw)).mean(
                axis=0
            )
        return as_explanation(model, X, encode_rows(self, X), np.atleast_3d(values), base, is_raw)

    def trees_to_dataframe(self) -> Any:
        """A pandas table with a row for each node of each tree. The reference describes its columns."""
        return need("pandas", "tables").DataFrame(list_nodes(self._model))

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


def unwrapped(model: Any) -> Any:
    """The fasttree estimator that a fitted one of `compat` holds, or its Booster. Anything else stays as it is."""
    return (hasattr(type(model), "_as_fasttree") and model._as_fasttree()) or model


def adopt(estimator: Fitted, model: Model) -> Fitted:
    """The only change that a fit makes, so one that fails leaves the earlier model whole."""
    vars(estimator)["_fitted"] = model
    return estimator


def adopt_checked(estimator: Fitted, model: Model) -> Fitted:
    """Adopt a model that comes from outside, once it is known to suit the estimator."""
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
    """The short way for a single record, or NumPy or pandas row: its outputs and the place of the largest."""
    if type(record := X[0] if type(X) is list and len(X) == 1 else X) is dict:
        return None if is_voting(estimator) else estimator._model.pinned.predict_record(record)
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


def _warn_of_unreachable_leaves(max_depth: int | None, max_leaf_nodes: int | None) -> None:
    if max_depth and max_leaf_nodes and 2 ** min(int(max_depth), 64) < max_leaf_nodes:
        warn(f"max_depth={max_depth} allows only {2**max_depth} of max_leaf_nodes={max_leaf_nodes}; set max_depth=None")


def read_input(estimator: Any, partitions: Partitions, communicator: Communicator = LOCAL, **others: Any) -> Dataset:
    """Check the estimator's parameters, and read its training rows. `others` are fields of `ReadSpec`."""
    check_parameters(estimator)
    check_storable_parameters(estimator)
    _warn_of_unreachable_leaves(getattr(estimator, "max_depth", None), getattr(estimator, "max_leaf_nodes", None))
    spec = {
        "task": estimator._estimator_type,
        "owner": type(estimator).__name__,
        "takes_outputs": estimator._takes_outputs,
        "pools_categories": estimator._pools_categories,
    }
    return read_dataset(partitions, copy_fields(estimator, ReadSpec, **spec | others), communicator)
