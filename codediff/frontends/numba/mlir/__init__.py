"""numba-cuda-mlir."""
