"""Turns a graph and its weights into a model file."""
