"""Training: options and hyperparameters, batch prefetching, the loop, checkpoints and MPI."""
