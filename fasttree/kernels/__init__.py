"""Compiled code, by stage. Kernels take plain arrays, write into plain arrays, and check no bounds."""
