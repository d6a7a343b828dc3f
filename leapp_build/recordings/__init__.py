"""Streams the rows of a robot's logs and of data sets into ports. No torch."""
