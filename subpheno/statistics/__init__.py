"""What describes the groups: arrays and frames in, frames out."""
