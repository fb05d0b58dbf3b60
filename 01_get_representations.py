#!/usr/bin/env python3
"""Train a supervised Bi-LSTM autoencoder per hidden dimension: representations/ and runs/."""

from subpheno.cli import script

if __name__ == "__main__":
    script("represent", __file__)
