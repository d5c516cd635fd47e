"""Extracts features from video, stores them in feature files, and reuses them."""
