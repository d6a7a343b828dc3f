"""`leapp inspect`: describes a node, a pipeline or a bundle."""
