"""Everything that a trace replaces in torch, NumPy or Python."""
