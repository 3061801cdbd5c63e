"""Plays episodes on a recipe's devices, and gives each its outcome."""
