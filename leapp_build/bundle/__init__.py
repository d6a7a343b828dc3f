"""Writes what a robot loads: the spec, checksums, reference ticks and picture."""
