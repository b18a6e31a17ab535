"""Edits to a Numba kernel before NVVM compiles it."""
