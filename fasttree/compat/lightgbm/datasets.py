"""The rows of LightGBM's datasets. LightGBM bins them only if a user's function or a subset needs that."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from ...data.frames import Frame, read_frame
from ...data.targets import read_numbers
from ...kernels.jit import Array
from ..hosting import refuse


def constructed(dataset: Any) -> Any:
    """Let LightGBM construct a dataset, which keeps its rows for us."""
    for each in dataset.get_ref_chain():
        each.free_raw_data = False
    return lightgbm.Dataset.construct(dataset)


def _on_demand(name: str) -> Any:
    return lambda dataset, *arguments: getattr(lightgbm.Dataset, name)(constructed(dataset), *arguments)


class Dataset(lightgbm.Dataset):
    """`lightgbm.Dataset`, except that it keeps its rows, and is constructed when something needs that."""

    def construct(self) -> Any:
        """From now on the caller may change the table."""
        if self._handle is None and hasattr(self.data, "copy"):
            self.data: Any = self.data.copy()
        return constructed(self)

    get_field, get_data, get_feature_name = map(_on_demand, ("get_field", "get_data", "get_feature_name"))
    num_data, num_feature, feature_num_bin = map(_on_demand, ("num_data", "num_feature", "feature_num_bin"))


class Fields(NamedTuple):
    """What a dataset holds. Labels and weights have passed through float32, as they do in LightGBM."""

    X: Frame
    label: Array
    weight: Array | None
    init_score: Array | None  # (rows, columns)
    group: Array | None  # the queries' sizes


def _field(dataset: Any, name: str, dtype: type) -> Any:
    """A constructed dataset knows best, since `set_field` changes no attribute."""
    if dataset._handle is None:
        values = getattr(dataset, name)
    elif (values := dataset.get_field(name)) is not None and name == "group":
        values = np.diff(values)
    if values is None:
        return None
    return read_numbers(np.ravel(values, "F"), None, name).astype(dtype).astype(np.float64)


def read_fields(dataset: Any) -> Fields:
    if getattr(dataset, "position", None) is not None:
        refuse("position", "...", "leave it out of the Dataset")
    if dataset.used_indices is not None:
        constructed(dataset)
    X = dataset.data
    if X is None or isinstance(X, str | os.PathLike | lightgbm.Sequence):
        raise ValueError("the Dataset must hold its rows: make it from a table, and with free_raw_data=False")
    source, frame = vars(dataset).get("_fasttree_frame", (None, None))  # A search trains on it again and again.
    if source is not X:
        frame = read_frame(np.vstack(X) if isinstance(X, list) and X and np.ndim(X[0]) == 2 else X)
        dataset._fasttree_frame = X, frame
    label, weight = _field(dataset, "label", np.float32), _field(dataset, "weight", np.float32)
    offsets, sizes, n_rows = (
        _field(dataset, "init_score", np.float64),
        _field(dataset, "group", np.int32),
        frame.shape[0],
    )
    if label is None:
        raise ValueError("Label should not be None")
    lengths = {"label": len(label), "weight": n_rows if weight is None else len(weight)}
    lengths["group"] = n_rows if sizes is None else int(sizes.sum())
    lengths["init_score"] = n_rows if offsets is None or len(offsets) % n_rows == 0 else len(offsets)
    for name in (name for name, length in lengths.items() if length != n_rows):
        raise lightgbm.basic.LightGBMError(f"{name} is for {lengths[name]} rows, but the data has {n_rows}")
    has_offsets = offsets is not None and dataset._predictor is None  # Else they are the earlier model's scores.
    offsets = offsets.reshape(n_rows, -1, order="F") if has_offsets else None
    return Fields(frame, label, weight, offsets, None if sizes is None else sizes.astype(np.int64))
