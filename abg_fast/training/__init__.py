"""One training loop for every method, with its run folder, checkpoints and processes."""
