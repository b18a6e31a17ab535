"""Each kind of result as blocks."""
