"""Whether groups are real, stable and useful: arrays in, frames out."""
