#!/usr/bin/env python3
"""Test whether the groups are distinct, reproducible and prognostic."""

from subpheno.cli import script

if __name__ == "__main__":
    script("validate", __file__)
