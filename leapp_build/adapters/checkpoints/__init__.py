"""Reads checkpoints, and fits their tensors to a module."""
