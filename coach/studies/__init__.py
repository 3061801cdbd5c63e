"""Trains several recipes on several seeds, and shares the machine among the runs."""
