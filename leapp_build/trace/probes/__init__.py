"""Runs the user's code on inputs that the trace never saw, as evidence for validation."""
