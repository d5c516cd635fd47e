"""Finds actions in live video, by running the usual detectors on its latest steps."""
