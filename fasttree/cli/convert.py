"""`fasttree import`."""

from __future__ import annotations

import argparse

from ..importers.models import from_model
from .report import as_text, check_output
from .show import summary_of


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.source)
    estimator = from_model(arguments.source)
    estimator.save(arguments.output)
    print(as_text(summary_of(estimator) | {"saved": arguments.output}, arguments.json), end="")
