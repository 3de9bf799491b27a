"""Which features a boosted node may split on: interaction constraints, and the draws of trees, levels and nodes."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, inline, step
from ..jit.simd import LANES
from ..random import Seed, draw_below, draw_bits
from .gradients import Schedule
from .state import NONE
from .summing import BIN_SIZE

TREE_DRAW = -(2**40)  # an index that no node or level draws with


class FeatureRules(NamedTuple):
    n_per_level: int  # the features that each depth draws,
    n_per_node: int  # and each node of those
    max_per_path: int  # the distinct features on a path, if that is 1 or 2
    interactions: Array  # (sets, features) booleans: a path's features must share a set; may be empty
    drawn: Array  # the features of the present tree, in the order of their groups
    leaders: Array  # (features,): the one of `drawn` with which each is drawn; see `Encoding`
    is_allowed: Array  # (lines of a batch, features); it has no columns if all of those are allowed

    @inline
    def allows(self, line: int, feature: int) -> bool:
        return self.is_allowed.shape[1] == 0 or self.is_allowed[line, feature]

    @inline
    def may_interact(self, nodes: Array, index: int, feature: int) -> bool:
        if len(self.interactions) == 0:
            return _count_on_path(nodes, index, feature, self.leaders) <= self.max_per_path
        for members in range(len(self.interactions)):
            ancestor = nodes[index].parent
            while ancestor != NONE and self.interactions[members, nodes[ancestor].feature]:
                ancestor = nodes[ancestor].parent
            if ancestor == NONE and self.interactions[members, feature]:
                return True
        return False

    @inline
    def select(self, nodes: Array, index: int, line: int) -> None:
        """Write a node's line of `is_allowed`."""
        is_allowed = self.is_allowed[line]
        is_constrained = len(self.interactions) > 0 or self.max_per_path <= 2
        n_allowed = 0
        for feature in range(len(is_allowed)):
            is_allowed[feature] = False
        for feature in self.drawn:
            is_allowed[feature] = not is_constrained or self.may_interact(nodes, index, feature)
            n_allowed += is_allowed[feature]
        level_seed = draw_bits(nodes[0].seed, -3 - nodes[index].depth)
        n_allowed = self.draw_among(is_allowed, n_allowed, self.n_per_level, level_seed)
        self.draw_among(is_allowed, n_allowed, self.n_per_node, nodes[index].seed)
        for feature in range(len(is_allowed)):
            is_allowed[feature] = is_allowed[self.leaders[feature]]

    @inline
    def draw_among(self, is_allowed: Array, n_allowed: int, n_wanted: int, seed: Seed) -> int:
        """Leave at most `n_wanted` features allowed, and return their number."""
        if n_wanted >= n_allowed:
            return n_allowed
        n_places = n_wanted
        for feature in self.drawn:
            if is_allowed[feature]:  # Each is drawn with the chance that fills the remaining places.
                is_allowed[feature] = draw_below(seed, feature, n_allowed) < n_places
                n_places -= is_allowed[feature]
                n_allowed -= 1
        return n_wanted


@inline
def _count_on_path(nodes: Array, index: int, feature: int, leaders: Array) -> int:
    """The distinct features from the root down to a split of this node on `feature`, counted up to 3."""
    other = NONE
    ancestor = nodes[index].parent
    while ancestor != NONE:
        tested = leaders[nodes[ancestor].feature]
        if tested != feature:
            if other != NONE and tested != other:
                return 3
            other = tested
        ancestor = nodes[ancestor].parent
    return 1 if other == NONE else 2


@step
def draw_features(column: int, schedule: Schedule, usable: Array, n_bins: Array, drawn: Array, starts: Array) -> None:
    """Draw some of the `usable` features, in their order. Unless `starts` is empty, lay out their groups."""
    seed, n_drawn = draw_bits(schedule.tree_seed(column), TREE_DRAW), 0
    for place in range(len(usable)):
        if n_drawn < len(drawn):  # Each is drawn with the chance that fills the remaining places.
            drawn[n_drawn] = usable[place]
            n_drawn += draw_below(seed, place, len(usable) - place) < len(drawn) - n_drawn
    for group in range(len(starts) - 1):
        width = 0
        for feature in drawn[group * LANES : (group + 1) * LANES]:
            width = max(width, n_bins[feature])
        starts[group + 1] = starts[group] + BIN_SIZE * width
