"""The critic: its model, the targets that it learns, its update and its diagnostics."""
