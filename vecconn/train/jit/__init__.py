"""What the trainer's numba kernels are built with."""
