"""The benchmark of the environment matrix."""
