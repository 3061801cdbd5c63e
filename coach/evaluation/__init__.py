"""Measures a policy and its critic, and reports the figures."""
