"""Step 02: how well the members agree, and what their representations look like."""
