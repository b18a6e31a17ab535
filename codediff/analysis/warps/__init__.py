"""Runs the address arithmetic of a few warps on the CPU, to learn what they touch and how often they loop."""
