"""What boosting needs to know of each loss, beside its kernel: its targets, its link and where it starts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.communicator import Communicator
from ...kernels.boosting.losses import (
    GammaLoss,
    HuberLoss,
    LogisticLoss,
    PoissonLoss,
    QuantileLoss,
    SquaredLoss,
    TweedieLoss,
)
from ...kernels.jit import Array
from ..examples import Target

LOG_LINK_STEP = 2.0  # the usual `max_delta_step` there: Newton's step on an exponential can overshoot without limit
MAX_RELEVANCE = 31


def check_domain(y: Array, is_inside: Array, demand: str) -> None:
    if not is_inside.all():
        place = np.unravel_index(is_inside.argmin(), y.shape)
        raise ValueError(f"{demand}, but has {y[place]} in row {place[0]}")


def weighted_quantiles(values: Array, weights: Array | None, levels: Array) -> Array:
    """`weighted_quantile` of each line of the (levels, rows) values."""
    shares = levels[:, None] * np.array([1 - 1e-12, 1 + 1e-12])
    if weights is None:
        places = (shares * values.shape[1]).astype(np.intp).clip(max=values.shape[1] - 1)
        return np.take_along_axis(np.sort(values, axis=1), places, axis=1).mean(axis=1)
    return np.array([weighted_quantile(line, weights, level) for line, level in zip(values, levels, strict=True)])


def weighted_quantile(values: Array, weights: Array | None, level: float) -> float:
    """The least value with that share of the weight at or below it; midway to the next if the share is exact."""
    if weights is None:
        places = [
            max(0, math.ceil(level * len(values) * (1 - 1e-12)) - 1),
            min(len(values) - 1, int(level * len(values) * (1 + 1e-12))),
        ]
        return float(np.partition(values, places)[places].mean())
    order = np.argsort(values)
    below = weights[order].cumsum()
    return float(
        values[order[np.searchsorted(below[:-1], level * below[-1] * np.array([1 - 1e-12, 1 + 1e-12]))]].mean()
    )


def weight_unit(weights: Array | None, communicator: Communicator) -> float:
    """A power of two to divide the weights by, so that their products neither vanish nor overflow. Usually 1."""
    if weights is None:
        return 1.0
    largest = max(communicator.gather(float(weights.max(initial=0))))
    return 1.0 if 1e-6 < largest < 1e6 else math.ldexp(1, math.frexp(largest)[1])


@dataclass(frozen=True)
class Loss:
    name: str
    link: str
    terms: Any  # a struct of `kernels.boosting.losses`; None for softmax, ranking and the user's function
    level: float | None = None  # the quantile of y that it starts from, if not the mean
    function: Callable[[Array, Array], Any] | None = None
    width: int = 1  # the columns of scores: classes, targets or quantiles
    levels: tuple[float, ...] = ()  # of each column, where there are several quantiles

    def of_column(self, column: int) -> Loss:
        """The loss of one target, or of one quantile."""
        return quantile_loss(self.levels[column]) if self.levels else dataclasses.replace(self, width=1)

    @property
    def refits_leaves(self) -> bool:
        return isinstance(self.terms, QuantileLoss)

    @property
    def can_overshoot(self) -> bool:
        """The log losses' hessians vanish for confident rows, and they have no `max_delta_step` by default."""
        return self.name in ("logistic", "softmax")

    def check_targets(self, y: Array) -> None:
        if self.name == "gamma":
            check_domain(y, y > 0, "loss='gamma' needs targets above 0")
        elif self.link == "exp":
            check_domain(y, y >= 0, f"loss={self.name!r} needs targets of at least 0")
        elif self.name == "lambdarank":
            check_domain(y, (y >= 0) & (y <= MAX_RELEVANCE), f"ranking needs relevances from 0 to {MAX_RELEVANCE}")
        elif self.link == "logistic" and y.ndim == 2:
            check_domain(y, (y == 0) | (y == 1), "boosting several labels needs each to be 0 or 1")

    def start(self, target: Target, base_score: float | None, communicator: Communicator) -> Array:
        """The raw scores before the first tree."""
        y = target.values
        if target.offsets is not None and base_score is None:
            return np.zeros(self.width)
        if self.width > 1 and self.link != "softmax":
            columns = (target._replace(values=y if y.ndim == 1 else y[:, k]) for k in range(self.width))
            return np.concatenate([self.of_column(k).start(x, base_score, communicator) for k, x in enumerate(columns)])
        weights = (
            np.ones(len(y)) if target.weights is None else target.weights / weight_unit(target.weights, communicator)
        )
        if self.link == "softmax":
            totals = communicator.add(np.bincount(y, weights, target.n_classes).astype(np.float64))
            return (
                np.log(np.maximum(totals / totals.sum(), 1e-15))
                if base_score is None
                else np.full(len(totals), float(base_score))
            )
        if base_score is not None:
            mean = float(base_score)
            if (self.link != "identity" and mean <= 0) or (self.link == "logistic" and mean >= 1):
                wanted = "a probability between 0 and 1" if self.link == "logistic" else "above 0"
                raise ValueError(f"with loss={self.name!r}, base_score must be {wanted}, but is {base_score}")
        elif self.level is not None:
            mean = weighted_quantile(communicator.join(y), communicator.join(weights), self.level)
        else:
            total, weight = communicator.add(np.array([(weights * y).sum(), weights.sum()]))
            mean = total / weight
        if self.link == "logistic":
            mean = min(max(mean, 1e-15), 1 - 1e-15)
            return np.array([math.log(mean / (1 - mean))])
        if self.link == "exp" and mean <= 0:
            raise ValueError(f"loss={self.name!r} needs some positive target, but y is 0 in every row")
        return np.array([math.log(mean) if self.link == "exp" else mean])

    def call(self, y: Array, raw: Array) -> tuple[Array, Array]:
        """The user's derivatives, checked, as (columns, rows)."""
        assert self.function is not None
        scores = raw[0].copy() if len(raw) == 1 else raw.T.copy()
        answer = self.function(y.astype(np.int64 if y.dtype.kind == "u" else np.float64), scores)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise ValueError(
                f"the loss function must return (gradients, hessians), but returned a {type(answer).__name__}"
            )
        arrays = [np.asarray(part, np.float64) for part in answer]
        for name, array in zip(("gradients", "hessians"), arrays, strict=True):
            if array.shape != scores.shape:
                raise ValueError(f"the loss function's {name} have the shape {array.shape}, but need {scores.shape}")
            if not np.isfinite(array).all():
                raise ValueError(f"the loss function's {name} contain NaN or infinity")
        if (arrays[1] < 0).any():
            raise ValueError("the loss function's hessians must not be negative")
        return arrays[0].T.reshape(raw.shape), arrays[1].T.reshape(raw.shape)


def class_loss(choice: Any, n_classes: int) -> Loss:
    if choice == "logistic" and n_classes != 2:
        raise ValueError(f"loss='logistic' needs two classes, but y has {n_classes}; use 'softmax'")
    link = "logistic" if n_classes == 2 and choice != "softmax" else "softmax"
    width = n_classes if link == "softmax" else 1
    if callable(choice):
        return Loss("custom", link, None, function=choice, width=width)
    return Loss(link, link, LogisticLoss() if link == "logistic" else None, width=width)


def quantile_loss(level: Any) -> Loss:
    """For one level, or for an ascending list of them."""
    first, *others = levels = tuple(map(float, np.ravel(level)))
    loss = Loss("quantile", "identity", QuantileLoss(first, 1.0), first)
    return dataclasses.replace(loss, link="sorted", width=len(levels), levels=levels) if others else loss


def value_loss(choice: Any, quantile_alpha: Any, huber_slope: float, tweedie_variance_power: float) -> Loss:
    if callable(choice):
        return Loss("custom", "identity", None, function=choice)
    if choice == "quantile":
        return quantile_loss(quantile_alpha)
    known: dict[str, Any] = {
        "squared_error": ("identity", SquaredLoss()),
        "absolute_error": ("identity", QuantileLoss(0.5, 2.0), 0.5),
        "huber": ("identity", HuberLoss(float(huber_slope)), 0.5),
        "poisson": ("exp", PoissonLoss()),
        "gamma": ("exp", GammaLoss()),
        "tweedie": ("exp", TweedieLoss(float(tweedie_variance_power))),
    }
    return Loss(choice, *known[choice])
