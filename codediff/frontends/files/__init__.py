"""Kernels that come as files, with no compiler at hand."""
