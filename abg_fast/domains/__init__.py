"""Videos' features in memory: what the readers make, and what the model and the trainer take."""
