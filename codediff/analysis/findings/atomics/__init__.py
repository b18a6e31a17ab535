"""Atomics that wait for each other, or for a fence."""
