"""XGBoost's `train` and `cv`. They read its `DMatrix`, and give its `Booster`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.examples import Target
from ...builders.reader import Rows
from ...data.targets import known_classes
from ...estimators.boosting.predicting import with_rounds
from ...export.xgboost import as_booster, xgboost_document
from ...kernels.jit import Array
from ...lazy import need
from ..plans import Plan, deal_evenly
from ..rounds import Labelled
from ..settings import Settings, as_list
from .callbacks import stopping_rule
from .matrices import for_rows_like, read_matrix
from .names import ALIASES, OBJECTIVES
from .translation import plan_fit, with_censoring


def _settings(owner: str, params: Any) -> Settings:
    """A list of pairs may name several metrics."""
    pairs = [*(params.items() if hasattr(params, "items") else params or ())]
    metrics = [metric for name, x in pairs if name == "eval_metric" for metric in as_list(x)]
    return Settings(owner, dict(pairs) | {"eval_metric": metrics}, {}, ALIASES)


def _task(settings: Settings, y: Any) -> tuple[str, int]:
    """The objective's task and its number of classes. A logistic loss on fractions is a regressor's."""
    n_classes = int(settings.values.get("num_class", 0))
    objective = settings.values.setdefault("objective", "multi:softmax" if n_classes > 1 else "reg:squarederror")
    task = settings.look_up("objective", objective, {x: task for task, names in OBJECTIVES.items() for x in names})
    if objective == "binary:logistic":
        return ("classifier", 2 * (np.ndim(y) == 1)) if np.isin(y, (0, 1)).all() else ("regressor", 0)
    if task == "classifier" and n_classes < 2:
        settings.refuse("num_class", n_classes, "it must be the number of classes")
    power = settings.values.get("tweedie_variance_power", 1.5)
    usual = {"count:poisson": "poisson-nloglik", "reg:tweedie": f"tweedie-nloglik@{power:g}"}.get(objective)
    if usual and not settings.values["eval_metric"] and not settings.values.get("disable_default_eval_metric"):
        settings.values["eval_metric"] = [usual]
    return task, n_classes * (task == "classifier")


def _plan(settings: Settings, matrices: list[Any], given: dict[str, Any], earlier: Any) -> tuple[Plan, list[Rows]]:
    """The first matrix is trained on. Returns the rows of the others too. `given` holds the function's arguments."""
    has_bounds = settings.values.get("objective") == "survival:aft"
    read = functools.cache(lambda k: read_matrix(matrices[k], f"evals[{k - 1}]" if k else "", has_bounds))
    sets = [read(0 if x is matrices[0] else k) for k, x in enumerate(matrices)]
    task, n_classes = _task(settings, sets[0].y)
    sets = [x._replace(y=known_classes(x.y, n_classes)) if n_classes else x for x in sets]
    sets = [*map(with_censoring, sets)] if task == "survival" else sets
    sets = sets if task == "ranker" else [x._replace(qid=None) for x in sets]
    view = functools.partial(Labelled, [*zip(matrices, sets, strict=True)], np.empty(0, np.float32))

    def adapt(function: Any) -> Callable[[Array, Target], Any]:
        return lambda predictions, target: function(predictions, view(target))

    settings.values.update(
        n_estimators=given["num_boost_round"],
        feature_types=matrices[0].feature_types if "c" in (matrices[0].feature_types or ()) else None,
        callbacks=[*as_list(given["callbacks"]), *stopping_rule(given["early_stopping_rounds"], given["maximize"])],
        eval_metric=[*settings.values["eval_metric"], *as_list(given["custom_metric"])],
    )
    if isinstance(earlier, bytearray):
        earlier = need("xgboost", "xgboost").Booster(model_file=earlier)
    return plan_fit(settings, task, sets[0], given["verbose_eval"], earlier, adapt, adapt, given["obj"]), sets[1:]


def train(
    params: Any,
    dtrain: Any,
    num_boost_round: int = 10,
    evals: Any = None,
    *,
    obj: Any = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: Any = None,
    verbose_eval: Any = True,
    xgb_model: Any = None,
    callbacks: Any = None,
    custom_metric: Any = None,
) -> Any:
    """`xgboost.train` on our booster. It returns an `xgboost.Booster`."""
    given, settings, evals = locals(), _settings("train", params), [*(evals or ())]
    plan, sets = _plan(settings, [dtrain, *(matrix for matrix, _ in evals)], given, xgb_model)
    watcher: Any = plan.watcher
    watcher.model.kind = need("xgboost", "xgboost").Booster
    booster = plan.fit([(name, rows) for (_, name), rows in zip(evals, sets, strict=True)])
    document = xgboost_document(with_rounds(for_rows_like(booster, dtrain, watcher.first_round), watcher.kept_rounds))
    learner = document["learner"]
    if settings.given.get("objective", "multi:softmax") == "multi:softmax" and booster._estimator_type == "classifier":
        learner["objective"]["name"] = "multi:softmax"
    if booster.loss == "aft":
        noise = {
            "aft_loss_distribution": booster.aft_distribution,
            "aft_loss_distribution_scale": str(booster.aft_scale),
        }
        learner["objective"] = {"name": "survival:aft", "aft_loss_param": noise}
    learner["feature_types"] = dtrain.feature_types or []
    exported = as_booster(document)
    exported.set_attr(**watcher.model.attributes)
    if watcher.best:
        exported.best_iteration, exported.best_score = watcher.best
    if evals_result is not None:
        evals_result.update(watcher.log())
    return exported


def _folds(rows: Rows, qid: Any, folds: Any, n_folds: int, stratified: bool, shuffle: bool, seed: int) -> Any:
    """The very folds that XGBoost deals."""
    y = np.asarray(getattr(rows.y, "codes", rows.y))
    if folds is None and not stratified:
        return deal_evenly(np.arange(len(y)) if qid is None else qid, n_folds, shuffle, seed)
    if folds is None:
        folds = need("sklearn.model_selection", "sparse").StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    return folds.split(y, y) if hasattr(folds, "split") else folds


def cv(
    params: Any,
    dtrain: Any,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    metrics: Any = (),
    obj: Any = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Any = None,
    as_pandas: bool = True,
    verbose_eval: Any = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Any = None,
    shuffle: bool = True,
    custom_metric: Any = None,
) -> Any:
    """`xgboost.cv` on our booster: a row for each round, with columns like "test-rmse-mean" and "test-rmse-std"."""
    given, settings = locals(), _settings("cv", params)
    if fpreproc is not None:
        settings.refuse("fpreproc", fpreproc, "all folds share one binning")
    settings.values["eval_metric"] = as_list(metrics) or settings.values["eval_metric"]
    plan, _ = _plan(settings, [dtrain], given, None)
    watcher: Any = plan.watcher
    watcher.shows_deviations = show_stdv
    sizes = np.diff(dtrain.get_uint_info("group_ptr"))
    qid = np.arange(len(sizes)).repeat(sizes) if len(sizes) else None
    plan.cross_validate(_folds(plan.rows, qid, folds, nfold, stratified, shuffle, seed), ["train", "test"])
    is_stopped = watcher.best and (watcher.n_rounds < num_boost_round or watcher.is_out_of_patience)
    built_in = [measure.title for measure in watcher.measures]
    results = {
        f"{curve.set_name}-{curve.title}-{kind}": values[: watcher.best[0] + 1 if is_stopped else None]
        for curve in sorted(watcher.history, key=lambda x: x.title not in built_in)
        for kind, values in (("mean", curve.values), ("std", curve.deviations))
    }
    return need("pandas", "xgboost").DataFrame(results) if as_pandas else results
