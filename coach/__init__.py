"""Android Coach: recipes, algorithms, the trainer and its commands."""

__all__: list[str] = []
