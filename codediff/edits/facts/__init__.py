"""Edits that tell the compiler something true of the kernel or its arguments."""
