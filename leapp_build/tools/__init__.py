"""What users do around a build: diff, lock, verify, inspect, init, and the picture of a pipeline."""
