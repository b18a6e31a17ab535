"""Immutable values and errors, shared by every other layer."""
