"""Rewrites the source of the functions that a tick runs."""
