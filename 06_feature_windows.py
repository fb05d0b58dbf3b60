#!/usr/bin/env python3
"""Draw accuracy against window lengths and rank features for a target: results/windows/."""

from subpheno.cli import script

if __name__ == "__main__":
    script("windows", __file__)
