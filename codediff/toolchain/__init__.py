"""Finds and runs NVIDIA's tools, with versions, deadlines and a cache."""
