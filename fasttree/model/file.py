"""A model as a header and arrays, and back. Nothing that is read reaches a kernel unchecked."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..data.archive import from_plain, require, to_plain
from ..data.frames import MAX_ROWS
from ..data.schema import Schema, pack_input_rules, pack_schema, unpack_schema
from ..data.sparse import as_starts
from ..kernels.jit import Array, frozen
from ..kernels.nodes import (
    BIT_SET,
    CODE_LIST,
    FIRST_NODE,
    FIRST_WORD,
    GROUP_SET,
    GROUP_SET_WORDS,
    MAX_BIT_SET,
    MISSING_BLEND,
    MULTIWAY,
    NO_SHARES,
    OBLIQUE,
    THRESHOLD,
    Nodes,
    empty_nodes,
)
from .bags import Bags, LeafSamples
from .fitted import Model
from .rows import LINKS
from .trees import Trees

CHECKED_NODES = 1 << 18  # at a time


def _are_sound_lists(words: Array, firsts: Array, counts: Array, n_categories: Array) -> bool:
    """Whether the runs of codes ascend, and stay below their columns' numbers of categories."""
    ranks = np.arange(counts.sum()) - as_starts(counts)[:-1].repeat(counts)
    codes = words[firsts.repeat(counts) + ranks].astype(np.int64)
    return bool(((codes < n_categories.repeat(counts)) & ((ranks == 0) | (codes > np.roll(codes, 1)))).all())


def _are_sound_sets(nodes: Nodes, sets: Array, spans: Array, n_categories: Array, n_shared: int) -> bool:
    """`spans` is (2, sets): the words of each one's tree."""
    kind, offsets, words = nodes.kind[sets], nodes.threshold[sets], nodes.categories
    if not ((offsets >= 0) & (offsets < spans[1] - spans[0]) & (offsets == np.floor(offsets))).all():
        return False
    firsts = spans[0] + offsets.astype(np.int64)
    heads, is_list = words[firsts].astype(np.int64), kind == CODE_LIST
    is_bits = (kind == BIT_SET) & (n_categories <= MAX_BIT_SET)
    is_groups = (kind == GROUP_SET) & (heads + (n_categories + 3) // 4 <= n_shared)
    sizes = np.select([is_bits, is_groups], [(n_categories + 31) // 32, GROUP_SET_WORDS], 1 + heads)
    is_inside = ((is_bits | is_groups | is_list) & (firsts + sizes <= spans[1])).all()
    return is_inside and _are_sound_lists(words, firsts[is_list] + 1, heads[is_list], n_categories[is_list])


def _are_sound_trees(nodes: Nodes, starts: Array, n_categories: Array, n_shared: int) -> bool:
    own = slice(*starts[[0, -1], FIRST_NODE])
    feature, left, right, kind, gap = (x[own] for x in (nodes.feature, nodes.left, nodes.right, nodes.kind, nodes.gap))
    is_plain_leaf = (feature == -1) & (left == -1) & (right == -1) & (kind == 0) & (gap == 0)
    if not (is_plain_leaf | ((feature >= 0) & (feature < len(n_categories)))).all():
        return False
    inner, roots = np.flatnonzero(feature >= 0), starts[:, FIRST_NODE] - own.start
    trees = np.arange(len(roots) - 1).repeat(np.diff(np.searchsorted(inner, roots)))
    first, last = left[inner] + roots[trees], right[inner] + roots[trees]
    if not ((inner < first) & (first < last) & (last < roots[trees + 1])).all():
        return False
    n_parents = np.cumsum(np.bincount(first, minlength=roots[-1] + 1) - np.bincount(last + 1, minlength=roots[-1] + 1))
    n_parents[roots] += 1
    kind, gap, n_codes, n_children = kind[inner], gap[inner], n_categories[feature[inner]], last - first + 1
    is_cut = (kind == THRESHOLD) | ((kind == OBLIQUE) & (nodes.terms.shape[1] > 0))
    is_multiway = (n_children == n_codes) & (gap == MISSING_BLEND)
    is_binary = np.where(is_cut, (n_codes == 0) & ~np.isnan(nodes.threshold[own][inner]), n_codes > 0)
    is_sound = np.where(kind == MULTIWAY, is_multiway, is_binary & (n_children == 2) & (gap <= MISSING_BLEND))
    sets = np.flatnonzero(~is_cut & (kind != MULTIWAY))
    spans = starts[[trees[sets], trees[sets] + 1], FIRST_WORD]
    is_whole = (n_parents == 1).all() and is_sound.all()
    return is_whole and _are_sound_sets(nodes, own.start + inner[sets], spans, n_codes[sets], n_shared)


def are_sound(nodes: Nodes, starts: Array, n_categories: Array) -> bool:
    """Whether a kernel could follow every node safely. It needs no kernel, so that a new process loads quickly."""
    firsts = starts[:, FIRST_NODE]
    cuts = np.unique([*np.searchsorted(firsts, np.arange(0, firsts[-1], CHECKED_NODES)), len(firsts) - 1]).tolist()
    groups = (starts[first : stop + 1] for first, stop in itertools.pairwise(cuts))
    return all(_are_sound_trees(nodes, own, n_categories, starts[0, FIRST_WORD]) for own in groups)


MAX_VALUES = 1 << 24  # of a node


def pack_model(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    records = model.__getstate__()["records"]
    large = {name: x for name, x in records.items() if isinstance(x, np.ndarray)}
    header = {
        "schema": pack_schema(model.schema) | pack_input_rules(model.schema),
        "classes": to_plain(model.classes),
        "base": to_plain(model.base),
        "link": model.link,
        "records": {name: to_plain(x) for name, x in records.items() if name not in large},
    }
    arrays = model.trees.state()
    return header, arrays | {f"records/{name}": x for name, x in large.items()}


def _check_arrays(trees: Trees) -> None:
    nodes, n_nodes = trees.nodes, len(trees.nodes.feature)
    absent = {"impurity", "n_rows"} if trees.is_compact else set()
    absent |= {"weight", "right"} if trees.is_compact and nodes.gap.max() < MISSING_BLEND else set()
    for name, array, example in zip(Nodes._fields, nodes, empty_nodes(0, 0, 0, 0), strict=True):
        require(array.dtype == example.dtype and array.ndim == example.ndim, f"{name} has the wrong type")
        require(
            name in ("categories", "value") or len(array) == n_nodes * (name not in absent),
            f"{name} has the wrong length",
        )
    for name, array in (
        ("weight", nodes.weight),
        ("impurity", nodes.impurity),
        ("value", nodes.value),
        ("a share", trees.shares.shares),
    ):
        require(np.isfinite([array.min(initial=0), array.max(initial=0)]).all(), f"{name} is not finite")
    require(nodes.weight.min(initial=0) >= 0, "a weight is negative")


def _check_values(trees: Trees) -> None:
    nodes, (starts, classes, shares) = trees.nodes, trees.shares
    is_typed = all(
        array.dtype == example.dtype and array.ndim == 1 for array, example in zip(trees.shares, NO_SHARES, strict=True)
    )
    require(is_typed and 0 < trees.n_values <= MAX_VALUES, "the values have the wrong type")
    n_lines = len(nodes.value)
    if len(starts):
        n_lines = len(starts) - 1
        is_rising = starts[0] == 0 and (starts[1:] >= starts[:-1]).all() and starts[-1] == len(classes) == len(shares)
        require(
            is_rising and classes.max(initial=0) < trees.n_values > 1 and not len(nodes.value),
            "a leaf's classes are out of range",
        )
    if not trees.is_compact:
        require(n_lines == len(nodes.feature), "value has the wrong length")
        return
    lines = nodes.threshold[nodes.feature < 0]
    require(
        np.isfinite(lines).all() if trees.n_values == 1 else ((lines >= 0) & (lines < n_lines)).all(),
        "a leaf has no value",
    )


def unpack_trees(arrays: dict[str, Array], schema: Schema) -> Trees:
    trees = Trees.from_state(arrays)
    _check_arrays(trees)
    _check_values(trees)
    nodes, starts = trees.nodes, trees.starts
    require(starts.dtype == np.int64 and starts.shape[1:] == (2,) and len(starts) > 1, "there are no trees")
    is_rising = (starts[1:, 0] > starts[:-1, 0]).all() and (starts[1:, 1] >= starts[:-1, 1]).all()
    ends = [len(nodes.feature), len(nodes.categories)]
    require(
        is_rising and starts[0, 0] == 0 <= starts[0, 1] and starts[-1].tolist() == ends,
        "the trees' offsets are inconsistent",
    )
    n_codes = schema.code_counts.copy()
    n_codes[[j for j, labels in schema.categories.items() if not labels]] = -1
    is_term = np.append(n_codes == 0, True)
    is_inside = (
        nodes.terms.shape == nodes.coefficients.shape and ((nodes.terms >= -1) & (nodes.terms < len(n_codes))).all()
    )
    require(is_inside and is_term[nodes.terms].all(), "an oblique term is out of range")
    if not len(nodes.right):
        nodes = nodes._replace(right=frozen(nodes.left + (nodes.feature >= 0)))
    require(are_sound(nodes, trees.starts, n_codes), "a node has an index out of range or an impossible test")
    return trees


def _check_bags(bags: Bags, n_trees: int) -> None:
    seeds, n_draws, n_rows, kept, weights, _ = bags
    require(getattr(seeds, "dtype", None) == np.uint64 and np.shape(seeds) == (n_trees,), "seeds are missing")
    are_counts = type(n_draws) is type(n_rows) is int
    require(are_counts and 0 <= n_draws <= MAX_ROWS and 0 < n_rows <= MAX_ROWS, "the sample sizes are impossible")
    is_inside = kept is None or (kept.dtype == np.int64 and kept.ndim == 1 and 0 <= kept.min() <= kept.max() < n_rows)
    require(is_inside, "a training row is out of range")
    fits_rows = weights is None or (
        weights.dtype == np.float64 and weights.shape == (n_rows if kept is None else len(kept),)
    )
    require(fits_rows, "the rows' weights do not fit the rows")


def _check_samples(samples: LeafSamples, n_nodes: int) -> None:
    targets, weights, members, starts = samples
    is_typed = [(x.dtype, x.ndim) for x in samples] == [(x, 1) for x in (np.float64, np.float64, np.uint32, np.int64)]
    require(is_typed, "the kept samples have the wrong type")
    is_rising = len(starts) == n_nodes + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    is_inside = is_rising and starts[-1] == len(members) and members.max() < len(targets) == len(weights)
    require(is_inside and (weights > 0).all() and weights.max() < 1e200, "a kept sample is out of range")


def unpack_model(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    schema = unpack_schema(header["schema"])
    classes = from_plain(header["classes"])
    outputs = [] if classes is None else classes if isinstance(classes, list) and len(classes) > 1 else [classes]
    require(all(isinstance(x, np.ndarray) and len(x) for x in outputs), "the classes are not a list")
    base = from_plain(header["base"])
    is_sound = isinstance(base, np.ndarray) and base.dtype == np.float64 and len(base) and np.isfinite(base).all()
    require(
        header["link"] == "identity" if base is None else is_sound and header["link"] in LINKS, "the link is unknown"
    )
    records = {name: from_plain(x) for name, x in header["records"].items()}
    records |= {name.removeprefix("records/"): x for name, x in arrays.items() if name.startswith("records/")}
    trees = unpack_trees(arrays, schema)
    model = Model.from_stored(
        schema=schema, trees=trees, classes=classes, records=records, base=base, link=header["link"]
    )
    if model.bags:
        _check_bags(model.bags, len(trees))
    if model.samples:
        _check_samples(model.samples, len(trees.nodes.feature))
    return model
