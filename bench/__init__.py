"""Comparisons with other libraries, and benchmarks of the kernels."""
