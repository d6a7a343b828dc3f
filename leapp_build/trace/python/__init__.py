"""Python in the graph: runs a tick along each of its paths, and makes one graph of them, with its state as ports."""
