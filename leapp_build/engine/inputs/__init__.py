"""What a trace read from outside: observed in the worker, asked again before each build."""
