"""Stays and events to X and y."""
