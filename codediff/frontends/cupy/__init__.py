"""CuPy: its raw kernels, and those whose C++ it writes."""
