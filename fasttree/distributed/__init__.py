"""One fit across many processes."""
