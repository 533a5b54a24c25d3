"""A compiled env class as a batch: its columns, its kernel, and the threads that run it."""
