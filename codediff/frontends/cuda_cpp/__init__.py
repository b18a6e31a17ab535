"""CUDA C++, through NVRTC or nvcc."""
