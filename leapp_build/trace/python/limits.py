"""How much of a tick's Python is explored before it is refused. docs/reference/python.md states these."""

MOST_PATHS = 1024
"""Through one statement, that cannot be merged before its end."""
MOST_TESTS = 512
"""On one path through one statement. A loop with no bound ends here."""
MOST_DEPTH = 512
"""Statements that run inside each other, through all calls. A recursion with no bound ends here."""
MOST_GUESSES = 32
"""Rounds of a loop that tests a value which cannot be known."""
MOST_COMBINATIONS = 16
"""Of Enums, texts and None. Past this they are merged like numbers, and none is refused."""
MOST_UNLIKE = 16
"""Paths through one statement that cannot be merged. Past this, blocks and loops are run in steps."""
MOST_RUNS = 20_000
"""Of all statements together."""
MOST_DIAGRAM_NODES = 30_000
"""In the formulas over a tick's tests. Past this, they are put in a better order or made coarser. None is refused."""
MOST_RESTARTS, MOST_NEW_SLOTS = 1000, 64
"""Times that the runs start again because they showed something new, and because that was more state."""
MOST_MODES = 512
"""Structures of the state, such as the combinations of its containers' lengths."""
MOST_ITEMS = 256
"""In a container whose length changes."""
MOST_CHOICES = 512
"""Values of an integer that Python needs to know, as a slice's bound or a dict's key."""
MOST_ROUNDS = 128
"""Of the loop around an annotated node, between two of its ticks."""
