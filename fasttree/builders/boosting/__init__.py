"""Gradient boosting: objectives, a booster, and the one loop over rounds with its callbacks."""
