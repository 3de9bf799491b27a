"""Our rounds, one at a time, for an original's loop to drive."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..builders.boosting.booster import Booster, check_room, start_model
from ..builders.boosting.metrics import named_metric
from ..builders.boosting.objectives.base import Custom
from ..builders.boosting.params import resolve
from ..builders.boosting.scores import Scores
from ..builders.examples import Examples, Target
from ..builders.reader import Rows
from ..data.binning import BinRules
from ..data.dataset import encode_input
from ..data.sparse import SparseMatrix
from ..data.targets import read_offsets
from ..estimators.base import adopt, fitted_model
from ..estimators.boosting.gradient_boosting import GradientBoostingRegressor
from ..estimators.boosting.predicting import boosted_outputs, raw_scores
from ..estimators.boosting.translation import BoostingJob, Conventions
from ..estimators.parameters import defaults_of
from ..kernels.jit import SERIAL, Array, Threads, use_threads
from ..kernels.nodes import FIRST_NODE
from ..model.fitted import Model
from .hosting import refuse

USUAL_ROUNDS = 100  # for judging whether threads repay their start


class Plan(NamedTuple):
    """An original's parameters and training rows in our terms."""

    estimator: Any  # one of ours, unfitted
    rows: Rows
    conventions: Conventions
    hessian_factor: float = 1.0  # the original's hessians over ours; the estimator's parameters make up for it
    base: Array | None = None  # the first raw scores, if they are not our best constants
    adds_offsets: bool = False  # An evaluation set's offsets add to the base, and do not take its place.
    bin_rules: BinRules | None = None
    row_shares: Array | None = None  # each row's chance to be in a round's sample, if the classes' differ


def with_hessians_times(factor: float, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that give the trees which hessians so many times ours would give."""
    divided = {
        name: parameters.get(name, 0.0) / factor
        for name in ("learning_rate", "reg_lambda", "min_child_weight", "cat_l2")
    }
    return parameters | divided | {name: parameters[name] * factor for name in ("gamma", "max_delta_step")}


def limit_shape(max_depth: int | None, max_leaves: int | None) -> dict[str, int | None]:
    """A limit below 1 is none, and so is one on the leaves that the depth keeps out of reach."""
    depth = max_depth if max_depth is not None and max_depth > 0 else None
    is_reachable = max_leaves is not None and max_leaves > 0 and (depth is None or max_leaves < 2 ** min(depth, 64))
    return {"max_depth": depth, "max_leaf_nodes": max_leaves if is_reachable else None}


class Session:
    """One call of an original's `train` or `cv`. Its boosters share one team of threads, until the call ends."""

    current: contextvars.ContextVar[Session | None] = contextvars.ContextVar("session", default=None)

    def __init__(self, stack: contextlib.ExitStack, arguments: dict[str, Any]) -> None:
        self.stack = stack
        self.arguments = arguments
        self.threads: Threads | None = None
        self.is_open = True

    def threads_for(self, n_jobs: int | None, work: float) -> Threads:
        if self.is_open and self.threads is None:
            self.threads = self.stack.enter_context(use_threads(n_jobs, work, as_team=True))
        return self.threads if self.is_open and self.threads else SERIAL


@contextlib.contextmanager
def session(**arguments: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        token = Session.current.set(own := Session(stack, arguments))
        try:
            yield
        finally:
            own.is_open = False
            Session.current.reset(token)


class Rounds:
    """A booster that grows from the estimator `earlier` on. Sets of rows have keys, and None is the training set.

    Other parameters, a further set or the end of the session make a new core, which continues the rounds so far.
    """

    def __init__(self, earlier: Any, zeroes_stumps: bool = False) -> None:
        self.session: Any = Session.current.get()
        self.estimator = earlier  # the rounds before those of `core`
        self.zeroes_stumps = zeroes_stumps
        self.sets: dict[Any, Rows] = {}
        self.core: Any = None
        self.plan: Any = None
        self.threads = SERIAL
        self.derive: Callable[[Array], tuple[Array, Array]] | None = None
        self.n_rounds = earlier.n_estimators_ if earlier else 0

    def follow(self, plan: Plan) -> None:
        self.settle()
        self.plan = plan

    def add(self, key: Any, rows: Rows) -> None:
        self.settle()
        self.sets[key] = rows

    def set_rate(self, rate: float) -> None:
        self.plan.estimator.learning_rate = max(rate, np.finfo(float).tiny) / self.plan.hessian_factor
        if self.core:
            self.core.learning_rate = self.plan.estimator.learning_rate

    def settle(self) -> None:
        """Keep the rounds so far as an estimator, and let the core go."""
        self.estimator, self.core = self.fitted(), None

    def fitted(self) -> Any:
        """The rounds so far, with the original's scale of hessians and gains. None if there are none."""
        if not self.core or self.core.n_rounds == self.core.start.n_rounds:
            return self.estimator
        model, factor = self.core.model(), self.plan.hessian_factor
        trees, nodes = model.trees, model.trees.nodes
        if factor != 1:
            factors = np.where(np.arange(len(nodes.weight)) < self.core.start.trees.starts[-1, FIRST_NODE], 1.0, factor)
            trees = trees.with_nodes(
                nodes._replace(weight=nodes.weight * factors, impurity=nodes.impurity / factors**2)
            )
        records = {name: x for name, x in model.records.items() if name not in ("evals_result", "validation_loss")}
        estimator = copy.copy(self.plan.estimator).set_params(n_estimators=model.n_rounds)
        return adopt(estimator, dataclasses.replace(model, trees=trees, records=records | {"seed": self.seed}))

    def _open(self) -> Booster:
        if self.core and (self.session.is_open or self.threads is SERIAL):
            return self.core
        self.settle()
        plan, estimator = self.plan, copy.copy(self.plan.estimator)
        if self.estimator:
            adopt(estimator.set_params(warm_start=True), fitted_model(self.estimator))
        job = BoostingJob(estimator, {0: plan.rows}, conventions=plan.conventions)
        dataset, objective = job.dataset, job.objective
        dataset.bin_rules, self.seed = plan.bin_rules, estimator.random_state
        if plan.row_shares is not None:  # The sample is drawn by the weights, so there must be some.
            weights = dataset.target.weights
            dataset.target = dataset.target._replace(weights=np.ones(dataset.n_rows) if weights is None else weights)
        if self.derive:
            objective = Custom(lambda _, raw: self.derive and self.derive(raw), objective)
        params = resolve(job.params, dataset, objective, job.variant)
        start = job.start or start_model(dataset, objective, params, params.has_vector_leaves)
        if start.width != objective.width:
            raise ValueError(f"the model to continue has {start.width} output(s), and this objective {objective.width}")
        base = start.base if job.start or plan.base is None else plan.base
        start = dataclasses.replace(start, base=base, link=objective.link, classes=dataset.classes)
        params.has_vector_leaves = start.trees.n_values > 1
        self.keys = [*self.sets, *([None] if dataset.kept is not None else [])]
        eval_sets = [self._examples(self.sets.get(key, plan.rows), start, dataset.schema) for key in self.keys]
        check_room([dataset], eval_sets, objective.width, params)
        self.threads = self.session.threads_for(estimator.n_jobs, dataset.n_cells * USUAL_ROUNDS)
        if (
            plan.bin_rules
            and plan.bin_rules.least_rows > 3
            and isinstance(dataset.bin(self.threads).matrix, SparseMatrix)
        ):
            refuse("min_data_in_bin", plan.bin_rules.least_rows, "a large sparse table takes up to 3")
        self.core = Booster(self.threads, dataset, objective, params, self.seed, eval_sets, (), start)
        self.weights, self.measures = self.core.scores.rows.weights.copy(), dict[Any, Any]()
        return self.core

    def _examples(self, rows: Rows, start: Model, schema: Any) -> Examples:
        """The core only keeps these rows' scores, so it gets no labels."""
        table = encode_input(schema, rows.X, "the model")
        offsets = read_offsets(rows.base_margin, table.shape[0], start.width, start.link, "the rows' first scores")
        if offsets is not None and self.plan.adds_offsets and self.plan.rows.base_margin is None:
            offsets = offsets + start.base
        return Examples(table, Target(np.zeros(table.shape[0]), None, 0, offsets=offsets))

    def grow(self, function: Callable[[Array], Any] | None = None, order: Any = "C") -> bool:
        """Grow a round, and return whether any tree has a split.

        `function` gives the weighted derivatives for raw scores. Flat ones are in that `order`.
        """

        def derive(raw: Array) -> tuple[Array, Array]:
            gradients, hessians = (np.asarray(x, np.float64) for x in function(raw))  # type: ignore[misc]
            if not gradients.size == hessians.size == raw.size:
                raise ValueError(
                    f"the objective must give {raw.size} gradients and hessians, but gave {gradients.size}"
                )
            return gradients.reshape(raw.shape, order=order), hessians.reshape(raw.shape, order=order).clip(0)

        self.derive = derive if function else None
        core = self._open()
        if self.plan.row_shares is not None:
            self._draw_rows(core)
        core.grow_round()
        self.n_rounds += 1
        return not self.zeroes_stumps or self._zero_stumps(core)

    def _draw_rows(self, core: Booster) -> None:
        shares, kept = self.plan.row_shares, core.dataset.kept
        draws = np.random.default_rng([self.seed, self.n_rounds // core.params.subsample_freq]).random(len(shares))
        is_drawn = (draws < shares)[slice(None) if kept is None else kept]
        core.scores.rows.weights[: len(is_drawn)] = self.weights[: len(is_drawn)] * is_drawn
        core.update_loss()

    def _zero_stumps(self, core: Booster) -> bool:
        """In LightGBM, a tree without a split adds nothing."""
        store = core.state.store
        stumps = [k for k in range(store.trees_per_round) if len(store.last_values(k)) == 1]
        for k in stumps:
            for scores in core.scores, *(x.scores for x in core.eval_sets):
                scores.raw[:, k] -= store.last_values(k)[0, 0]
            store.last_values(k)[:] = 0
        if stumps and not self.derive:
            core.update_loss()
        return len(stumps) < store.trees_per_round

    def _scores(self, key: Any) -> Scores:
        core = self._open()
        return core.eval_sets[self.keys.index(key)].scores if key in self.keys else core.scores

    def raw(self, key: Any) -> Array:
        """A view of a set's (rows, columns) raw scores."""
        return self._scores(key).raw

    def measure(self, key: Any, target: Target, metrics: list[str]) -> list[float]:
        """Some of our own metrics on a set."""
        core = self._open()
        if key not in self.measures:  # They read the core's own scores.
            scores = Scores(self.threads, target, (kept := self._scores(key)).raw)
            scores.rows, scores.raw = scores.rows._replace(scores=kept.rows.scores), kept.raw
            self.measures[key] = [named_metric(name).bind(scores, core.objective) for name in metrics]
        return [measure() for measure in self.measures[key]]


def target_for(metrics: list[Any], y: Array, weights: Array | None, n_classes: int) -> Target | None:
    """The target on which our kernels give what the original's metrics would, or None if they might not."""
    if not all(metrics) or y.ndim > 1 or (weights is not None and not (weights.min() >= 0 < weights.max())):
        return None
    if n_classes and (not np.isin(y, np.arange(n_classes)).all() or ("auc" in metrics and not _has_both(y, weights))):
        return None
    return Target(y.astype(np.uint16 if n_classes else np.float64), weights, n_classes)


def _has_both(y: Array, weights: Array | None) -> bool:
    return bool(np.bincount(y.astype(np.intp), weights, 2).all())


def outputs_of(estimator: Any, X: Any, n_jobs: Any, is_raw: bool = False, offsets: Any = None) -> Array | None:
    """Predictions in the originals' shapes. None if we cannot read X, so that the original takes it or says why not."""
    if n_jobs and n_jobs != estimator.n_jobs:
        estimator = copy.copy(estimator).set_params(n_jobs=n_jobs)
    try:
        outputs = raw_scores(estimator, X, offsets) if is_raw else boosted_outputs(estimator, X, offsets)
    except (ValueError, TypeError):
        return None
    outputs = outputs[:, 1::2] if not is_raw and estimator._model.link == "logistic" else outputs
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def as_regressor(estimator: Any, loss: str, link: str) -> Any:
    """The same trees under another link, as a model of numbers."""
    known = defaults_of(GradientBoostingRegressor)
    parameters: Any = {name: x for name, x in estimator.get_params().items() if name in known and name != "eval_metric"}
    model = dataclasses.replace(fitted_model(estimator), classes=None, link=link)
    return adopt(GradientBoostingRegressor(**parameters | {"loss": loss, "base_score": None}), model)


def for_task(estimator: Any, classes: Any) -> Any:
    """The Booster's model with an estimator's classes, or as its numbers if it has none."""
    model = fitted_model(estimator)
    if classes is None and model.link == "logistic":
        return as_regressor(estimator, "cross_entropy", "sigmoid")
    if classes is not None and isinstance(model.classes, np.ndarray) and len(classes) == len(model.classes):
        model = dataclasses.replace(model, classes=classes)
    return adopt(copy.copy(estimator), model)
