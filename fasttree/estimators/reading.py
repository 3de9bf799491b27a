"""From a model file to an estimator of a known class."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ..data.archive import ModelFileError, PathLike, read_archive
from ..data.plain import from_plain
from ..model.file import unpack_model
from .base import adopt_checked
from .parameters import check_parameters


def read_estimator(path: PathLike, learners: Mapping[str, Any], mmap: bool = False) -> Any:
    """`learners` gives the class for each name that the file may hold."""
    try:
        header, arrays = read_archive(path, mmap)
        if header["estimator"] not in learners:
            if len(learners) == 1:
                raise ModelFileError(f"it is no checkpoint of a {next(iter(learners))}, but a {header['estimator']}")
            raise ModelFileError(f"it holds a {header['estimator']!r}, which this fasttree lacks; upgrade fasttree")
        estimator = learners[header["estimator"]](**{name: from_plain(x) for name, x in header["parameters"].items()})
        model = unpack_model(header, arrays)
        check_parameters(estimator)
        return adopt_checked(estimator, model)
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: it is damaged: {error!r}") from error
