"""Follows the actors on a fixed camera, with no network."""
