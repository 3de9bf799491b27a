"""A notebook asks an estimator for its picture, which a higher layer draws. The package's root puts that here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

DRAWERS: dict[str, Callable[[Any], str]] = {}  # by format
