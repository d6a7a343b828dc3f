"""Puts weights into a lowered model and writes its file. No torch."""
