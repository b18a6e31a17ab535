"""Passes that rewrite a function."""
