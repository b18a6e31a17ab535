"""Plumbing that knows nothing of compilers: processes, the cache, files, text and arrays."""
