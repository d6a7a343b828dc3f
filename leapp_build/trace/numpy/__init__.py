"""The NumPy front: array operations become torch operations on the same memory, which the recorder sees."""
