"""Android Coach: recipes, algorithms, the trainer and its commands. Scripts use `coach.api`."""
