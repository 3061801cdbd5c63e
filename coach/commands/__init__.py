"""What each command does, beyond training."""
