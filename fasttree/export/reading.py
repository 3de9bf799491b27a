"""One tree in the user's own words: what every export of a tree starts from."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..estimators.base import fitted_model
from ..estimators.parameters import FLAG, NONE, check_parameter, one_of, whole
from ..kernels.nodes import MISSING_BLEND, MULTIWAY, OBLIQUE, THRESHOLD
from ..model.fitted import Model
from ..model.outputs import label_outputs
from .conditions import Condition, Decimals, printable, spell_number, subject_of

MOST_OTHERS = 50  # categories that "not in" is worth listing
MOST_EMPTY_CLASSES = 6  # Of more classes, counts of 0 are left out.


class Reach(NamedTuple):
    """Which values of a feature can arrive at a node."""

    codes: frozenset[int] | None  # None for all categories, and for numbers
    has_missing: bool


EVERYTHING = Reach(None, True)


class Details(NamedTuple):
    """What a node shows beside its prediction. The last three are those of scikit-learn's `plot_tree`."""

    impurity: bool = False
    gain: bool = False
    counts: bool = False
    node_ids: bool = False
    proportion: bool = False
    label: str = "all"


NO_DETAILS = Details()
IMPURITIES = {"gain": "entropy", "gain_ratio": "entropy", "log_loss": "entropy", "friedman_mse": "squared_error"}


def one_tree(estimator: Any, tree: int | None) -> Model:
    model = fitted_model(estimator)
    if tree is None and len(model.trees) > 1:
        raise ValueError(f"this {type(estimator).__name__} has {len(model.trees)} trees; choose one, as with tree=0")
    if not whole(0).test(tree or 0) or (tree or 0) >= len(model.trees):
        raise ValueError(f"tree must be an int from 0 to {len(model.trees) - 1}, but is {tree!r}")
    return model.members[tree or 0]


def _given_names(names: Sequence[Any], count: int, parameter: str) -> list[Any]:
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"{parameter} must be a list of {count} names, but is {names!r}")
    return list(names)


class Reading:
    def __init__(
        self,
        estimator: Any,
        tree: int | None = None,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        digits: int | None = 6,
        at_root: dict[int, Reach] | None = None,
        details: Details = NO_DETAILS,
    ) -> None:
        self._reaches = {0: at_root or {}}
        if not isinstance(digits, Decimals):
            check_parameter("digits", digits, whole(1, 17) | NONE)
        for name, value in details._asdict().items():
            check_parameter(name, value, one_of("all", "root", "none") if name == "label" else FLAG)
        self.details = details
        criterion = getattr(estimator, "criterion", "entropy")
        self.impurity_name = "impurity" if criterion == "log_rank" else IMPURITIES.get(criterion, criterion)
        self.model = one_tree(estimator, tree)
        self.tree = self.model.first_tree
        self.schema = self.model.schema
        self.classes = self.model.classes
        self.names = [*map(self.schema.name_of, range(self.schema.n_columns))]
        self.digits = digits
        if feature_names is not None:
            self.names = [*map(str, _given_names(feature_names, len(self.names), "feature_names"))]
        if class_names is not None:
            if not isinstance(self.classes, np.ndarray):
                raise ValueError("class_names is for a tree that predicts one class")
            self.classes = np.array(_given_names(class_names, len(self.classes), "class_names"), object)
        self.subject = functools.partial(subject_of, self.schema, names=self.names)
        self.has_missing = self.model.has_missing
        self.gains = self.tree.gains(self.model.weighs_hessians)
        self.spread = 2 * float(self.tree.value[:, 0].std())

    def _term(self, j: int) -> str:
        return self.names[j] if j < len(self.names) else self.schema.name_of(j)

    def _sum(self, terms: tuple[tuple[int, float], ...]) -> str:
        parts = (f"{'−' if c < 0 else '+'} {spell_number(abs(c), self.digits)}·{self._term(j)}" for j, c in terms)
        return " ".join(parts).removeprefix("+ ")

    def _branch_codes(self, node: int) -> list[int]:
        """The categories that a node's parent sends to it."""
        tree = self.tree
        parent = int(self.tree.parent[node])
        branch = node - int(tree.left[parent])
        if tree.kind[parent] == MULTIWAY:
            return [branch]
        n_codes = self.schema.n_codes(int(tree.feature[parent]))
        left = tree.left_codes(parent, n_codes)
        return (np.setdiff1d(np.arange(n_codes), left) if branch else left).tolist()

    def reach(self, node: int) -> dict[int, Reach]:
        """Find the values that can arrive at a node, of each feature that is tested above it."""
        tree = self.tree
        path = []
        while node not in self._reaches:
            path.append(node)
            node = int(tree.parent[node])
        for child in reversed(path):
            found = dict(self._reaches[node])
            j = int(tree.feature[node])
            kind = tree.kind[node]
            if kind != OBLIQUE:
                codes, has_missing = found.get(j, EVERYTHING)
                if kind != THRESHOLD:
                    own = frozenset(self._branch_codes(child))
                    codes = own if codes is None else codes & own
                found[j] = Reach(codes, has_missing and tree.gap[node] in (MISSING_BLEND, child - tree.left[node]))
            self._reaches[child] = found
            node = child
        return self._reaches[node]

    def condition(self, node: int) -> Condition:
        """What leads from a node's parent to it. It names only what can reach the parent."""
        tree = self.tree
        parent = int(self.tree.parent[node])
        branch = node - int(tree.left[parent])
        j = int(tree.feature[parent])
        kind = tree.kind[parent]
        name, spelling, detail = self.subject(j)
        terms = ((j, 1.0),)
        is_blend = tree.gap[parent] == MISSING_BLEND
        if kind == OBLIQUE:
            pairs = zip(tree.terms[parent].tolist(), tree.coefficients[parent].tolist(), strict=True)
            terms = tuple(pair for pair in pairs if pair[0] >= 0)  # type: ignore[assignment]
            name = self._sum(terms)
        above = self.reach(parent)
        share = tree.weight[node] / (tree.weight[parent] or 1.0) if is_blend else tree.gap[parent] == branch
        has_missing = any(self.has_missing[j] and above.get(j, EVERYTHING).has_missing for j, _ in terms)
        missing: Any = {"gap_share": float(share), "_names_missing": not is_blend and has_missing}
        if kind in (THRESHOLD, OBLIQUE):
            bound: Any = {"low" if branch else "high": float(tree.threshold[parent])}
            spelling = "number" if kind == OBLIQUE else spelling
            return Condition(name, terms, **bound, **missing, _kind=spelling, _detail=detail)
        codes = self.reach(node)[j].codes or frozenset()
        others = None
        if kind != MULTIWAY:
            others = self._labels(j, sorted(self.reach(node + 1 - 2 * branch)[j].codes or ()))
            others = others if len(others) <= MOST_OTHERS else None
        return Condition(
            name, terms, categories=self._labels(j, sorted(codes)), **missing, _codes=codes, _others=others
        )

    def _labels(self, j: int, codes: list[int]) -> tuple[Any, ...]:
        return tuple(label for code in codes for label in self.schema.labels_of(j, code))

    def prediction(self, node: int) -> Any:
        return label_outputs(self.tree.value[node : node + 1].copy(), self.classes).tolist()[0]

    def confidence(self, node: int) -> float | None:
        return float(self.tree.value[node].max()) if isinstance(self.classes, np.ndarray) else None

    def outcome(self, node: int) -> str:
        found = self.prediction(node)
        parts = found if self.model.n_outputs > 1 else [found]
        return ", ".join(spell_number(x, self.digits) if self.classes is None else printable(x) for x in parts)

    def size(self, node: int) -> str:
        """The node's rows, by their weights unless those are hessians."""
        sizes = self.tree.n_rows if self.model.weighs_hessians else self.tree.weight
        return f"{sizes[node] / (sizes[0] or 1):.1%}" if self.details.proportion else spell_number(sizes[node], 4)

    def _labelled(self, node: int, label: str, text: str) -> str:
        is_labelled = self.details.label == "all" or (self.details.label == "root" and node == 0)
        return f"{label}={text}" if is_labelled else text

    def facts(self, node: int) -> list[str]:
        """The details that were asked for. A boosted tree has no impurity, and a leaf no gain."""
        tree, details, digits = self.tree, self.details, self.digits
        digits = digits if digits is None or isinstance(digits, Decimals) else min(digits, 4)
        facts = {"node": str(node)} if details.node_ids else {}
        if details.impurity and not self.model.weighs_hessians:
            facts[self.impurity_name] = spell_number(tree.impurity[node] + 0.0, digits)
        if details.gain and tree.feature[node] >= 0:
            facts["gain"] = spell_number(self.gains[node], digits)
        lines = [self._labelled(node, label, text) for label, text in facts.items()]
        if details.counts and isinstance(self.classes, np.ndarray):
            counts = tree.value[node] * (tree.weight[node] > 0 if details.proportion else tree.weight[node])
            pairs = zip(self.classes.tolist(), counts.tolist(), strict=True)
            shown = (pair for pair in pairs if pair[1] or len(counts) <= MOST_EMPTY_CLASSES)
            names = ((label if isinstance(label, str) else f"class {label}", count) for label, count in shown)
            own_digits = digits if details.proportion else 4
            lines.append(", ".join(f"{printable(name)}: {spell_number(count, own_digits)}" for name, count in names))
        return [*filter(None, lines)]

    def evidence(self, node: int) -> str:
        weight = self._labelled(node, "n", self.size(node))
        confidence = self.confidence(node)
        return weight if confidence is None or not self.tree.weight[node] else f"{weight}, {confidence:.0%}"

    def walk(self, max_depth: int | None = None) -> list[int]:
        """The nodes down to that depth, each before its children."""
        check_parameter("max_depth", max_depth, whole(0) | NONE)
        found = []
        stack = [0]
        while stack:
            found.append(node := stack.pop())
            stack += self.tree.children(node)[::-1] if self.tree.depth[node] != max_depth else ()
        return found
