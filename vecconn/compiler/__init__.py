"""From an environment class to a batch kernel."""
