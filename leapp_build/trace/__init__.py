"""Runs the user's code and records each node as a graph, weights and samples."""
