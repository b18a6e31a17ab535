"""One module per language: how to read, clean and colour it."""
