"""The training loop, its sources of batches, and the code that puts a run together."""
