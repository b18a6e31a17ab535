"""Whole programs: watches their launches, records them, and serves tuned binaries to them."""
