"""Edits that change the launch, and how threads share the work."""
