"""One module per compiler: turns a call into stages."""
