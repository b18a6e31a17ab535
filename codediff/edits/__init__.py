"""What the tuner may do to a kernel: one file for each edit, which offers it as `EDIT`."""
