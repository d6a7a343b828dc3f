"""Export PyTorch policy pipelines for robots."""
