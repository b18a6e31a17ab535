"""Takes GPU code out of binaries, disassembles it, and reads its source lines."""
