"""Hears the annotations, and turns what the recorder saw between them into nodes and edges."""
