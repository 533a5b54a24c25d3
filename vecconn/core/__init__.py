"""Preallocated buffers, and the logic of episode boundaries."""
