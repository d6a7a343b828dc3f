"""Reads what training frameworks write. An adapter imports its framework only when it is used."""
