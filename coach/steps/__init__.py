"""Offline training and evaluation on demonstrated steps."""
