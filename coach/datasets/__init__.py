"""What offline algorithms learn from: demonstrations and label sets."""
