"""Races against other libraries, and benchmarks of the kernels."""
