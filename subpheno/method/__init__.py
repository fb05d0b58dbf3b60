"""The whole method, arrays in and out. Start with `estimator.py`."""
