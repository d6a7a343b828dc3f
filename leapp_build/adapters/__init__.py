"""Reads what other tools write, such as the checkpoints of training libraries."""
