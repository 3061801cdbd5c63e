"""Shows a device in a browser page, where a person demonstrates tasks."""
