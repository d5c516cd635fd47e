"""The files of the published data sets and their scorers."""
