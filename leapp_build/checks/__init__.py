"""Runs a user's check of an assembled bundle, in a worker."""
