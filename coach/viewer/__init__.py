"""Shows a run's episodes with their scored candidates, from a local server or as one file."""
