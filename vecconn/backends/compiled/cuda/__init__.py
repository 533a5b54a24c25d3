"""A compiled batch whose steps run on a GPU, while a batch on the host serves all else."""
