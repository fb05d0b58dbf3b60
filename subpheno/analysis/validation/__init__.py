"""Step 03: whether the groups are real, reproducible and useful."""
