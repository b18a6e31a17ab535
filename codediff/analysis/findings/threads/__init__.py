"""Launches that fail, and threads that idle or repeat each other's work."""
