"""Reads leapp.yaml into frozen dataclasses that remember their line."""
