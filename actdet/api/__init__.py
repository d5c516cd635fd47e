"""The public functions, one to a file. The command line is a thin wrapper around them."""
