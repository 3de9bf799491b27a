"""Gradient boosting, ranking, AutoBoost and `cv`."""

from ...pickling import serve_old_names

serve_old_names(__name__)
