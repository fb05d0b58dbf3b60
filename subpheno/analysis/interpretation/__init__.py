"""Step 04: who the groups are and how they fare. `overview.py` orders the report."""
