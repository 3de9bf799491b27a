"""The inner loops of the pruning methods."""
