"""The training loop and its checkpoints, which are the same in one process and in each Ray Train worker."""
