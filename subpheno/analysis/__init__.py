"""One module a question, each with its statistic, its figure and its caption.

A module's `..._part` is its part of the report, computed from the `Context` of `context.py`.
"""
