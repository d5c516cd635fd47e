"""A row for each segment, in a file or in a DataFrame."""
