"""Turns the random draws of a node into inputs."""
