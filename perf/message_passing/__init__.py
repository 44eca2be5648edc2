"""The benchmark of the three sums."""
