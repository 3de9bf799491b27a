"""Which features a boosted node may split on: interaction constraints, and the draws of levels and nodes."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, inline
from ..random import Seed, draw_below, draw_bits
from .state import NONE


class FeatureRules(NamedTuple):
    n_per_level: int  # the features that each depth draws,
    n_per_node: int  # and each node of those
    max_per_path: int  # the distinct features on a path, if that is 1 or 2
    interactions: Array  # (sets, features) booleans: a path's features must share a set; may be empty
    drawn: Array  # the features of the present tree, ascending
    is_allowed: Array  # (lines of a batch, features); it has no columns if all of those are allowed

    @inline
    def allows(self, line: int, feature: int) -> bool:
        return self.is_allowed.shape[1] == 0 or self.is_allowed[line, feature]

    @inline
    def may_interact(self, nodes: Array, index: int, feature: int) -> bool:
        if len(self.interactions) == 0:
            return _count_on_path(nodes, index, feature) <= self.max_per_path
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
def _count_on_path(nodes: Array, index: int, feature: int) -> int:
    """The distinct features from the root down to a split of this node on `feature`, counted up to 3."""
    other = NONE
    ancestor = nodes[index].parent
    while ancestor != NONE:
        tested = nodes[ancestor].feature
        if tested != feature:
            if other != NONE and tested != other:
                return 3
            other = tested
        ancestor = nodes[ancestor].parent
    return 1 if other == NONE else 2
