"""From an environment class to a batch kernel. Only `plan` may be imported without numba."""
