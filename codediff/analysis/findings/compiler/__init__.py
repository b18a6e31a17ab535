"""Registers, and the options that a kernel was built with."""
