"""The benchmark of a training step."""
