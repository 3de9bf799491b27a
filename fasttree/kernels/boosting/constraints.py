"""Which features a boosted node may split on: interaction constraints, and the draw of `colsample_bynode`."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, inline
from ..random import Seed, draw_below, draw_bits
from .state import NONE


class FeatureRules(NamedTuple):
    n_per_node: int  # the features that each node draws
    max_per_path: int  # the distinct features on a path, if that is 1 or 2
    interactions: Array  # (sets, features) booleans: a path's features must share a set; may be empty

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
    def select(self, nodes: Array, index: int, features: Array, seed: Seed, n_cuts: Array) -> None:
        """Set `n_cuts` to 0 for each of `features` that a node may not use."""
        n_allowed = len(features)
        if len(self.interactions) or self.max_per_path <= 2:
            for column in range(len(features)):
                if not self.may_interact(nodes, index, features[column]):
                    n_cuts[column] = 0
                    n_allowed -= 1
        n_wanted = self.n_per_node
        if n_wanted >= n_allowed:
            return
        for column in range(len(features)):
            if n_cuts[column]:  # Each is drawn with the chance that fills the remaining places.
                is_drawn = draw_below(draw_bits(seed, index), column, n_allowed) < n_wanted
                n_cuts[column] *= is_drawn
                n_wanted -= is_drawn
                n_allowed -= 1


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
