"""From numba-cuda's LLVM modules to the one function that edits rewrite."""
