"""Libraries that ask once, at their import, whether there is a GPU, on a machine that has none."""
