"""The routing rule, and the predictors that follow it."""
