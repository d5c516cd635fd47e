"""Presents a timeline as a review page or as a summary table."""
