"""What a run needs of memory and disk, worked out from the model's config before any weight is loaded."""
