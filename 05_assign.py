#!/usr/bin/env python3
"""Assign new patients to the frozen subphenotypes: results/external/<name>/."""

from subpheno.cli import script

if __name__ == "__main__":
    script("assign", __file__)
