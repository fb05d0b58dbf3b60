"""Fitting a member, and running its encoder. Arrays in, arrays out: torch stays in here."""
