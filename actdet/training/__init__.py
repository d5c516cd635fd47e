"""Training: examples from labels, one loop for every architecture, and tuning."""
