"""Held-out instances, templates and apps, for any device's tasks."""
