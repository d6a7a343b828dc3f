"""Decides what is stale and runs the stages in worker processes, over a content-addressed store."""
