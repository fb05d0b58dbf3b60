"""The fitted model on new patients: input checks, confidence, and groups over time."""
