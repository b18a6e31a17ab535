"""What can be known about a function. An analysis never changes its input."""
