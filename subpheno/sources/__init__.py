"""Databases to stays and events."""
