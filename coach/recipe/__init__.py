"""Reads recipe files and overrides into a checked Recipe. It needs no torch."""
