"""Repeats what Warp does with torch operations on the same memory, so that the recorder sees it."""
