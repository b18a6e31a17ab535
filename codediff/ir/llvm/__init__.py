"""A kernel as one function in SSA form, which the edits before NVVM analyse and rewrite.

llvmlite's optimiser cannot serve here: it writes opaque pointers, which NVVM refuses for GPUs before Blackwell.
"""
