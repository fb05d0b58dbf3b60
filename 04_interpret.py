#!/usr/bin/env python3
"""Run the static, dynamic and predictive analyses: results/report.html."""

from subpheno.cli import script

if __name__ == "__main__":
    script("interpret", __file__)
