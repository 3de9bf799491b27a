"""Choosing columns by recursive elimination, with cross-validation."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..builders.auto.recipes import count_bins_for
from ..builders.examples import Split
from ..builders.params import is_whole
from ..builders.reader import EXACT_ROWS, Rows
from ..data.columns import kind_of
from ..data.dataset import BinnedDataset, schema_of, with_columns, with_own_target
from ..data.derived import Deriving
from ..data.frames import as_array, is_instance, named_columns, read_frame
from ..data.schema import Schema, find_column
from ..data.targets import match_classes, read_weights
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from ..lazy import need
from .base import Estimator, Results, fitted_model, read_input
from .boosting.auto_boost import AutoBoost
from .boosting.cross_validation import deal_rows
from .boosting.translation import BoostingJob, objective_for
from .parameters import FUNCTION, NONE, Allowed, check_parameter, check_parameters, defaults_of, draw_seed, share, whole
from .trees import ID3Classifier

SCORING = Allowed("the name of a scikit-learn scorer", lambda value: isinstance(value, str)) | FUNCTION | NONE
FOR_TRIALS = {"checkpoint": None, "warm_start": False, "verbose": 0, "oob_score": False, "intervals": False}


def _bin(estimator: Any, X: Any) -> BinnedDataset:
    """Bin the table as the estimator would, but with 255 bins at most."""
    if isinstance(X, BinnedDataset):
        return X
    frame, max_bins = read_frame(X), getattr(estimator, "max_bins", None)
    if isinstance(estimator, AutoBoost):
        max_bins = count_bins_for(frame.shape[0])
    elif max_bins == "auto":
        max_bins = None if frame.shape[0] <= EXACT_ROWS else MAX_BINS
    return BinnedDataset(
        frame,
        max_bins=max_bins and min(max_bins, MAX_BINS),
        categorical_features="all" if isinstance(estimator, ID3Classifier) else estimator.categorical_features,
        derived_features=Deriving(
            getattr(estimator, "derived_features", None), getattr(estimator, "monotonic_cst", None)
        ),
        n_jobs=estimator.n_jobs,
    )


def for_columns(estimator: Any, schema: Schema, columns: Array) -> Any:
    """An unfitted copy whose parameters name only these columns. Positions count among those."""
    places, names = {j: k for k, j in enumerate(columns.tolist())}, schema.names or schema.keys

    def renamed(items: Any, parameter: str) -> Iterator[tuple[Any, Any]]:
        for item in items:
            if (j := find_column(names, schema.n_columns, item, parameter)) in places:
                yield item, item if isinstance(item, str) else places[j]

    def listed(items: Any, parameter: str) -> list[Any]:
        return [new for _, new in renamed(items, parameter)]

    parameters = estimator.get_params()
    for name in "categorical_features", "derived_features", "monotonic_cst", "interaction_cst":
        if isinstance(value := parameters.get(name), str | bool | np.bool_ | None):
            continue
        if name == "interaction_cst":
            parameters[name] = [own for members in value if (own := listed(members, name))] or None
        elif name == "monotonic_cst" and isinstance(value, Mapping):
            parameters[name] = {new: value[old] for old, new in renamed(value, name)}
        elif name == "monotonic_cst" or (len(value) and all(isinstance(x, bool | np.bool_) for x in value)):
            parameters[name] = np.array([*value])[columns].tolist()
        else:
            parameters[name] = listed(value, name)
    return type(estimator)(**parameters)


def _reading_like(estimator: Any, schema: Schema) -> Any:
    """A copy that finds in a table the categories and derived features that a `BinnedDataset` has."""
    settings: dict[str, Any] = {"derived_features": sorted(schema.parts) or None}
    if any(labels and kind_of(labels[0]) == "number" for labels in schema.categories.values()):
        settings["categorical_features"] = sorted(schema.categories.keys() - schema.ordered)
    return copy.copy(estimator).set_params(**{x: settings[x] for x in settings.keys() & estimator.get_params()})


def _take(values: Any, rows: Array) -> Any:
    if values is None or is_instance(values, "pandas", "Series", "DataFrame"):
        return None if values is None else values.iloc[rows]
    if is_instance(values, "pyarrow", "Table", "Array", "ChunkedArray"):
        return values.take(rows)
    is_indexed = isinstance(values, BinnedDataset) or is_instance(values, "polars", "Series", "DataFrame")
    return (values if is_indexed else as_array(values, "y"))[rows]


def _part(rows: Rows, chosen: Array) -> Rows:
    return Rows(*(_take(values, chosen) for values in rows[:5]))


def _usual_score(model: Any, rows: Rows) -> float:
    """A booster's own metric, minus the Brier score of another classifier, and else `score`."""
    if model._is_boosted:
        settings = model.to_booster() if isinstance(model, AutoBoost) else model
        return BoostingJob(settings, {0: rows}, fitted=fitted_model(model)).measure()
    if not isinstance(classes := fitted_model(model).classes, np.ndarray):
        return model.score(rows.X, rows.y, rows.sample_weight)
    is_class = match_classes(rows.y, len(rows.X), classes, "y")[:, None] == np.arange(len(classes))
    errors = ((model.predict_proba(rows.X) - is_class) ** 2).sum(axis=1)
    return -float(np.average(errors, weights=read_weights(rows.sample_weight, len(errors))))


def _score(model: Any, rows: Rows, scoring: Any) -> float:
    weights = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
    score = _usual_score(model, rows) if scoring is None else float(scoring(model, rows.X, rows.y, **weights))
    if not math.isfinite(score):
        raise ValueError(f"the score of a fold is {score}; use fewer folds, or another scoring")
    return score


def _eliminate(estimator: Any, rows: Rows, sizes: list[int]) -> Iterator[tuple[Array, Any]]:
    """Each size's columns and model. The next size keeps the most important of those columns."""
    schema = schema_of(rows.X, pools=True)
    columns, importances = np.arange(schema.n_columns), np.zeros(schema.n_columns)
    others = {name: x for name in ("base_margin", "qid") if (x := getattr(rows, name)) is not None}
    for size in sizes:
        columns = np.sort(columns[np.argsort(-importances, kind="stable")[:size]])
        model = for_columns(estimator, schema, columns)
        model.fit(with_columns(rows.X, columns), rows.y, rows.sample_weight, **others)
        importances = model.feature_importances_
        yield columns, model


def _folds(estimator: Any, rows: Rows, cv: Any, groups: Any, seed: int) -> list[Split]:
    """A fold tests on no class that it does not train on."""
    boosting: Any = {"objective_for": lambda y: objective_for(estimator, y)} if estimator._is_boosted else {}
    dataset = read_input(estimator, {0: rows}, **boosting)
    folds, y = deal_rows(dataset, cv, groups, rows.qid, seed), dataset.target.values
    if dataset.target.n_classes:
        folds = [(kept, held[np.isin(y[held], y[kept])]) for kept, held in folds]
    return folds if dataset.kept is None else [(dataset.kept[kept], dataset.kept[held]) for kept, held in folds]


def _fewest_as_good(scores: Array) -> int:
    """The last of the (sizes, folds) that is behind the best by at most two standard errors of their difference."""
    shortfalls = scores[scores.mean(axis=1).argmax()] - scores
    errors = shortfalls.std(axis=1) / math.sqrt(max(1, scores.shape[1] - 1))
    return int(np.flatnonzero(shortfalls.mean(axis=1) <= 2 * errors)[-1])


def select_features(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    cv: Any = 5,
    scoring: Any = None,
    step: float = 0.2,
    min_features: int = 1,
    groups: Any = None,
    base_margin: Any = None,
    qid: Any = None,
) -> Results:
    """Drop the least important columns step by step, and keep the fewest that score as well as the best.

    X is binned once. Each fold ranks the columns on its own training rows, so its scores are not flattered.
    `step` is a count, or a share of the remaining columns. A higher score is better, whatever `scoring` is.

    Gives `selected`, with names or positions, and `estimator`, an unfitted copy for those columns. `n_features` and
    `scores` have an entry for each step, and `fold_scores` a row. `ranking` is 1 for each selected column, and the
    higher the sooner a column was dropped.
    """
    if not isinstance(estimator, Estimator) or estimator._estimator_type == "outlier_detector":
        raise TypeError(f"select_features takes a fasttree estimator with a target, but not {type(estimator).__name__}")
    check_parameters(estimator)
    check_parameter("cv", cv)
    check_parameter("scoring", scoring, SCORING)
    check_parameter("step", step, whole(1) | share("(0, 1)"))
    if (base_margin is not None or qid is not None) and (scoring is not None or not estimator._is_boosted):
        raise ValueError("base_margin and qid need a booster, and its eval_metric in place of scoring")
    scoring = need("sklearn.metrics", "sparse").get_scorer(scoring) if isinstance(scoring, str) else scoring
    binned, seed = _bin(estimator, X), draw_seed(estimator.get_params()["random_state"])
    check_parameter("min_features", min_features, whole(1, binned.shape[1]))
    rows, schema = Rows(binned, *with_own_target(binned, y, sample_weight), base_margin, qid), schema_of(binned, True)
    settings = {name: x for name, x in FOR_TRIALS.items() if name in defaults_of(type(estimator))}
    trial = copy.copy(estimator).set_params(**settings, random_state=seed)

    sizes = [schema.n_columns]
    while sizes[-1] > min_features:
        sizes.append(max(min_features, sizes[-1] - (int(step) if is_whole(step) else max(1, int(step * sizes[-1])))))
    by_fold = []
    for kept, held in _folds(trial, rows, cv, groups, seed):
        test, steps = _part(rows, held), _eliminate(trial, _part(rows, kept), sizes)
        by_fold.append([_score(model, test._replace(X=with_columns(test.X, own)), scoring) for own, model in steps])
    scores = np.array(by_fold).T
    last = _fewest_as_good(scores)

    ranking = np.full(schema.n_columns, last + 2)
    for columns, _ in _eliminate(trial, rows, sizes[: last + 1]):
        ranking[columns] -= 1
    names = [name for name, _ in named_columns(X) or ()] if schema.keys else schema.names
    return Results(
        selected=[names[j] if names else j for j in columns.tolist()],
        estimator=for_columns(_reading_like(estimator, schema) if X is binned else estimator, schema, columns),
        n_features=np.array(sizes),
        scores=scores.mean(axis=1),
        fold_scores=scores,
        ranking=ranking,
    )
