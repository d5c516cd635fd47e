"""Training: the training set, held-out data, and one loop for every architecture."""
