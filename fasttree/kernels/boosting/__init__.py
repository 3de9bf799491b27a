"""The stages of gradient boosting."""
