"""Compiled code only: plain arrays in, plain arrays out, no bounds checks and no allocation."""
