"""Credentials: how one is told from other arguments, how a recipe refers to one, and where one may be sent."""
