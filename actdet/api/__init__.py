"""The public functions. `options.py` declares their arguments, and the command line calls them."""
