"""From an environment class to a batch kernel. `plan` and `errors` import no numba."""
