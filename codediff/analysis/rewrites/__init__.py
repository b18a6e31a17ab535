"""A finding's remedy as lines for the user's own Numba kernel. Each gives None for code that it does not recognise."""
