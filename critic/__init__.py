"""What the Q-critic learns: its targets and its loss."""
