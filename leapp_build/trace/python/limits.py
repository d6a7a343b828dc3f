"""How much of a tick's Python is explored before it is refused. docs/reference/python.md states these."""

MOST_PATHS = 1024
"""Through one statement, that cannot be merged before its end."""
MOST_TESTS = 512
"""On one path through one statement. A loop with no bound ends here."""
MOST_GUESSES = 32
"""Of those tests, on values that cannot be known."""
MOST_RUNS = 50_000
"""Of all statements together."""
MOST_MODES = 512
"""Structures of the state: combinations of Enums, texts, unset values and lengths."""
MOST_ITEMS = 256
"""In a container whose length changes."""
MOST_CHOICES = 512
"""Values of an integer that Python needs to know, as a slice's bound or a dict's key."""
MOST_ROUNDS = 128
"""Of the loop around an annotated node, between two of its ticks."""
