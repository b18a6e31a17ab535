"""Atomics whose results are unused are gathered near their threads first, so that few reach global memory."""
