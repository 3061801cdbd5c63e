"""The models that a recipe asks for, with their optimizers and rewards."""
