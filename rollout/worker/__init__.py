"""Serves one device over HTTP, from the machine that it is attached to."""
