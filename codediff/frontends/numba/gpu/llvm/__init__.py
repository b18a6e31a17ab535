"""From Numba's LLVM IR to the function that edits rewrite, and back to PTX."""
