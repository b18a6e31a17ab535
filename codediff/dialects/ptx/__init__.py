"""PTX, NVIDIA's portable assembly language."""
