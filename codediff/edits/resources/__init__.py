"""Edits that trade registers, shared memory and cache for speed."""
