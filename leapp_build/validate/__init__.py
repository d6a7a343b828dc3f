"""Proves that a saved model computes what the Python computed."""
