"""Numba's three compilers: for CUDA, its successor on MLIR, and for CPUs."""
