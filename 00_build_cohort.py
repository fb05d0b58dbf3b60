#!/usr/bin/env python3
"""Build a cohort from event records: dataset/data.pkl, data.csv and data.json."""

from subpheno.cli import script

if __name__ == "__main__":
    script("cohort", __file__)
