"""Staging: global accesses that are reused or badly strided go through padded tiles of shared memory."""
