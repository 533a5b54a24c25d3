"""A second launcher for the rows of a kernel: one GPU thread an env."""
