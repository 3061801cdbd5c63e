"""Training on several ranks, on one machine or many."""
