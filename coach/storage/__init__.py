"""The run folder, and all that is written to it or exported from it."""
