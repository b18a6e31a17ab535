"""Checks a binary on inputs derived from the user's call, and measures which of its code they reach."""
