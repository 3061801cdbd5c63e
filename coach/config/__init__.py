"""The sections of a recipe: every key, with its default and its meaning."""
