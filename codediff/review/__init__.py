"""What a change did to a package's kernels: finding them, building each side apart, pairing and judging them."""
