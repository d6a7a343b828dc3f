"""LEAPP's Python API, on our stages."""
