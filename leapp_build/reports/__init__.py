"""Renders a build's outcome for people and for CI."""
