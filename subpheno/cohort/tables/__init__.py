"""A user's own tables, turned into stays and events in three stages.

1. Read. `export.py` holds the tables as `cohort.reading` reads them.
2. Plan. `planning.py` gives each column a role, and records it in the `Plan` of `plan.py`. The
   user's choices come from `named.py`, and the rules for other columns from `structure.py`,
   `remaining.py` and `features.py`.
3. Apply. `apply.py` builds the records from the plan alone, with `stays.py`, `follow_up.py` and
   `features.py`.

`outcome.py` drafts and applies the coding of the outcome, and `results.py` parses results.
"""
