"""Bytes, files and versions. Nothing here knows of episodes or devices."""
