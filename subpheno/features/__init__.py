"""Stays and events to cohorts and features."""
