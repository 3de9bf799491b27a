"""From an estimator's parameters to the way its rows are read."""

from __future__ import annotations

from typing import Any

from ..builders.dataset import Dataset
from ..builders.params import copy_fields
from ..builders.reader import Partitions, ReadSpec, read_dataset
from ..data.communicator import LOCAL, Communicator
from ..notices import warn
from .parameters import check_parameters
from .storage import check_storable_parameters


def _warn_of_unreachable_leaves(max_depth: int | None, max_leaf_nodes: int | None) -> None:
    if max_depth and max_leaf_nodes and 2 ** min(int(max_depth), 64) < max_leaf_nodes:
        warn(f"max_depth={max_depth} allows only {2**max_depth} of max_leaf_nodes={max_leaf_nodes}; set max_depth=None")


def read_input(estimator: Any, partitions: Partitions, communicator: Communicator = LOCAL, **others: Any) -> Dataset:
    """Check the estimator's parameters, and read its training rows. `others` are fields of `ReadSpec`."""
    check_parameters(estimator)
    check_storable_parameters(estimator)
    _warn_of_unreachable_leaves(getattr(estimator, "max_depth", None), getattr(estimator, "max_leaf_nodes", None))
    spec = {
        "task": estimator._estimator_type,
        "owner": type(estimator).__name__,
        "takes_outputs": estimator._takes_outputs,
        "pools_categories": estimator._pools_categories,
    }
    return read_dataset(partitions, copy_fields(estimator, ReadSpec, **spec | others), communicator)
