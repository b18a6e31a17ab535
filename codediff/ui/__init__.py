"""Magics, the tuning panel and the command line."""
