"""Step 05: the frozen groups in another cohort."""
