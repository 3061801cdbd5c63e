"""Finds what would go wrong before a run starts."""
