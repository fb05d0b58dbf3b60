"""One function a step: load, compute, save, draw."""
