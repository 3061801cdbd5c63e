"""Compares runs by success per device step: reading, grouping, estimates, and their table, page and exports."""
