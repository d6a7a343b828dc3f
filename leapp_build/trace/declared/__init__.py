"""Traces the nodes that leapp.yaml declares, by making the annotation calls on the user's behalf."""
