"""From representations to groups: arrays in, arrays out."""
