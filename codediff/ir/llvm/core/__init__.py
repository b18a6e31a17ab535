"""The IR itself: instructions, blocks and functions, and their text."""
