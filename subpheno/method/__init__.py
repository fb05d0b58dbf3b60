"""The algorithm, with arrays in and out: scale, train, vote, cluster and choose.

`Subphenotyper.fit` calls these steps in order, and `docs/code.md` gives a reading order.
"""
