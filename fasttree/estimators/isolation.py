"""Finding anomalies."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.isolation import grow_isolating
from ..builders.measures import weighted_quantile
from ..builders.params import check_continuation, count_features, is_whole, spread_seed
from ..builders.reader import Rows
from ..data.archive import require
from ..data.schema import UNKNOWN, Schema
from ..data.tables import Table
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from ..model.fitted import Model
from ..model.trees import Trees
from ..notices import Progress
from .base import adopt, predict_outputs, read_input, recorded, with_parameters
from .ensemble import ManyTrees, earlier_model
from .loading import LEARNERS
from .parameters import Allowed, documented, draw_seed, one_of, share, whole

USUAL_SAMPLES = 256
USUAL_OFFSET = -0.5


def label_scores(decisions: Array) -> Array:
    """A score that is at the offset up to rounding is no outlier's."""
    return np.where(decisions < -1e-12, -1, 1)


def _draw_by_weight(weights: Array, size: int, replaces: bool, rng: np.random.Generator) -> Array:
    """Draw rows as from a table in which each is repeated by its weight."""
    order = rng.permutation(len(weights))
    ends = weights[order].cumsum()
    points = rng.random(size) if replaces else (np.arange(size) + rng.random()) / size
    return order[ends.searchsorted(points * ends[-1], "right").clip(max=ends.argmax())]


def _draw(records: dict[str, Any], seed: Any, n_features: int) -> tuple[Array, Array]:
    """A tree's rows and columns. Forests that were saved with `draw_weights` took each row once at most."""
    rng, weights = np.random.default_rng(seed), records.get("draw_weights")
    if "row_weights" in records:
        rows = _draw_by_weight(records["row_weights"], records["max_samples"], records["replaces"], rng)
    else:
        chances = None if weights is None else weights / weights.sum()
        rows = rng.choice(records["n_trained"], records["max_samples"], records["replaces"], chances)
    if records["max_features"] == n_features:
        return np.sort(rows), np.arange(n_features)
    return np.sort(rows), np.sort(rng.choice(n_features, records["max_features"], replace=False))


def _with_unknown(schema: Schema, table: Table) -> Schema:
    """Give new labels a category in each column where missing values, which they would count as, are ordinary."""
    are_missing = [j for j, labels in schema.categories.items() if labels and np.isnan(table.column(j)).any()]
    categories = schema.categories | {j: [*schema.categories[j], UNKNOWN] for j in are_missing}
    ordered = frozenset(j for j in schema.ordered if len(categories[j]) <= MAX_BINS)
    return dataclasses.replace(schema, categories=categories, ordered=ordered).unpooled()


@documented("`offset_`, `max_samples_`, `estimators_`, `estimators_samples_` and `estimators_features_`")
@with_parameters
class IsolationForest(ManyTrees):
    """Random trees that find anomalies: rows that few cuts part from the others. It follows scikit-learn's.

    Its raw output, which SHAP values add up to, is the logarithm of the anomaly score.
    """

    _estimator_type = "outlier_detector"
    _own_rules: ClassVar[dict[str, Allowed]] = {
        "max_samples": one_of("auto") | whole(1) | share("(0, 1]"),
        "max_features": whole(1) | share("(0, 1]"),
    }

    n_estimators: int = dataclasses.field(default=100, kw_only=False)
    max_samples: Any = "auto"
    contamination: Any = "auto"
    max_features: float = 1.0
    bootstrap: bool = False
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False

    offset_ = recorded("offset", "any parameters")
    max_samples_ = recorded("max_samples", "any parameters")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """y is not used. A row counts as if it were repeated by its weight."""
        earlier = earlier_model(self)
        max_bins = None if earlier and not earlier.schema.pools else MAX_BINS  # Exact fits limit the categories.
        dataset = read_input(
            self, {0: Rows(X, None, sample_weight)}, schema=earlier and earlier.schema, max_bins=max_bins
        )
        if earlier:
            check_continuation(earlier, self.n_estimators, None, 1)
        (table, target), n_rows = dataset.whole, dataset.n_rows
        schema = dataset.schema if earlier else _with_unknown(dataset.schema, dataset.table)
        weights = None if dataset.target.weights is None and dataset.kept is None else target.weights
        n_repeated = n_rows if weights is None or (weights % 1).any() else int(weights.sum())
        size = USUAL_SAMPLES if self.max_samples == "auto" else self.max_samples
        records: dict[str, Any] = {
            "seed": draw_seed(self.random_state),
            "n_trained": table.shape[0],
            "max_samples": min(int(size), n_repeated) if is_whole(size) else max(1, int(size * n_rows)),
            "max_features": count_features(self.max_features, schema.n_features),
            "replaces": bool(self.bootstrap),
            "offset": USUAL_OFFSET,
        } | ({} if weights is None else {"row_weights": weights.copy()})
        parts = [earlier.trees] if earlier else []
        n_done, records["seed"] = (len(earlier.trees), earlier.records["seed"]) if earlier else (0, records["seed"])
        with Progress(self.verbose, self.n_estimators, "tree", n_done) as progress:
            for seed in spread_seed(records["seed"], self.n_estimators)[n_done:]:
                parts.append(grow_isolating(table, schema, *_draw(records, seed, schema.n_features), seed))
                progress.advance(1)
        trees = Trees.join(parts)
        value = trees.nodes.value / self.n_estimators
        value[: trees.starts[n_done, 0]] *= n_done
        model = Model(schema, trees.with_nodes(trees.nodes._replace(value=value)), None, records, np.zeros(1), "exp")
        if self.contamination != "auto":
            scores, weights = -model.outputs(dataset.table, self.n_jobs)[:, 0], dataset.target.weights
            if weights is None:
                records["offset"] = float(np.quantile(scores, self.contamination))
            else:
                records["offset"] = float(weighted_quantile(scores, weights, self.contamination))
        return adopt(self, model)

    def score_samples(self, X: Any) -> Array:
        """Minus the anomaly score, which lies from 0 to 1. The lower, the more unusual the row."""
        return -predict_outputs(self, X)[:, 0]

    def decision_function(self, X: Any) -> Array:
        """`score_samples` less `offset_`: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for an outlier, and 1 for any other row."""
        return label_scores(self.decision_function(X))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).predict(X)

    def _draws(self, k: int) -> list[Array]:
        records = self._model.records
        return [_draw(records, seed, self.n_features_in_)[k] for seed in spread_seed(records["seed"], len(self))]

    estimators_samples_ = property(lambda forest: forest._draws(0), doc="The rows that each tree drew.")
    estimators_features_ = property(lambda forest: forest._draws(1), doc="The columns that each tree drew.")

    @property
    def estimators_(self) -> list[Any]:
        """Regression trees, whose values are what they add to the logarithm of the anomaly score."""
        return [adopt(LEARNERS["DecisionTreeRegressor"](n_jobs=self.n_jobs), x) for x in self._model.members]

    def _check_loaded(self, model: Model) -> None:
        is_score = model.link == "exp" and model.width == model.trees.n_values == 1 and model.classes is None
        require(is_score and model.trees.nodes.gap.max() <= 1, "the trees do not fit the learner")
        require(type(model.records["offset"]) is float, "the offset is missing")
