"""`optimize`: makes a running program's hot kernels faster, in the background, and remembers the results."""
