"""The way from LLVM IR to a binary, with any edits, that numba-cuda and numba-cuda-mlir share. It imports neither."""
