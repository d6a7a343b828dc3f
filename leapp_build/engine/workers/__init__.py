"""The processes in which user code and exporters run."""
