"""The frozen models that turn a planner's steps into actions."""
