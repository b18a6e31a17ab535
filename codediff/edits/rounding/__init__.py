"""Edits that change how results are rounded."""
