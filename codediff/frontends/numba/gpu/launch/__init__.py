"""How a Numba kernel's launches are packed, watched and served."""
