"""Where a program's wall time goes: the GPU's own records, joined with what the hooks saw on the host."""
