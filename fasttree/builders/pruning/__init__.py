"""Pruning a tree, and choosing how far."""
