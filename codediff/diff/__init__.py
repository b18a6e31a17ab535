"""The diff engine: it pairs the instructions of two listings by the values that they compute."""
