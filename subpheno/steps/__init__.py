"""One short function a step: load, call, save."""
