"""Thread coarsening by unroll and interleave: one thread runs several copies of the kernel in lockstep."""
