"""Predicting any target: cases, controls, their windows and the features in them."""
