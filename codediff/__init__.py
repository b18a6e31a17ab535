"""See, compare and tune the machine code of GPU kernels written in Python."""

__version__ = "0.1.0"
