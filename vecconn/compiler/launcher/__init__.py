"""What runs the step of one env over a batch: rows, tiles, threads and heaps."""
