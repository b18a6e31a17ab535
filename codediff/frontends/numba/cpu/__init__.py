"""Numba for CPUs."""
