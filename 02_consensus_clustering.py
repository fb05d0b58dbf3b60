#!/usr/bin/env python3
"""Cluster every representation, then their consensus: the subphenotypes, in results/."""

from subpheno.cli import script

if __name__ == "__main__":
    script("cluster", __file__)
