"""How large a leapp.yaml may be. Each limit is far above real use and is checked before the work that it bounds."""

FILE_BYTES = 4 * 2**20
DEPTH = 48
VALUES = 500_000
"""After aliases, variables and matrices are expanded."""
NODES = 10_000
COMBINATIONS = 1_000
NAME_BYTES = 200
"""A file name has 255, and a bundle's files add a suffix to their pipeline's name."""
SAMPLE_ELEMENTS = 2**26
"""In one value of one port."""
RUN_ELEMENTS = 2**32
"""In a node's ports, over all the `ticks` and `probes` that are asked for."""
PROBLEMS = 100
