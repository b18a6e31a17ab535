"""Instructions that need not run, or could run on a faster unit."""
