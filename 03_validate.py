#!/usr/bin/env python3
"""Ask whether the groups are real, stable and useful: results/validation.json."""

from subpheno.cli import script

if __name__ == "__main__":
    script("validate", __file__)
