"""PyTorch: Inductor's kernels, and copies of tensors."""
