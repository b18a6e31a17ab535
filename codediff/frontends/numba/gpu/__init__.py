"""numba-cuda. Its private names are used in this package alone.

The package cannot be named `cuda`: numba-cuda's import hook claims every module with "numba.cuda" in its name.
"""
